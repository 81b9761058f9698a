"""Sets of samples laid out in blocks of one width, so that each wastes at most one block."""

from collections.abc import Sequence

import numpy as np

BLOCK = 64
TILE = 8
type Sizes = Sequence[int] | np.ndarray


def count_blocks(sizes: Sizes) -> int:
    blocks = sum(-(-int(size) // BLOCK) for size in sizes)
    return -(-max(blocks, 1) // TILE) * TILE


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
