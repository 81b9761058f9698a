"""Monte Carlo averages over many sets of samples, for many parameter points at once.

GW events, injections and the fits under a population model are all such sets. They are laid out
in blocks of one width, so sets of unequal size waste at most one block each, and are visited a
tile at a time, so that memory stays bounded and the work stays in the processor's cache.
Parameter points are the last axis, which fills the vector registers and turns a table look-up
into the load of one contiguous row.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

BLOCK = 64
_TILE = 8
_FOLD = 8
type Sizes = Sequence[int] | np.ndarray


def count_blocks(sizes: Sizes) -> int:
    blocks = sum(-(-int(size) // BLOCK) for size in sizes)
    return -(-max(blocks, 1) // _TILE) * _TILE


def lay_out(sizes: Sizes, blocks: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Arrange consecutive sets of the given sizes in `blocks` blocks.

    Returns each place's sample index, whether the place is in use, and each block's set. Spare
    places point at a real sample, so that they produce no NaN before they are masked.
    """
    index = np.zeros(blocks * BLOCK, dtype=int)
    used = np.zeros(blocks * BLOCK, dtype=bool)
    owner = np.zeros(blocks, dtype=np.int32)
    sample = block = 0
    for which, size in enumerate(sizes):
        places = slice(block * BLOCK, block * BLOCK + size)
        index[places], used[places] = np.arange(sample, sample + size), True
        owner[block:] = which
        sample, block = sample + size, block - (-size // BLOCK)
    return index.reshape(blocks, BLOCK), used.reshape(blocks, BLOCK), owner


def weight_sums(
    weigh: Callable[[Any], jax.Array],
    samples: Any,
    owner: jax.Array,
    sets: int,
    points: int,
    *,
    tiled: bool = True,
) -> tuple[jax.Array, jax.Array]:
    """Σw and Σw² of each set, with shape (sets, points). Blocks are added up in float64.

    `weigh` maps samples of shape (blocks, BLOCK, ...) to weights of shape (blocks, BLOCK, points).
    For one point it may leave the last axis out.
    """

    def block_sums(blocks: Any) -> tuple[jax.Array, jax.Array]:
        weights = weigh(blocks)
        return weights.sum(axis=1), (weights * weights).sum(axis=1)

    def tile_sums(tile: Any) -> tuple[jax.Array, jax.Array]:
        # The barrier keeps the weights from being computed once for each sum. XLA vectorises
        # written-out additions better than a reduction, so those do most of the work.
        weights = jax.lax.optimization_barrier(weigh(tile)).reshape(_TILE, _FOLD, -1, points)
        parts = [weights[:, index] for index in range(_FOLD)]
        first, second = sum(parts[1:], parts[0]), sum((p * p for p in parts[1:]), parts[0] ** 2)
        return first.sum(axis=1), second.sum(axis=1)

    # Tiles suit a CPU's cache. For one point they hold too little work to pay for the loop.
    if tiled and points > 1 and jax.default_backend() == "cpu":
        tiles = jax.tree.map(lambda leaf: leaf.reshape(-1, _TILE, *leaf.shape[1:]), samples)
        sums = jax.lax.map(tile_sums, tiles)
    else:
        sums = block_sums(samples)
    first, second = (
        jax.ops.segment_sum(
            part.reshape(-1, points).astype(jnp.float64), owner, sets, indices_are_sorted=True
        )
        for part in sums
    )
    # Squares underflow before the weights do. Such a set counts as a single sample.
    underflowed = first < 1e6 * np.sqrt(np.finfo(sums[0].dtype).tiny)
    return first, jnp.where(underflowed, first**2, second)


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
