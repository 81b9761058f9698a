"""The term of a likelihood that is a sum over a table's rows."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp

from shardwise.core.density import Term
from shardwise.program.batching import points_last
from shardwise.program.compiled import STATIC, Function
from shardwise.types import Arrays, Parameters, Values


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class RowShard:
    """Each function gives every site's log-likelihood, from the parameters and some rows."""

    function: Function
    single: Function | None
    """The same in single precision, if the table is large enough to gain by that."""
    tiles: Arrays
    """By (tile, row). Empty if the function holds its rows."""
    filler: tuple[Function, Arrays, Any] | None
    """Rows that only fill the shard up: their function, their columns, and their copies."""
    rows: int = field(metadata=STATIC)
    points: int = field(metadata=STATIC)
    """How many a CPU takes at once."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Rows(Term):
    is_single: bool = field(default=False, metadata=STATIC)

    def statistics(self, prepared: Parameters, shard: RowShard) -> Values:
        """Each tile reads its rows once for all points."""
        across = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), prepared)
        function, own = shard.function, across
        if self.is_single and shard.single:
            function, own = shard.single, jax.tree.map(jnp.float32, across)
        tiles = len(next(iter(shard.tiles.values()), [None]))
        if tiles == 1:
            total = _summed(function, own, {name: one[0] for name, one in shard.tiles.items()})
        else:  # a gradient too is finished a tile at a time
            of_tile = jax.checkpoint(lambda tile: _summed(function, own, tile))
            total = jax.lax.map(of_tile, shard.tiles).sum(axis=0)
        if shard.filler:
            function, rows, copies = shard.filler
            extra = _summed(function, across, rows)
            total -= copies * jnp.where(jnp.isfinite(extra), extra, 0)
        return {"log_likelihood": total}

    def points_at_once(self, shard: RowShard) -> int:
        return shard.points

    def in_single_precision(self) -> Self:
        return replace(self, is_single=True)


def _summed(function: Function, points: Parameters, rows: Arrays) -> jax.Array:
    return points_last(lambda one: jnp.asarray(sum(function(one, rows).values()), float), points)
