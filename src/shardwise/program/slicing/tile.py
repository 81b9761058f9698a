"""The program of one tile, which has so many units of each space, and the arrays that it needs."""

from dataclasses import dataclass
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np
from jax import lax

from shardwise.program import digests
from shardwise.program.graph import DATA, POINT, Graph, Node
from shardwise.program.slicing import axes
from shardwise.program.slicing.spaces import Spaces

_SHORT = 256
"""An array up to this length is computed whole and then indexed. A longer one, unit by unit."""


@dataclass(frozen=True)
class View:
    """The units of a space, or where they lead through some arrays of indices, each in turn."""

    space: str
    path: tuple[tuple[Node, int], ...] = ()
    """Each array, with the place along its last axis."""


@dataclass(frozen=True)
class Leaf:
    """An array that each tile has its own of."""

    kind: Literal["values", "gather", "scatter", "in order", "units", "source"]
    """`values` are those of `node` at the units. The next three are indices, of which `component`
    is replaced: by places among the tile's units of `target`, or by 0, 1, …. `units` are their
    numbers. `source` is each one's own place, or for padding the place of the unit it copies."""
    view: View
    node: Node | None = None
    axis: int = 0
    component: int = 0
    target: str = ""


class Tile:
    def __init__(self, graph: Graph, spaces: Spaces, sizes: dict[str, int]) -> None:
        self.graph, self.spaces, self.sizes = graph, spaces, sizes
        self.leaves: dict[str, tuple[Leaf, Node]] = {}
        self.shared: dict[Node, Node] = {}
        """What is computed whole from the parameters, each with the input that stands for it."""
        self.places: dict[Node, tuple[int, str]] = {}
        """Of the tile's own nodes: the axis of their units, and its space."""
        self.unsliced: list[str] = []
        """The operations that need all units of a space at once."""
        self._made: dict[Any, Node] = {}

    def sliced(self, node: Node, axis: int, view: View) -> Node:
        key = node, axis, view
        if key not in self._made:
            self._made[key] = made = self._sliced(node, axis, view)
            self.places[made] = axis, view.space
        return self._made[key]

    def _sliced(self, node: Node, axis: int, view: View) -> Node:
        size = self.sizes[view.space]
        shape = axes.with_size(node.shape, axis, size)
        if not node.depends & POINT and node.name != "broadcast_in_dim":
            return self._leaf(Leaf("values", view, node, axis), shape, node.dtype)
        if node.name == "input" and self.spaces.place(node):
            return Node("input", shape, node.dtype, node.depends)
        if node in self.spaces.links:
            return self._linked(node, axis, view)
        if (found := axes.ties(node, axis)) is None:
            self.unsliced += [] if view.path else [axes.operation_of(node).name]
            units = self._leaf(Leaf("units", view), (size,), np.dtype(np.int32))
            return self._taken(self._whole(node), units, axis)
        args = self._ahead(node, axis, view) or [
            self._whole(one) if own is None else self.sliced(one, own, view)
            for one, own in zip(axes.operation_of(node).args, found, strict=True)
        ]
        return axes.resized(self.graph, node, axis, size, args)

    def _ahead(self, node: Node, axis: int, view: View) -> list[Node]:
        """A gather's operands, if it picks from a long array that can be computed for each pick."""
        how = axes.indexing(node) if node.name == "gather" else None
        if not how or how.picked != axis:
            return []
        operand, indices = node.args
        is_long = operand.shape[how.indexed] > _SHORT and operand.name != "input"
        is_plain = np.prod(indices.shape[:-1]) == node.shape[axis] and not indices.depends & POINT
        if not (is_long and is_plain):
            return []
        further = View(view.space, (*view.path, (indices, how.component)))
        own = self._indices(Leaf("in order", view, indices, how.along, how.component))
        return [self.sliced(operand, how.indexed, further), own]

    def _linked(self, node: Node, axis: int, view: View) -> Node:
        link = self.spaces.links[node]
        how, many, one = link.how, View(self.spaces.root(link.many)), self.spaces.root(link.one)
        kind: Any = "gather" if link.is_gather else "scatter"
        indices = self._indices(Leaf(kind, many, link.indices, how.along, how.component, one))
        args = [self.sliced(node.args[0], how.indexed, View(one)), indices]
        if link.is_gather:
            return axes.resized(self.graph, node, axis, self.sizes[view.space], args)
        args.append(self.sliced(node.args[2], how.picked, many))
        settings = node.settings | {"unique_indices": False, "indices_are_sorted": False}
        settings["mode"] = lax.GatherScatterMode.FILL_OR_DROP
        made = self.graph.node(node.name, args[0].shape, node.dtype, args, node.primitive, settings)
        # Padding receives nothing, and what follows might make a NaN of that.
        source = self._leaf(Leaf("source", view), (self.sizes[one],), np.dtype(np.int32))
        return self._taken(made, source, axis)

    def _indices(self, leaf: Leaf) -> Node:
        assert leaf.node is not None
        shape = axes.with_size(leaf.node.shape, leaf.axis, self.sizes[leaf.view.space])
        return self._leaf(leaf, shape, leaf.node.dtype)

    def _taken(self, node: Node, places: Node, axis: int) -> Node:
        return self.graph.call(lambda x, at: jnp.take(x, at, axis, mode="clip"), node, places)

    def _whole(self, node: Node) -> Node:
        if not node.depends & POINT:
            return node
        return self.shared.setdefault(node, Node("input", node.shape, node.dtype))

    def _leaf(self, leaf: Leaf, shape: tuple[int, ...], dtype: Any) -> Node:
        names = self.spaces.names
        path = [(names(node), component) for node, component in leaf.view.path]
        own = leaf.node and names(leaf.node), leaf.axis, leaf.component, leaf.target
        key = digests.digest_of(leaf.kind, leaf.view.space, path, own)[:16]
        return self.leaves.setdefault(key, (leaf, Node("input", shape, dtype, DATA)))[1]
