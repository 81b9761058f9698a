"""A density's compiled programs, applied to any number of points and of loaded shards."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.model.density import Density
from shardwise.numerics.chunks import in_chunks
from shardwise.storage import Arrays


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

        def log_posterior(points: jax.Array, shard: Any, prior_copies: jax.Array) -> jax.Array:
            shared, prepared = self._prepare(points)
            values = self._statistics(prepared, shard)["log_likelihood"]
            return jnp.sum(values + prior_copies * shared["log_prior"])

        self._prepare = jax.jit(prepare)
        self._statistics = jax.jit(lambda prepared, shard: density.statistics(prepared, shard))
        self._gradients = jax.jit(jax.grad(log_posterior))

    def prepare(self, points: np.ndarray) -> Any:
        return self._prepare(points)[1]

    def statistics(self, points: np.ndarray, shards: Sequence[Any]) -> tuple[Arrays, list[Arrays]]:
        """The `log_prior` and `parameters` of the points, and each shard's statistics."""

        def at(points: np.ndarray) -> Any:
            shared, prepared = self._prepare(points)
            return shared, [self._statistics(prepared, shard) for shard in shards]

        return in_chunks(at, points, self.density.chunk(shards[0]))

    def gradients(self, points: np.ndarray, shard: Any, prior: bool) -> np.ndarray:
        """Of a shard's `log_likelihood`, with the log-prior or without."""
        at = partial(self._gradients, shard=shard, prior_copies=np.float64(prior))
        return in_chunks(at, points, self.density.chunk(shard))
