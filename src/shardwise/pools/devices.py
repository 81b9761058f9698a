"""Shards on a mesh of devices, in one process or in several, for compiled code to call.

Shard k is on device k modulo their number. The devices each take one shard, exchange what they
found, and add that up in the shards' order, before they take the next.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.flatten_util import ravel_pytree

from shardwise.core.density import Density, Shard, statistics, weighted_sum
from shardwise.core.pool import Job, unit_slopes
from shardwise.numerics.statistics import is_minimum, unpack
from shardwise.program.chunks import bytes_needed, on_cpu, points_per_call
from shardwise.program.devices import CHAINS, DATA, SHARED, SPLIT, Devices, agreed
from shardwise.types import Arrays, Values

IN_PROGRAM = SHARED, SPLIT
_MOST_POINTS = 2048


class OnDevices:
    """A `Caller`. The shards must have equal shapes, and all processes must call it alike."""

    def __init__(
        self,
        density: Density,
        load: Callable[[int], Shard],
        shards: int,
        devices: Devices,
        points_at_once: int | None = None,
    ) -> None:
        """A process loads only the shards of its own devices."""
        self.density, self.devices = density, devices
        self._sizes: dict[Any, int] = {}
        self._most_points = points_at_once or _MOST_POINTS
        waves = -(-shards // devices.data)

        def stacked(place: int) -> Shard:
            own = [load(shard) for shard in range(min(place, shards - 1), shards, devices.data)]
            self._points = points_at_once or density.points_at_once(own[0])
            own += own[-1:] * (waves - len(own))
            return jax.tree.map(lambda *leaves: np.stack(leaves)[None], *own)

        count = None if shards == 1 else np.array(shards)
        self.arguments = devices.share((density, count)), devices.split(stacked)
        """What a program needs to call the pool. It is laid out as `IN_PROGRAM`."""

    def call(self, job: Job, given: Arrays) -> Any:
        # In one process, JAX itself is quicker at sending many small arrays.
        shared = given if jax.process_count() == 1 else self.devices.share(given)

        def needed(points: int) -> int:
            return bytes_needed(_compiled(job, self.devices, points), self.arguments, shared)

        if (key := (job, *((name, one.shape) for name, one in given.items()))) not in self._sizes:
            size = points_per_call(self._points, self._most_points, needed)
            self._sizes[key] = size if on_cpu() else int(agreed(size))
        program = _compiled(job, self.devices, self._sizes[key])
        return self.devices.fetch(program(self.arguments, shared))

    def log_density(self, x: jax.Array, _: None, arguments: Any) -> jax.Array:
        """At one point, for a sampler that has a program of its own, and takes gradients by JAX."""
        return _log_density(x, arguments)


@cache
def _compiled(job: Job, devices: Devices, points: int) -> Any:
    def on_device(arguments: Any, given: Values) -> Any:
        sums = _sums(arguments, points)
        density = sums.density.with_settings(unpack("settings", given))
        return job(replace(sums, density=density), given)

    # Each device takes the same steps for itself, so their sums must agree to the last digit.
    options = None if on_cpu() else {"xla_gpu_deterministic_ops": True}
    return jax.jit(
        devices.manual(on_device, (IN_PROGRAM, SHARED), SHARED), compiler_options=options
    )


def _sums(arguments: Any, points: int) -> "_Sums":
    (density, shards), stacks = arguments
    return _Sums(density, jax.tree.map(lambda leaf: leaf[0], stacks), shards, points)


@jax.custom_vjp
def _log_density(x: jax.Array, arguments: Any) -> jax.Array:
    log_prior, total = (sums := _sums(arguments, 1)).totals(x[None])
    return (log_prior + sums.density.log_likelihood(total)["log_likelihood"])[0]


def _slope(kept: Any, slope: jax.Array) -> Any:
    x, sums = kept[0][None], _sums(kept[1], 1)
    return slope * sums.gradients(x, unit_slopes(sums.density, x))[0], None


_log_density.defvjp(lambda *given: (_log_density(*given), given), _slope)


@dataclass(frozen=True)
class _Sums:
    """One device's view. All devices get the same results."""

    density: Density
    stack: Shard
    shards: jax.Array | None
    """Their number, unless it is one."""
    points_at_once: int

    def totals(self, points: jax.Array) -> tuple[jax.Array, Values]:
        return self._by_group(self._totals, points)

    def gradients(self, points: jax.Array, slopes: Values, *, single: bool = False) -> jax.Array:
        density = self.density.in_single_precision() if single else self.density
        return self._by_group(partial(self._gradients, density), points, slopes)

    def _totals(self, points: jax.Array) -> tuple[jax.Array, Values]:
        density = self.density
        prepared = density.prepare(density.constrain(points))
        total = self._added(partial(statistics, density.terms, prepared))
        return density.log_prior(points), density.unsharded(prepared) | total

    def _gradients(self, density: Density, points: jax.Array, slopes: Values) -> jax.Array:
        def before_shards(points: jax.Array) -> tuple[Any, jax.Array]:
            prepared = density.prepare(density.constrain(points))
            rest = weighted_sum(slopes, density.unsharded(prepared))
            return prepared, density.log_prior(points).sum() + rest

        (prepared, _), pull = jax.vjp(before_shards, points)
        leaves, tree = jax.tree.flatten(prepared)
        real = {str(at): one for at, one in enumerate(leaves) if one.dtype.kind == "f"}

        def replaced(given: Values, others: list[Any]) -> Any:
            return jax.tree.unflatten(tree, [given.get(str(n), x) for n, x in enumerate(others)])

        def of_shard(shard: Shard) -> Values:
            def height(real: Values) -> Any:
                found = statistics(density.terms, replaced(real, leaves), shard)
                return weighted_sum(slopes, found)

            return jax.grad(height)(real)

        total = jax.tree.map(lambda one, like: one.astype(like.dtype), self._added(of_shard), real)
        blanks = [np.zeros(one.shape, jax.dtypes.float0) for one in leaves]
        return pull((replaced(total, blanks), 1.0))[0]

    def _added(self, function: Callable[[Shard], Values]) -> Values:
        @jax.jit
        def at(wave: Any) -> Values:
            found = function(jax.tree.map(lambda leaf: leaf[wave], self.stack))
            return jax.tree.map(jnp.float64, found)

        if self.shards is None:
            return at(0)
        shards, devices = self.shards, lax.axis_size(DATA)

        def add_wave(wave: Any, total: Values) -> Values:
            # Without the barrier, a product could be fused with the sum on one device alone.
            every = _gathered(lax.optimization_barrier(at(wave)), DATA)

            def add(place: Any, total: Values) -> Values:
                return {
                    name: (jnp.minimum if is_minimum(name) else jnp.add)(one, every[name][place])
                    for name, one in total.items()
                }

            return lax.fori_loop(0, jnp.minimum(devices, shards - wave * devices), add, total)

        nothing = {
            name: jnp.full(one.shape, np.inf if is_minimum(name) else 0.0)
            for name, one in jax.eval_shape(at, shards).items()
        }
        # As the compiler cannot see their number, it makes one loop of any number of waves.
        return lax.fori_loop(0 * shards, -(-shards // devices), add_wave, nothing)

    def _by_group(self, function: Callable[..., Any], points: jax.Array, *others: Any) -> Any:
        """Each group of points is computed on its own, by one row of the mesh."""
        count, size, rows = len(points), self.points_at_once, lax.axis_size(CHAINS)
        if count <= size:
            return function(points, *others)
        each = -(-count // (size * rows))
        places = np.minimum(np.arange(rows * each * size), count - 1).reshape(rows, each, size)
        own = jnp.asarray(places)[lax.axis_index(CHAINS)]
        groups = lax.optimization_barrier(jax.tree.map(lambda leaf: leaf[own], (points, *others)))
        found = lax.optimization_barrier(lax.map(lambda group: function(*group), groups))
        every = _gathered(found, CHAINS)
        return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[3:])[:count], every)


def _gathered(tree: Any, axis: str) -> Any:
    """Every device's, along a new first axis. One message carries them all."""
    if lax.axis_size(axis) == 1 or not jax.tree.leaves(tree):
        return jax.tree.map(lambda leaf: leaf[None], tree)
    flat, unravel = ravel_pytree(tree)
    return jax.vmap(unravel)(lax.all_gather(flat, axis))
