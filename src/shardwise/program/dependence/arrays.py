"""How marks pass through the operations that move, index, reduce or contract arrays."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax import lax

from shardwise.program.dependence import marks as m
from shardwise.program.dependence.marks import Marks


@dataclass(frozen=True)
class Marked:
    """An array of the program."""

    marks: Marks
    shape: tuple[int, ...]
    value: Callable[[], Any]
    """Computes the array, which is right in the elements that have no mark."""

    @property
    def full(self) -> Marks:
        return np.broadcast_to(self.marks, self.shape)

    @property
    def is_uniform(self) -> bool:
        return np.ndim(self.marks) == 0


def move(eqn: Any, operands: Sequence[Marked]) -> list[Marks]:
    """Apply an operation that only rearranges elements to their marks."""
    first, name, shape = operands[0], eqn.primitive.name, eqn.outvars[0].aval.shape
    if all(one.is_uniform and one.marks == first.marks for one in operands):
        return [first.marks] * len(eqn.outvars)
    if name == "broadcast_in_dim":  # the commonest two need no compilation
        new = set(range(len(shape))) - set(eqn.params["broadcast_dimensions"])
        return [np.expand_dims(first.full, tuple(new))]
    if name in ("reshape", "squeeze") and (name == "squeeze" or not eqn.params["dimensions"]):
        return [first.full.reshape(shape)]
    moved = eqn.primitive.bind(*(np.array(one.full) for one in operands), **eqn.params)
    return [np.array(one) for one in (moved if eqn.primitive.multiple_results else [moved])]


def fold(name: str, marks: Marks) -> Marks:
    """Of a sum, product, maximum and so on, from the union over its terms."""
    return m.computed(marks, m.FOLDS.get(name, 0), smooth=name in ("sum", "add", "prod", "mul"))


def cumulative(eqn: Any, operand: Marked) -> Marks:
    axis, step = eqn.params["axis"], -1 if eqn.params["reverse"] else 1
    order = (slice(None),) * axis + (slice(None, None, step),)
    so_far = np.bitwise_or.accumulate(operand.full[order], axis)[order]
    return fold(eqn.primitive.name.removeprefix("cum"), so_far)


def dot(eqn: Any, left: Marked, right: Marked) -> Marks:
    contracted, batch = eqn.params["dimension_numbers"]
    sides = []
    for one, inner, outer in zip((left, right), contracted, batch, strict=True):
        free = [axis for axis in range(len(one.shape)) if axis not in (*inner, *outer)]
        sizes = [math.prod(one.shape[axis] for axis in axes) for axes in (outer, free, inner)]
        sides.append(one.full.transpose(*outer, *free, *inner).reshape(sizes))
    if not all(m.has_rows(one.marks).any() for one in (left, right)):
        sides = [fold("sum", m.along(side, [2], keepdims=True)) for side in sides]
    products = m.elementwise("mul", [sides[0][:, :, None], sides[1][:, None]])
    return fold("sum", m.along(products, [3])).reshape(eqn.outvars[0].aval.shape)


def gather(eqn: Any, operand: Marked, indices: Marked) -> Marks:
    numbers = eqn.params["dimension_numbers"]
    index = _per_index(indices, numbers.offset_dims)
    marks, unknown = operand.marks, _unknown_axes(indices, numbers.start_index_map)
    if not operand.is_uniform:
        spread = np.broadcast_to(m.along(operand.full, unknown, keepdims=True), operand.shape)
        sizes = eqn.params["slice_sizes"]
        marks = np.array(lax.gather(spread.copy(), _known(indices), numbers, sizes, mode="clip"))
    marks = marks | m.matched(m.along(indices.marks), marks)
    return m.computed(marks | index, smooth=False) if unknown else marks


def scatter(eqn: Any, operand: Marked, indices: Marked, updates: Marked) -> Marks:
    numbers = eqn.params["dimension_numbers"]
    unknown = _unknown_axes(indices, numbers.scatter_dims_to_operand_dims)
    index = _per_index(indices, numbers.update_window_dims)
    terms = updates.full | index
    terms = np.where(m.has_rows(index), m.computed(terms, smooth=False), terms)
    landed = m.along(terms)
    if m.has_rows(landed):
        at, empty, present = _known(indices), np.zeros(operand.shape, np.int64), int(landed)
        bits = [1 << bit for bit in range(present.bit_length()) if present >> bit & 1]
        planes = [lax.scatter_max(empty, at, terms & bit, numbers, mode="clip") for bit in bits]
        landed = m.along(m.union([np.array(plane) for plane in planes]), unknown, keepdims=True)
    kind = eqn.primitive.name.removeprefix("scatter").lstrip("-_")
    # Setting known places leaves each element one operand or the other, which a sum covers.
    return fold(kind or ("set" if unknown else "sum"), operand.marks | landed)


def dynamic_slice(eqn: Any, operand: Marked, *starts: Marked) -> Marks:
    marks, unknown = operand.marks, [axis for axis, one in enumerate(starts) if one.marks]
    if not operand.is_uniform:
        spread = np.broadcast_to(m.along(operand.full, unknown, keepdims=True), operand.shape)
        marks = spread[_window(starts, eqn.params["slice_sizes"], operand.shape)]
    index = m.as_index(m.union([one.marks for one in starts]))
    return m.computed(marks | index, smooth=False) if unknown else marks


def dynamic_update_slice(eqn: Any, operand: Marked, update: Marked, *starts: Marked) -> Marks:
    if index := m.union([one.marks for one in starts]):
        return m.computed(operand.marks | m.along(update.marks) | m.as_index(index), smooth=False)
    marks = np.array(operand.full)
    marks[_window(starts, update.shape, operand.shape)] = update.full
    return marks


def _per_index(indices: Marked, window: Sequence[int]) -> Marks:
    return np.expand_dims(m.as_index(m.along(indices.full, [-1])), tuple(window))


def _unknown_axes(indices: Marked, axes: Sequence[int]) -> list[int]:
    """In `logits[arange(n), y]` the first index is known, and the second may be any."""
    return [axis for at, axis in enumerate(axes) if indices.full[..., at].any()]


def _known(indices: Marked) -> np.ndarray:
    unknown = m.along(indices.full, range(len(indices.shape) - 1)) != 0
    return np.where(unknown, 0, indices.value())


def _window(
    starts: Sequence[Marked], sizes: Sequence[int], shape: Sequence[int]
) -> tuple[slice, ...]:
    first = np.clip([int(one.value()) for one in starts], 0, np.subtract(shape, sizes))
    return tuple(slice(start, start + size) for start, size in zip(first, sizes, strict=True))
