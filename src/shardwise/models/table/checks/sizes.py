"""Find the datasets of `mode: each` that would notice rows being added to them."""

from collections.abc import Callable, Iterable
from functools import cache

import numpy as np

from shardwise.models.table.bound import BoundModel
from shardwise.program import digests


def noticed(
    model: BoundModel, row: np.ndarray, sizes: Iterable[int], others: Callable[[int], list[int]]
) -> list[int]:
    """The sizes at which the model is another program than at `others(size)`, shapes apart."""

    @cache
    def program(size: int) -> list[str] | None:
        traced = model.attempt(row[None].repeat(size, axis=0))
        return digests.whatever_the_size(traced.jaxpr) if traced else None

    return [size for size in sizes if any(program(one) != program(size) for one in others(size))]
