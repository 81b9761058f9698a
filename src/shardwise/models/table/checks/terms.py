"""Each site's log-density at a few points: from shards, as a run has it, and from all rows."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from shardwise.models.table.bound import BoundModel
from shardwise.models.table.program import Program
from shardwise.models.table.rows import RowDensity
from shardwise.program import compiled
from shardwise.program.compiled import Function
from shardwise.types import Arrays

_FEW_VALUES = 100_000


class Terms(NamedTuple):
    """By site, with an entry for each point."""

    values: Arrays
    prior: Arrays
    likelihood: Arrays

    @property
    def densities(self) -> Arrays:
        return self.prior | self.likelihood


def on_rows(
    model: BoundModel,
    function: Callable[[Any, dict[str, Any]], Any],
    data: Arrays,
    *,
    once: bool = False,
) -> Callable[[Any], Any]:
    """Compile `function(x, arguments)` for rows of points, which it takes one at a time."""
    fixed, traced = model.split(data)

    def at(x: Any, traced: Any) -> Any:
        return function(x, model.binding.arguments(fixed | traced))

    each = compiled.at_each(at, briefly=once or _is_small(data))
    return lambda points: jax.tree.map(np.array, each(points, traced))


def unsharded(model: BoundModel, program: Program, data: Arrays) -> Callable[[np.ndarray], Terms]:
    evaluate = on_rows(model, program.terms, data)
    return lambda points: Terms(*evaluate(points))


def sharded(
    density: RowDensity, shards: Iterable[Any], points: np.ndarray, *, own_prior: bool = False
) -> list[Terms]:
    """`shards` are as `density.load` gives them.

    A joint fit takes the prior and the supports from the template's rows, not from a shard's own.
    """

    def terms(x: jax.Array, shard: Any) -> Any:
        if own_prior:
            values, _, prior = density.program.prior(x, density.arguments(shard))
        else:
            values, _, prior = density.prior.function(x)
        return values, prior, density.site_log_likelihoods(values, shard)

    def of(shard: Any) -> Any:
        """The trace of a model that calls NumPy holds its shard, and is not kept."""
        return compiled.at_each(terms, briefly=True) if density.is_concrete else each

    each = compiled.at_each(terms)
    return [Terms(*jax.tree.map(np.array, of(shard)(points, shard))) for shard in shards]


def row_by_row(density: RowDensity, rows: np.ndarray, points: np.ndarray) -> Terms:
    """With each row as a shard of its own. It is there twice, as in the padding of a shard."""
    pairs = density.binding.data(rows[:, None].repeat(2, axis=1))
    found = _ROW_BY_ROW[_is_small(pairs)](density.prior.function, density.of_pair, points, pairs)
    return Terms(*jax.tree.map(np.array, found))


def _row_by_row(prior: Function, of_pair: Function, points: jax.Array, pairs: Arrays) -> Any:
    values, _, log_prior = jax.vmap(prior.__call__)(points)
    each = jax.lax.map(lambda pair: jax.vmap(of_pair.__call__, (0, None))(values, pair), pairs)
    return values, log_prior, jax.tree.map(lambda terms: terms.sum(axis=0) / 2, each)


_ROW_BY_ROW = jax.jit(_row_by_row), jax.jit(_row_by_row, compiler_options=compiled.UNOPTIMISED)


def _is_small(data: Arrays) -> bool:
    return sum(one.size for one in data.values()) < _FEW_VALUES


def total(parts: Iterable[Arrays]) -> Arrays:
    summed: Arrays = {}
    for part in parts:
        with np.errstate(invalid="ignore"):
            summed |= {name: summed.get(name, 0.0) + values for name, values in part.items()}
    return summed


def differing(one: Arrays, other: Arrays, tolerance: Callable[[str], Any]) -> list[str]:
    """The sites that differ at some point. A site that is missing counts as zero."""
    with np.errstate(invalid="ignore"):
        gaps = {name: np.abs(one.get(name, 0.0) - other.get(name, 0.0)) for name in one | other}
    return [
        name
        for name, gap in gaps.items()
        if not np.all(np.isfinite(gap) & (gap <= tolerance(name)))
    ]
