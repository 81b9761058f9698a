"""NumPyro's NUTS, with chains dealt to devices and advanced in segments that can be saved."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc import hmc
from numpyro.infer.util import ParamInfo

from shardwise.program.chunks import repeat_last
from shardwise.program.devices import SHARED, Devices

SEGMENT = 50
MAX_DENSE = 30
"""The most dimensions for which a warm-up can learn a dense mass matrix."""


class Start(NamedTuple):
    """With a row per chain."""

    seeds: np.ndarray
    points: np.ndarray
    own: Any = None
    values: np.ndarray | None = None
    """The log-densities there. Given these, the warm-up's first half step does without a gradient,
    which spares compiling that a second time."""


@dataclass(frozen=True)
class Tuning:
    chains: int
    warmup: int
    draws: int
    max_tree_depth: int
    dense_mass: bool = False
    thin: int = 1
    target_acceptance: float = 0.8

    @property
    def iterations(self) -> int:
        return self.warmup + self.draws * self.thin


class Nuts:
    """Runs `lanes` chains per device on `log_density(x, own, shared)`.

    `own` is data that differs between chains, and `shared` data that does not. Both are arguments
    of the compiled program, so it serves any data of the same shape. `shared_as` says whether
    the latter is whole on every device, or split.
    """

    def __init__(
        self,
        log_density: Callable[[jax.Array, Any, Any], jax.Array],
        tuning: Tuning,
        *,
        devices: Devices,
        lanes: int = 1,
        shared_as: Any = SHARED,
    ) -> None:
        self.devices, self.tuning, self.shared_as = devices, tuning, shared_as
        self.width = self.devices.count * lanes
        self._lanes = lanes
        init_kernel, step_kernel = hmc(
            potential_fn_gen=lambda own, shared: lambda x: -log_density(x, own, shared)
        )

        def start(chain: Any, shared: Any) -> Any:
            seed, x, own, value = chain
            state = init_kernel(
                x if value is None else ParamInfo(x, -value, jnp.zeros_like(x)),
                tuning.warmup,
                step_size=0.1,
                target_accept_prob=tuning.target_acceptance,
                dense_mass=tuning.dense_mass,
                max_tree_depth=tuning.max_tree_depth,
                trajectory_length=None,
                model_args=(own, shared),
                rng_key=jax.random.PRNGKey(seed),
            )
            # Weakly typed leaves would change type after one step, and be compiled twice.
            return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), state), own

        def advance(chain: Any, shared: Any) -> Any:
            (state, own), left, budget = chain

            def step(state: Any, _: None = None) -> Any:
                state = step_kernel(state, model_args=(own, shared))
                return state, (state.z, state.diverging, -state.potential_energy)

            if lanes > 1:  # lanes move in step anyway
                state, trace = jax.lax.scan(step, state, length=SEGMENT)
                return (state, own), (jnp.minimum(left, SEGMENT), *trace)

            def record(carry: Any) -> Any:
                count, spent, state, trace = carry
                state, row = step(state)
                trace = jax.tree.map(lambda whole, one: whole.at[count].set(one), trace, row)
                return count + 1, spent + state.num_steps, state, trace

            def unfinished(carry: Any) -> jax.Array:
                return (carry[0] < jnp.minimum(left, SEGMENT)) & (carry[1] < budget)

            row = (state.z, state.diverging, state.potential_energy)
            empty = jax.tree.map(lambda one: jnp.zeros((SEGMENT, *one.shape), one.dtype), row)
            count, _, state, trace = jax.lax.while_loop(unfinished, record, (0, 0, state, empty))
            return (state, own), (count, *trace)

        self._start = self.devices.map(self._over_lanes(start), shared_as)
        self._advance = self.devices.map(self._over_lanes(advance), shared_as)

    def start(self, chains: Start, shared: Any) -> Any:
        """The state of up to `width` chains."""
        return self._start(self._deal(repeat_last(chains, self.width)), shared)

    def advance(
        self, state: Any, shared: Any, left: np.ndarray, budget: int
    ) -> tuple[Any, list[np.ndarray]]:
        """Run each chain for what it has `left`, `SEGMENT` iterations, or `budget` gradients.

        So devices finish together, and a fast chain does not wait for a slow one at each iteration.
        Returns the state, and each chain's count of iterations with their positions, divergences
        and densities.
        """
        limits = np.pad(left, (0, self.width - len(left))), np.full(self.width, budget)
        state, trace = self._advance((state, *self._deal(limits)), shared)
        return state, self.collect(trace)

    def collect(self, tree: Any) -> list[np.ndarray]:
        """The leaves of a state or trace, with one row per chain."""
        leaves = self.devices.fetch(jax.tree.leaves(tree))
        return [leaf.reshape(self.width, *leaf.shape[2:]) for leaf in leaves]

    def restore(self, like: Any, leaves: list[np.ndarray]) -> Any:
        """The inverse of `collect`, for up to `width` chains."""
        return self._deal(
            jax.tree.unflatten(jax.tree.structure(like), repeat_last(leaves, self.width))
        )

    def _deal(self, tree: Any) -> Any:
        shape = (self.devices.count, self._lanes)
        return self.devices.deal(jax.tree.map(lambda x: x.reshape(shape + x.shape[1:]), tree))

    def _over_lanes(self, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        if self._lanes > 1:
            return jax.vmap(function, in_axes=(0, None))

        # vmap would run both sides of every branch in the sampler.
        def single(chain: Any, shared: Any) -> Any:
            result = function(jax.tree.map(lambda leaf: leaf[0], chain), shared)
            return jax.tree.map(lambda leaf: leaf[None], result)

        return single
