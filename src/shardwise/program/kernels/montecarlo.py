"""Monte Carlo averages over many sets of samples, for many parameter points at once.

The fits under a population model are such sets. Their blocks are
visited a tile at a time, so that memory stays bounded and the work stays in the processor's cache.
Parameter points are the last axis, which fills the vector registers and turns a table look-up
into the load of one contiguous row.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.numerics.blocks import TILE

_FOLD = 8


def block_sums(
    weigh: Callable[[Any], jax.Array], samples: Any, points: int
) -> tuple[jax.Array, jax.Array]:
    """Σw and Σw² of each block, with shape (blocks, points).

    `weigh` maps samples of shape (blocks, BLOCK, ...) to weights of shape (blocks, BLOCK, points).
    For one point it may leave the last axis out.
    """

    def all_sums(blocks: Any) -> tuple[jax.Array, jax.Array]:
        weights = weigh(blocks)
        return weights.sum(axis=1), (weights * weights).sum(axis=1)

    def tile_sums(tile: Any) -> tuple[jax.Array, jax.Array]:
        # The barrier keeps the weights from being computed once for each sum. XLA vectorises
        # written-out additions better than a reduction, so those do most of the work.
        weights = jax.lax.optimization_barrier(weigh(tile)).reshape(TILE, _FOLD, -1, points)
        parts = [weights[:, index] for index in range(_FOLD)]
        first, second = sum(parts[1:], parts[0]), sum((p * p for p in parts[1:]), parts[0] ** 2)
        return first.sum(axis=1), second.sum(axis=1)

    # Tiles suit a CPU's cache. For one point they hold too little work to pay for the loop.
    if points > 1 and jax.default_backend() == "cpu":
        tiles = jax.tree.map(lambda leaf: leaf.reshape(-1, TILE, *leaf.shape[1:]), samples)
        sums = jax.lax.map(tile_sums, tiles)
    else:
        sums = all_sums(samples)
    return sums[0].reshape(-1, points), sums[1].reshape(-1, points)


def set_sums(
    sums: tuple[jax.Array, jax.Array], owner: jax.Array, sets: int
) -> tuple[jax.Array, jax.Array]:
    """From those of the blocks, in float64, with shape (sets, points)."""
    first, second = (
        jax.ops.segment_sum(part.astype(jnp.float64), owner, sets, indices_are_sorted=True)
        for part in sums
    )
    # Squares underflow before the weights do. Such a set counts as a single sample.
    return first, jnp.where(_underflowed(first, sums[0].dtype), first**2, second)


def scaled_set_sums(sums: Any, owner: jax.Array, sets: int) -> Any:
    """From `tiles.block_sums`: Σw, Σw² and the log of their unit, in float64 by (set, point)."""
    first, second, scale = (one.astype(jnp.float64) for one in sums)
    second = jnp.where(_underflowed(first, sums[0].dtype), first**2, second)
    scale = jax.lax.stop_gradient(jnp.where(first == 0, -1e30, scale))
    top = jnp.maximum(jax.ops.segment_max(scale, owner, sets, indices_are_sorted=True), -1e30)
    unit = jnp.exp(scale - top[owner])
    first, second = (
        jax.ops.segment_sum(one, owner, sets, indices_are_sorted=True)
        for one in (first * unit, second * unit**2)
    )
    return first, second, top


def _underflowed(first: jax.Array, dtype: Any) -> jax.Array:
    return first < 1e6 * np.sqrt(np.finfo(dtype).tiny)


def effective_sizes(first: jax.Array, second: jax.Array) -> jax.Array:
    return first**2 / jnp.where(second > 0, second, 1.0)


def log_means(
    first: jax.Array, second: jax.Array, counts: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Σ log(mean weight) over sets, and its Monte Carlo variance. Sets of count 0 are spare."""
    real = (counts > 0)[:, None]
    size = jnp.maximum(counts, 1)[:, None]
    total = jnp.where(real, first, 1.0)
    variance = jnp.where(first == 0, jnp.inf, second / jnp.where(total > 0, total, 1.0) ** 2)
    return jnp.log(total / size).sum(axis=0), jnp.where(real, variance - 1 / size, 0.0).sum(axis=0)
