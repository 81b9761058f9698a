"""Each site's log-density at a few points: from shards, as a run has it, and from all rows."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import jax
import numpy as np

from shardwise.models.table.bound import BoundModel
from shardwise.models.table.program import Program, jit_for_one_call
from shardwise.models.table.rows import RowDensity
from shardwise.types import Arrays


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

    def at_points(points: Any, traced: Any) -> Any:
        arguments = model.binding.arguments(fixed | traced)
        return jax.lax.map(lambda x: function(x, arguments), points)

    compiled = jit_for_one_call(at_points) if once else jax.jit(at_points)
    return lambda points: jax.tree.map(np.array, compiled(points, traced))


def unsharded(model: BoundModel, program: Program, data: Arrays) -> Callable[[np.ndarray], Terms]:
    def terms(x: jax.Array, arguments: dict[str, Any]) -> Any:
        values = program.values(x, arguments, program.layout.free)
        likelihood = program.site_log_likelihoods(values, arguments)
        return values, program.site_log_priors(x, arguments), likelihood

    evaluate = on_rows(model, terms, data)
    return lambda points: Terms(*evaluate(points))


def sharded(
    density: RowDensity, shards: Iterable[Any], points: np.ndarray, *, own_prior: bool = False
) -> list[Terms]:
    """`shards` are as `density.load` gives them.

    A joint fit takes the prior and the supports from the template's rows, not from a shard's own.
    """

    def at_points(points: jax.Array, shard: Any) -> Any:
        def terms(x: jax.Array) -> Any:
            program = density.program
            arguments = density.arguments(shard) if own_prior else density.template_arguments
            values = program.values(x, arguments, program.layout.free)
            likelihood = density.site_log_likelihoods(values, shard)
            return values, program.site_log_priors(x, arguments), likelihood

        return jax.lax.map(terms, points)

    compiled: Any = jit_for_one_call(at_points) if density.is_concrete else jax.jit(at_points)
    found = []
    for shard in shards:
        found.append(Terms(*jax.tree.map(np.array, compiled(points, shard))))
        if density.is_concrete:  # the program holds the shard
            compiled.clear_cache()
    return found


def row_by_row(density: RowDensity, rows: np.ndarray, points: np.ndarray) -> Terms:
    """With each row as a shard of its own. It is there twice, as in the padding of a shard."""
    program, template = density.program, density.template_arguments

    @jax.jit
    def compiled(points: jax.Array, pairs: Arrays) -> Any:
        values = jax.vmap(density.constrain)(points)

        def terms(pair: Arrays) -> Any:
            arguments = density.binding.arguments(pair)
            return jax.vmap(lambda one: program.site_log_likelihoods(one, arguments))(values)

        likelihood = jax.tree.map(lambda each: each.sum(axis=0) / 2, jax.lax.map(terms, pairs))
        return values, jax.vmap(lambda x: program.site_log_priors(x, template))(points), likelihood

    pairs = density.binding.data(rows[:, None].repeat(2, axis=1))
    return Terms(*jax.tree.map(np.array, compiled(points, pairs)))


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
