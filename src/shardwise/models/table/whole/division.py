"""Divide a model's likelihood into the terms of independent groups, and a rest without shards."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.models.table.effects.tiles import stored
from shardwise.models.table.whole.traced import LOCAL, Whole, closed, fixed_nodes
from shardwise.program import fastmath
from shardwise.program.chunks import on_cpu
from shardwise.program.compiled import Function
from shardwise.program.graph import POINT, Graph, Node, in_order
from shardwise.program.slicing.dealing import Slots, groups_of
from shardwise.program.slicing.spaces import MixedError, Spaces, addends
from shardwise.program.slicing.tile import Tile, View

_FEWEST_UNITS = 32
"""Of a term that no local site enters, for it to be dealt to the shards."""
_MOST_FEATURES = 24
_FASTER = {"log": fastmath.log64, "log1p": fastmath.log1p64, "expm1": fastmath.expm1_64}

type ValueOf = Callable[[Node], np.ndarray]


@dataclass(frozen=True)
class Grouping:
    group_of: dict[str, np.ndarray]
    """For each space, the group of each of its units."""
    spaces: dict[str, str]
    """Of each local site."""
    widths: dict[str, int]
    """The unconstrained values that a site has for each of its units."""

    @cached_property
    def count(self) -> int:
        return 1 + max(int(one.max()) for one in self.group_of.values())

    @cached_property
    def ranks(self) -> dict[str, Slots]:
        """Each site's units, as they lie within their groups."""
        return {n: Slots(self.group_of[space], self.count) for n, space in self.spaces.items()}

    @property
    def effects(self) -> int:
        """The most that a group can have."""
        return sum(self.widths[name] * one.size for name, one in self.ranks.items())


def grouping(whole: Whole, spaces: Spaces, sites: dict[str, Node]) -> Grouping:
    """Raises `IndexError` for an index that is out of range."""
    indices = whole.computed(link.indices for link in spaces.links.values())
    places = {name: spaces.place(node) or (0, "") for name, node in sites.items()}
    return Grouping(
        groups_of(spaces, indices.__getitem__),
        {name: space for name, (_, space) in places.items()},
        {n: math.prod(sites[n].shape) // sites[n].shape[axis] for n, (axis, _) in places.items()},
    )


class Division:
    """`axes` say along which the local sites have their units. Raises `MixedError`."""

    def __init__(self, whole: Whole, axes: dict[str, int]) -> None:
        self.whole, self.axes = whole, axes
        self.spaces = Spaces(whole.names, {n: (whole.local[n], at) for n, at in axes.items()})
        terms = [one for term in whole.likelihood.values() for one in addends(whole.graph, term)]
        self.spaces.follow(terms)
        self.rest: list[Node] = []
        self.terms: list[tuple[Node, int, str]] = []
        """Each with the axis of its units, and their space."""
        for term in terms:
            if place := self.spaces.place(term) or self._own_place(term):
                self.terms.append((term, *place))
            else:
                self.rest.append(term)

    def _own_place(self, term: Node) -> tuple[int, str] | None:
        length = self.whole.rows if self.whole.rows in term.shape else max(term.shape, default=0)
        if length < min(_FEWEST_UNITS, max(self.whole.rows, 2)):
            return None
        return term.shape.index(length), self.spaces.of_length(length)

    @cached_property
    def reported(self) -> dict[str, tuple[int, str]]:
        """The local sites, and the deterministic ones that have a value for each of their units."""
        own, found = {self.spaces.place(node)[1] for node in self.whole.local.values()}, {}  # type: ignore[index]
        for name in [*self.whole.layout.local, *self.whole.layout.derived_local]:
            trial = self.spaces.copy()
            try:
                trial.follow([self.whole.values[name]])
            except MixedError:
                continue
            place = trial.place(self.whole.values[name])
            is_alike = (trial.lengths, trial.links) == (self.spaces.lengths, self.spaces.links)
            if place and place[1] in own and is_alike:
                found[name] = place
        return found

    @property
    def is_gaussian(self) -> bool:
        """Whether the effects are normal given everything else."""
        return bool(self.axes) and self.spaces.degree(term for term, *_ in self.terms) <= 2

    def cut(self, sizes: dict[str, int]) -> "Stages":
        return Stages(self, Tile(self.whole.graph, self.spaces, sizes))


class Stages:
    """A tile's program in three: what all tiles share, what its effects do not enter, and the rest.

    Only the last is repeated for each value of the effects.
    """

    def __init__(self, division: Division, tile: Tile) -> None:
        self.whole, self.tile, graph = division.whole, tile, division.whole.graph
        self._rest = division.rest

        def by_unit(node: Node, axis: int, space: str, then: Callable[[Any], Any]) -> Node:
            own = tile.sliced(node, axis, View(space))
            return graph.call(lambda x: then(jnp.moveaxis(x, axis, 0).astype(float)), own)

        each: dict[str, list[Node]] = {}
        for term in division.terms:
            summed = by_unit(*term, lambda x: x.sum(range(1, x.ndim)) if x.ndim > 1 else x)
            each.setdefault(term[2], []).append(summed)
        self._terms = {
            space: reduce(partial(graph.call, jnp.add), own) for space, own in each.items()
        }
        self._values = {
            name: by_unit(self.whole.values[name], *place, jnp.asarray)
            for name, place in division.reported.items()
        }
        self._local = [
            tile.sliced(node, division.axes[name], View(division.spaces.place(node)[1]))  # type: ignore[index]
            for name, node in sorted(self.whole.local.items())
        ]
        self._leaves = [node for _, (_, node) in sorted(tile.leaves.items())]
        self._cuts = _before_effects([*self._terms.values(), *self._values.values()])

    @property
    def largest_shared(self) -> int:
        """The most numbers in an array that all tiles share."""
        return max((math.prod(node.shape) for node in self.tile.shared), default=0)

    @property
    def needs_all_rows(self) -> bool:
        """Whether the work that is not cut into tiles grows with the table."""
        outside = in_order(
            [*self.tile.shared, *self._rest], lambda node: bool(node.depends & POINT)
        )
        rows = (node for node in outside if node.name != "input" and self.whole.rows in node.shape)
        return bool(self.tile.unsliced or not self._terms or any(rows))

    @property
    def fixed(self) -> list[Node]:
        """All that the functions below ask of their `value_of`."""
        outputs = [*self.tile.shared, *self._rest, *self._terms.values(), *self._values.values()]
        return fixed_nodes([*outputs, *jax.tree.leaves(self.whole.prior)], self._leaves)

    def prior(self, value_of: ValueOf) -> Function:
        return closed([self.whole.x], self.whole.prior, value_of)

    def rest(self, value_of: ValueOf) -> Function | None:
        if not self._rest:
            return None
        total = self.whole.graph.call(lambda *terms: sum(map(jnp.sum, terms)), *self._rest)
        return closed(jax.tree.leaves(self.whole.parameters), total, value_of)

    def shared(self, value_of: ValueOf) -> Function:
        """From the parameters."""
        return closed(jax.tree.leaves(self.whole.parameters), list(self.tile.shared), value_of)

    def before(self, value_of: ValueOf) -> Function:
        """From what is shared and the leaves: what the effects meet, and some of it by space."""
        inputs = [*self.tile.shared.values(), *self._leaves]
        return closed(inputs, (self._cuts, self._features()), value_of, _copied)

    def within(self, value_of: ValueOf) -> Function:
        """From what `before` gave, the leaves and the effects: the terms, and the sites' values."""
        inputs = [*self._cuts, *self._leaves, *self._local]
        return closed(inputs, (self._terms, self._values), value_of, _copied)

    def _features(self) -> dict[str, list[Node]]:
        """By space, with the units first. Those without one are the same for all."""
        found: dict[str, list[Node]] = {}
        room = _MOST_FEATURES
        for node in _before_effects(list(self._terms.values())):
            axis, space = self.tile.places.get(node, (0, ""))
            width = math.prod(node.shape) // (node.shape[axis] if space else 1)
            if node.is_float and width <= room:
                first = partial(jnp.moveaxis, source=axis, destination=0)
                found.setdefault(space, []).append(
                    self.whole.graph.call(first, node) if axis else node
                )
                room -= width
        return found


def _before_effects(outputs: list[Node]) -> list[Node]:
    def is_later(node: Node) -> bool:
        return bool(node.depends & LOCAL or node.name == "broadcast_in_dim" or node.dtype is None)

    return [x for x in in_order(outputs, is_later) if x.depends & POINT and not is_later(x)]


def _copied(node: Node, *args: Node) -> Node:
    if node.name in _FASTER and node.dtype == float and on_cpu():
        return Graph().call(lambda x: _FASTER[node.name](stored(x)), *args)
    copy = replace(node, args=args)
    is_moved = node.name == "gather" or (node.name == "result" and args[0].name == "unstack")
    return Graph().call(stored, copy) if is_moved else copy
