"""Find the groups that a program's links connect, deal them into tiles, and fill those."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from shardwise.numerics.balance import balance
from shardwise.program.graph import Node
from shardwise.program.slicing.spaces import Spaces
from shardwise.program.slicing.tile import Leaf

type ValueOf = Callable[[Node], np.ndarray]
"""Of a node that depends on the data alone."""


def groups_of(spaces: Spaces, value_of: ValueOf) -> dict[str, np.ndarray]:
    """For each space, the group of each of its units."""
    lengths = spaces.lengths
    ends = np.cumsum(list(lengths.values()))
    first = dict(zip(lengths, (ends - list(lengths.values())).tolist(), strict=True))
    edges = [np.zeros((2, 0), np.int32)]
    distinct = {
        (one.indices, one.how.component, spaces.root(one.many), spaces.root(one.one)): one.how.along
        for one in spaces.links.values()
    }
    for (indices, component, many, one), along in distinct.items():
        picks = np.moveaxis(value_of(indices)[..., component], along, -1)
        if picks.min() < 0 or picks.max() >= lengths[one]:
            worst = picks.min() if picks.min() < 0 else picks.max()
            raise IndexError(f"index {worst} is out of bounds for an axis of size {lengths[one]}.")
        units = np.broadcast_to(np.arange(lengths[many], dtype=np.int32), picks.shape)
        edges.append(np.stack([first[many] + units.ravel(), first[one] + picks.ravel()]))
    pairs = np.hstack(edges)
    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(ends[-1], ends[-1]))
    labels = connected_components(graph, directed=False)[1]
    return dict(zip(lengths, np.split(labels, ends[:-1]), strict=True))


@dataclass(frozen=True)
class Slots:
    """Where some items lie in the tiles."""

    tile: np.ndarray
    """Of each item."""
    tiles: int

    @cached_property
    def counts(self) -> np.ndarray:
        return np.bincount(self.tile, minlength=self.tiles)

    @property
    def size(self) -> int:
        return int(self.counts.max())

    @cached_property
    def place(self) -> np.ndarray:
        """Of each item, in its tile."""
        order, place = np.argsort(self.tile, kind="stable"), np.empty(len(self.tile), np.int32)
        place[order] = np.arange(len(order)) - (np.cumsum(self.counts) - self.counts).repeat(
            self.counts
        )
        return place

    @cached_property
    def items(self) -> np.ndarray:
        """By (tile, place). Padding is −1."""
        items = np.full((self.tiles, self.size), -1, np.int32)
        items[self.tile, self.place] = np.arange(len(self.tile))
        return items


class Dealt:
    """Groups at random in tiles of nearly equal work, so that the first few are a fair sample."""

    def __init__(
        self, rng: np.random.Generator, groups: dict[str, np.ndarray], shards: int, size: int
    ) -> None:
        """`size` is the number of units that a tile should have, in all spaces together."""
        self.group_of, self.shards = groups, shards
        count = max(one.max() for one in groups.values()) + 1
        costs = sum(np.bincount(one, minlength=count) for one in groups.values())
        each = np.clip(np.sum(costs) // (shards * max(size, np.max(costs))), 1, count // shards)
        tiles = shards * int(each)
        # The largest groups come first, and would otherwise all be in the first tiles.
        tile = rng.permutation(tiles).astype(np.int32)[balance(rng, np.asarray(costs), tiles)]
        self.groups = Slots(tile, tiles)
        self.units = {space: Slots(tile[own], tiles) for space, own in groups.items()}

    @property
    def sizes(self) -> dict[str, int]:
        return {space: one.size for space, one in self.units.items()}

    def items(self, space: str | None, shard: int) -> np.ndarray:
        """A shard's units of a space, or else its groups."""
        return (self.groups if space is None else self.units[space]).items[shard :: self.shards]

    def owners(self, space: str, shard: int) -> np.ndarray:
        """The place of each unit's group in the tile. That of padding is past the end."""
        units = self.items(space, shard)
        return np.where(units < 0, self.groups.size, self.groups.place[self.group_of[space][units]])

    def filled(self, leaf: Leaf, shard: int, value_of: ValueOf) -> np.ndarray:
        """By (tile, ...). Padding copies the tile's first unit."""
        units = self.items(leaf.view.space, shard)
        is_real, places = units >= 0, np.arange(units.shape[1], dtype=np.int32)
        if leaf.kind == "source":
            return np.where(is_real, places, 0)
        units = np.where(is_real, units, units[:, :1].clip(0))
        for indices, component in leaf.view.path:
            units = value_of(indices)[..., component].ravel()[units]
        if leaf.node is None:
            return units.astype(np.int32)
        values = np.moveaxis(value_of(leaf.node), leaf.axis, 0)[units]
        if leaf.kind != "values":
            shape = (*units.shape, *[1] * (values.ndim - 3))
            own = np.broadcast_to(places, units.shape).reshape(shape)
            if leaf.target:
                target = self.units[leaf.target]
                own = target.place[values[..., leaf.component]]
                own = np.where(is_real.reshape(shape) | (leaf.kind == "gather"), own, target.size)
            values[..., leaf.component] = own
        return np.moveaxis(values, 1, 1 + leaf.axis)
