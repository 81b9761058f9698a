"""A density's compiled programs, applied to any number of points and of loaded shards."""

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.core.density import Density, Values
from shardwise.program.chunks import in_chunks, in_threads
from shardwise.types import Arrays

_WORTH_THREADS = 100_000  # numbers in a shard, times points
# Any thread may be the first to need a program, and all share NumPyro's handlers.
TRACING = threading.RLock()


class Evaluation:
    """The work that needs no data is a program of its own, which all shards and jobs share."""

    def __init__(self, density: Density) -> None:
        self.density = density

        def prepare(points: jax.Array) -> tuple[dict[str, jax.Array], Any]:
            parameters = jax.vmap(density.constrain)(points)
            columns = [one.reshape(len(points), -1) for one in parameters.values()]
            log_prior = jax.vmap(density.log_prior)(points)
            shared = {"log_prior": log_prior, "parameters": jnp.hstack(columns)}
            return shared, density.prepare(parameters)

        def height(points: jax.Array, slopes: Values, shard: Any, power: Any, quick: bool) -> Any:
            """Its gradient is the shard's part of the log-posterior's."""
            prepared = density.prepare(jax.vmap(density.constrain)(points))
            if quick:
                prepared = jax.tree.map(jnp.float32, prepared)
            found = density.statistics(prepared, shard)
            total = sum(jnp.sum(slopes[name] * found[name]) for name in slopes)
            prior = jax.checkpoint(lambda x: power * jax.vmap(density.log_prior)(x).sum())
            return total + jax.lax.cond(power > 0, prior, lambda _: 0.0, points)

        self._prepare = _compiled(prepare)
        self._statistics = _compiled(density.statistics)
        self._gradients = _compiled(jax.grad(height), static_argnums=4)

    def prepare(self, points: np.ndarray) -> Any:
        return self._prepare(points)[1]

    def statistics(self, points: np.ndarray, shards: Sequence[Any]) -> tuple[Arrays, list[Arrays]]:
        """The `log_prior` and `parameters` of the points, and each shard's statistics."""

        def at(points: np.ndarray) -> Any:
            shared, prepared = self._prepare(points)
            return shared, self._each(lambda k: self._statistics(prepared, shards[k]), shards)

        return in_chunks(at, points, self.density.chunk(shards[0]))

    def gradients(
        self,
        points: np.ndarray,
        slopes: Arrays,
        shards: Sequence[Any],
        prior_power: float,
        quick: bool = False,
    ) -> list[np.ndarray]:
        """Each shard's part of the log-posterior's gradient. The first includes the prior's.

        `slopes` are those of the log-likelihood in the statistics. `quick` is single precision.
        """
        powers = np.eye(1, len(shards))[0] * prior_power

        def at(given: Any) -> Any:
            return self._each(
                lambda k: self._gradients(*given, shards[k], powers[k], quick), shards
            )

        return in_chunks(at, (points, slopes), self.density.chunk(shards[0]))

    def _each(self, function: Callable[[int], Any], shards: Sequence[Any]) -> list[Any]:
        size = sum(leaf.size for leaf in jax.tree.leaves(shards[0])) * self.density.chunk(shards[0])
        run = partial(in_threads, first_alone=False) if size > _WORTH_THREADS else map
        return list(run(function, range(len(shards))))


def slopes_of(log_likelihood: Callable[..., Any]) -> Callable[..., Arrays]:
    """From statistics, and any other arguments of a function, to its slopes in the statistics."""
    slopes = jax.jit(jax.grad(lambda *given: log_likelihood(*given).sum()))
    return lambda *given: jax.tree.map(np.array, slopes(*given))


def _compiled(function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    def traced(*arguments: Any) -> Any:
        with TRACING:
            return function(*arguments)

    return jax.jit(traced, **options)
