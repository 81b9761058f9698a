"""Which axis of each operand an operation's result follows, element for element."""

import math
from dataclasses import dataclass
from typing import Any

from shardwise.program.dependence.marks import ELEMENTWISE
from shardwise.program.graph import Graph, Node

type Ties = list[int | None]
"""For each operand, its axis that runs along the result's. None if all elements share it."""

_POINTWISE = ELEMENTWISE | {"select_n", "convert_element_type", "copy", "stop_gradient", "name"}
_POINTWISE |= {"bitcast_convert_type", "stage"}
_SHAPES = "shape", "new_sizes", "limit_indices", "slice_sizes"


def operation_of(node: Node) -> Node:
    """The node itself, unless it is one of an operation's several results."""
    return node.args[0] if node.name == "result" else node


def ties(node: Node, axis: int) -> Ties | None:
    """None if elements along `axis` are mixed or moved, or the operation is not known here."""
    made = operation_of(node)
    name, settings, args, size = made.name, made.settings, made.args, node.shape[axis]

    def kept(own: int | None, operand: Node) -> int | None:
        return own if own is not None and operand.shape and operand.shape[own] > 1 else None

    def left(removed: Any) -> list[int]:
        return [at for at in range(len(args[0].shape)) if at not in removed]

    if name in _POINTWISE and all(len(one.shape) in (0, len(node.shape)) for one in args):
        return [kept(axis, one) for one in args]
    if name.startswith(("reduce_", "arg")) and "axes" in settings:
        return [left(settings["axes"])[axis]]
    if name.startswith("cum") or name in ("concatenate", "sort", "split"):
        along = settings["axis" if "axis" in settings else "dimension"]
        return None if axis == along else [axis] * len(args)
    match name:
        case "broadcast_in_dim":
            dimensions = list(settings["broadcast_dimensions"])
            return [kept(dimensions.index(axis) if axis in dimensions else None, args[0])]
        case "squeeze":
            return [left(settings["dimensions"])[axis]]
        case "unstack":
            return [left([settings["axis"]])[axis]]
        case "stack" if axis != settings["axis"]:
            return [axis - (axis > settings["axis"])] * len(args)
        case "transpose":
            return [settings["permutation"][axis]]
        case "reshape" if not settings["dimensions"]:
            before, old = math.prod(node.shape[:axis]), args[0].shape
            same = [at for at, n in enumerate(old) if (n, math.prod(old[:at])) == (size, before)]
            return [same[0]] if same else None
        case "rev" if axis not in settings["dimensions"]:
            return [axis]
        case "pad" if not any(settings["padding_config"][axis]):
            return [axis, None]
        case "slice" | "dynamic_slice" | "tile" if args[0].shape[axis] == size:
            return [axis, *[None] * (len(args) - 1)]
        case "dot_general":
            return _of_product(made, axis)
        case "cholesky" if axis < len(node.shape) - 2:
            return [axis]
        case "triangular_solve":
            free = len(node.shape) - (1 if settings["left_side"] else 2)
            return [axis, axis] if axis < len(node.shape) - 2 else _only([None, axis], axis == free)
        case "gather":
            return _of_gather(made, axis)
        case "scatter" | "scatter-add":
            return _of_scatter(made, axis)
    return None


def _only(found: Ties, holds: bool) -> Ties | None:
    return found if holds else None


def _of_product(node: Node, axis: int) -> Ties:
    contracted, batch = node.settings["dimension_numbers"]
    first, second = (
        [at for at in range(len(one.shape)) if at not in (*inner, *outer)]
        for one, inner, outer in zip(node.args, contracted, batch, strict=True)
    )
    every: list[Ties] = [list(pair) for pair in zip(*batch, strict=True)]
    every += [[at, None] for at in first]
    every += [[None, at] for at in second]
    return every[axis]


def _of_gather(node: Node, axis: int) -> Ties | None:
    numbers, operand = node.settings["dimension_numbers"], node.args[0]
    if axis in numbers.offset_dims:
        gone = (*numbers.collapsed_slice_dims, *numbers.operand_batching_dims)
        window = [at for at in range(len(operand.shape)) if at not in gone]
        own = window[numbers.offset_dims.index(axis)]
        return _only([own, None], operand.shape[own] == node.shape[axis])
    along = [at for at in range(len(node.shape)) if at not in numbers.offset_dims].index(axis)
    paired = zip(numbers.start_indices_batching_dims, numbers.operand_batching_dims, strict=True)
    return [dict(paired).get(along), along]


def _of_scatter(node: Node, axis: int) -> Ties | None:
    numbers = node.settings["dimension_numbers"]
    window = [at for at in range(len(node.shape)) if at not in numbers.inserted_window_dims]
    if axis not in window or numbers.operand_batching_dims:
        return None
    own = numbers.update_window_dims[window.index(axis)]
    return _only([axis, None, own], node.args[2].shape[own] == node.shape[axis])


@dataclass(frozen=True)
class Indexing:
    """A gather or scatter, in which each index picks one element along an axis of the operand."""

    indexed: int
    """That axis."""
    component: int
    """Its place along the last axis of the indices."""
    along: int
    """The longest other axis of the indices."""
    picked: int
    """The axis that follows that one: of a gather's result, or of a scatter's updates."""


def indexing(node: Node, axis: int | None = None) -> Indexing | None:
    """Along `axis` of the operand, or else along its longest one that is indexed."""
    if node.name not in ("gather", "scatter", "scatter-add"):
        return None
    window, dropped, mapped, batched, _ = node.settings["dimension_numbers"]
    lengths, picks = node.args[1].shape[:-1], node if node.name == "gather" else node.args[2]
    choices = [at for at in mapped if at in dropped and axis in (None, at)]
    if batched or not choices or max(lengths, default=0) < 2:
        return None
    indexed, along = max(choices, key=node.args[0].shape.__getitem__), lengths.index(max(lengths))
    outer = [at for at in range(len(picks.shape)) if at not in window]
    return Indexing(indexed, mapped.index(indexed), along, outer[along])


def resized(graph: Graph, node: Node, axis: int, size: int, args: list[Node]) -> Node:
    """The same operation on `args`, so that it has `size` elements along `axis`."""
    made, shape = operation_of(node), with_size(node.shape, axis, size)
    settings = dict(made.settings)
    if made.name == "gather":
        found = _of_gather(made, axis)
        if found and found[1] is None:
            settings["slice_sizes"] = with_size(settings["slice_sizes"], found[0] or 0, size)
    else:
        settings |= {k: with_size(settings[k], axis, size) for k in _SHAPES if k in settings}
    settings |= {key: False for key in ("unique_indices", "indices_are_sorted") if key in settings}
    if made is node:
        return graph.node(node.name, shape, node.dtype, args, node.primitive, settings)
    every = graph.node(made.name, (), None, args, made.primitive, settings)
    return graph.node("result", shape, node.dtype, [every], value=node.value)


def with_size(shape: tuple[int, ...], axis: int, size: int) -> tuple[int, ...]:
    return (*shape[:axis], size, *shape[axis + 1 :])
