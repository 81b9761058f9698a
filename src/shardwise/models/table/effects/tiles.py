"""A shard as tiles of groups. Effects are by (effect, group, point), and heights by (group, point).

A group's height is the logarithm of the joint density of its effects and its rows.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from shardwise.core.density import Term
from shardwise.models.table.effects import peaks
from shardwise.program.batching import points_last
from shardwise.program.compiled import STATIC, Function
from shardwise.types import Parameters

TERM = "groups"
LANES = 8
"""Points at once. They fill two vector registers."""
_FEW_UNITS = 500
stored = lax.optimization_barrier
"""XLA would fuse the arithmetic into a gather or scatter, which takes one number at a time."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tiles:
    before: Function
    within: Function
    """See `Stages`."""
    arrays: dict[str, Any]
    """By tile: its `leaves`, `owners` and `slots`, which effects are `present`, and any `state`."""
    count: Any
    """The first so many are used."""
    spaces: tuple[tuple[str, str], ...] = field(metadata=STATIC)
    """Of each site that is reported."""

    def at(self, index: Any) -> "Tile":
        return Tile(self, jax.tree.map(lambda leaf: leaf[index], self.arrays))

    def each(self, function: Callable[["Tile", Any], Any]) -> Any:
        """What `function(tile, index)` gives for every tile that is used, stacked."""
        of_index = jax.jit(lambda index: function(self.at(index), index))

        def write(index: Any, found: Any) -> Any:
            put = partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
            return jax.tree.map(put, found, of_index(index))

        shapes, tiles = jax.eval_shape(of_index, self.count), len(self.arrays["present"])
        empty = jax.tree.map(lambda one: jnp.zeros((tiles, *one.shape), one.dtype), shapes)
        return lax.fori_loop(0 * self.count, self.count, write, empty)


@dataclass(frozen=True)
class Tile:
    shard: Tiles
    arrays: dict[str, Any]

    @property
    def shape(self) -> tuple[int, int]:
        """Its effects and groups."""
        return self.arrays["present"].shape

    def cuts(self, shared: Any) -> Any:
        """All that the effects meet."""
        leaves = self.arrays["leaves"]
        return stored(points_last(lambda one: self.shard.before(one, leaves)[0], shared))

    def features(self, shared: Any) -> jax.Array:
        """By (feature, group, point): each group's means of what its effects meet."""

        leaves, (_, groups), points = self.arrays["leaves"], self.shape, shared[0].shape[-1]
        found = [jnp.zeros((0, groups, points))]
        for space, own in points_last(lambda x: self.shard.before(x, leaves)[1], shared).items():
            for values in own:
                if space:
                    counts = self._by_group(space, jnp.ones(len(values))).clip(1)
                    values = self._by_group(space, values).reshape(groups, -1, points)
                    values = (values / counts[:, None, None]).swapaxes(0, 1)
                else:
                    values = values.reshape(-1, 1, points)
                found.append(jnp.broadcast_to(values, (len(values), groups, points)))
        return jnp.concatenate(found)

    def heights(self, cuts: Any, effects: jax.Array) -> jax.Array:
        """An effect that a group lacks is a standard normal, and so changes nothing."""

        def at(given: Any) -> jax.Array:
            lacking = jnp.where(self.arrays["present"], 0, given[1] ** 2 + math.log(2 * math.pi))
            return self._present(given) - lacking.sum(axis=0) / 2

        return points_last(at, (cuts, effects))

    def joint(self, cuts: Any, effects: jax.Array) -> jax.Array:
        """The sum of the heights, as the model itself has it."""
        return points_last(self._present, (cuts, effects)).sum(axis=0)

    def values(self, cuts: Any, effects: jax.Array) -> Parameters:
        """Of the reported sites, by (unit, ..., point)."""
        return points_last(lambda given: self._within(*given)[1], (cuts, effects))

    def free(self, effects: jax.Array) -> Parameters:
        """Each local site's unconstrained value."""
        flat = effects.reshape(-1, *effects.shape[2:])
        return {n: flat.at[at].get(mode="clip") for n, at in self.arrays["slots"].items()}

    def of_units(self, by_group: jax.Array, like: Parameters) -> Parameters:
        """For each of the `values`, those of its units' groups."""
        return {
            name: jnp.expand_dims(
                by_group.at[self.arrays["owners"][space]].get(mode="clip"),
                range(1, like[name].ndim - 1),
            )
            for name, space in self.shard.spaces
        }

    def _present(self, given: Any) -> Any:
        return sum(self._by_group(*one) for one in self._within(*given)[0].items())

    def _within(self, cuts: Any, effects: jax.Array) -> Any:
        return self.shard.within(cuts, self.arrays["leaves"], stored(self.free(stored(effects))))

    def _by_group(self, space: str, values: jax.Array) -> jax.Array:
        return jax.ops.segment_sum(stored(values), self.arrays["owners"][space], self.shape[1])


@partial(jax.jit, static_argnames="is_gaussian")
def peaks_from(starts: Any, prepared: Any, shard: Tiles, most: Any, *, is_gaussian: bool) -> Any:
    """By tile: the peaks after at `most` so many steps, and the features."""

    def of_tile(tile: Tile, index: Any) -> Any:
        heights = partial(tile.heights, tile.cuts(shared := across(prepared)))
        found = peaks.find(heights, starts[index], is_gaussian=is_gaussian, most=most)
        return found, tile.features(shared)

    return shard.each(of_tile)


@dataclass(frozen=True)
class OfTiles(Term):
    """A likelihood that adds over tiles. Its gradient too is finished a tile at a time."""

    shared: Function

    def prepare(self, parameters: Parameters) -> Any:
        found = jax.vmap(self.shared.__call__)(parameters)
        # The last gives the number of points, should nothing else be shared.
        return found, jnp.zeros(len(jax.tree.leaves(parameters)[0]))

    def statistics(self, prepared: Any, shard: Tiles) -> Parameters:
        return {"log_likelihood": _total(self, across(prepared), shard) + prepared[1]}

    def points_at_once(self, shard: Tiles) -> int:
        """On few rows, more points repay the cost of a call."""
        units = sum(one.size for one in shard.arrays["owners"].values())
        return LANES if units > _FEW_UNITS else 4 * LANES

    def of_tile(self, tile: Tile, shared: Any) -> jax.Array:
        """The log-likelihood at each point."""
        raise NotImplementedError

    def with_slopes(self, tile: Tile, shared: Any) -> tuple[jax.Array, Any]:
        """And its gradient in what is shared."""
        value, pull = jax.vjp(partial(self.of_tile, tile), shared)
        return value, pull(jnp.ones_like(value))[0]


def across(prepared: Any) -> Any:
    """With the points along the last axis."""

    def moved(leaf: jax.Array) -> jax.Array:
        # Stored flat, or XLA would keep the old order in memory.
        return stored(jnp.moveaxis(leaf, 0, -1).ravel()).reshape(*leaf.shape[1:], len(leaf))

    return jax.tree.map(moved, prepared[0])


def real(tree: Any) -> list[Any]:
    """The leaves that can have a gradient."""
    return [leaf for leaf in jax.tree.leaves(tree) if jnp.issubdtype(leaf.dtype, jnp.floating)]


def with_real(tree: Any, leaves: list[Any], other: Callable[[Any], Any] = lambda x: x) -> Any:
    given = iter(leaves)
    return jax.tree.map(lambda leaf: next(given) if real(leaf) else other(leaf), tree)


@jax.custom_vjp
def _total(term: OfTiles, shared: Any, shard: Tiles) -> jax.Array:
    def add(index: Any, total: jax.Array) -> jax.Array:
        return total + term.of_tile(shard.at(index), shared)

    return lax.fori_loop(0, shard.count, add, jnp.zeros(shared[0].shape[-1]))


def _forward(term: OfTiles, shared: Any, shard: Tiles) -> tuple[jax.Array, Any]:
    def add(index: Any, total: Any) -> Any:
        value, slopes = term.with_slopes(shard.at(index), shared)
        return jax.tree.map(jnp.add, total, (value, real(slopes)))

    nothing = jnp.zeros(shared[0].shape[-1]), list(map(jnp.zeros_like, real(shared)))
    value, slopes = lax.fori_loop(0, shard.count, add, nothing)
    return value, with_real(shared, slopes, lambda _: None)


_total.defvjp(_forward, lambda slopes, by: (None, jax.tree.map(lambda x: x * by, slopes), None))
