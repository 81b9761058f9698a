"""The observed values of the rows, beside those that the posterior would have given them."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.core.draws import Draws
from shardwise.io import storage
from shardwise.models.analysis import Analysis
from shardwise.models.names import group_names
from shardwise.models.outcome import Outcome, Section, Table, dataset
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.predictions import pointwise
from shardwise.models.table.predictions.replicates import forward, mask_of
from shardwise.models.table.program import Program
from shardwise.models.table.rows import RowDensity
from shardwise.numerics import predictive
from shardwise.program import compiled
from shardwise.program.chunks import in_chunks, repeat_last
from shardwise.types import Arrays

_ROWS, _REPLICATES, _MOST_VALUES, _MOST_SITES = 1000, 200, 5000, 6
"""Of the report's check, and all that is stored unless every row is."""
_NUMBERS_AT_ONCE = 2**20
_GENERATORS = "philox4x32", "threefry2x32"
"""The first compiles in a third of the time, but JAX cannot draw from a Poisson with it."""


@dataclass(frozen=True)
class _Site:
    """Rows lie along the first axis of its values, if it has one for them."""

    observed: np.ndarray
    counts: np.ndarray
    """Where it is not masked."""
    replicates: np.ndarray
    by_row: bool


@dataclass(frozen=True)
class Source:
    program: Program
    model: BoundModel
    rows: np.ndarray
    numbers: np.ndarray
    """Of the first so many in the table. Any others only show the model every level."""


def of_shards(analysis: Analysis, density: RowDensity, *, is_whole: bool) -> Source:
    rows, numbers = _all_rows(analysis) if is_whole else _some_rows(analysis, density)
    every = np.concatenate([rows, density.template]) if density.style == "anchored" else rows
    return Source(density.program, density.model, every, numbers)


def add_replicates(outcome: Outcome, analysis: Analysis, source: Source, final: Draws) -> None:
    """If `outcome` has the pointwise likelihood of the rows, they are for its rows and draws."""
    likelihood, every, numbers = outcome.groups.get("log_likelihood"), source.rows, source.numbers
    likelihood = likelihood if likelihood is not None and "row" in likelihood.dims else None
    positions = np.arange(len(final.chosen)).reshape(final.chains, -1)
    keys = analysis.rng("replicate", 1).integers(2**32, size=(positions.size, 2), dtype=np.uint32)
    chunk = int(np.clip(_NUMBERS_AT_ONCE // (every.size + final.points.shape[1]), 4, 64))

    def inputs(draws: np.ndarray) -> Any:
        return final.points[final.chosen[draws.ravel()]], keys[draws.ravel()]

    some = _spaced(positions.shape[1], -(-_REPLICATES // final.chains))
    spread = repeat_last(inputs(_spaced(positions.size, chunk)), chunk)
    for generator in (*_GENERATORS, None):
        with suppress(NotImplementedError):
            first = (program := _program(source, generator))(spread)
            break
    if not (can_draw := generator is not None):
        outcome.notes.append("There is no predictive check: an observed site cannot be sampled.")
    names = group_names(first)
    if likelihood is not None and len(first) == 1:
        outcome.groups["log_likelihood"] = likelihood.rename(rows=next(iter(names.values())))
    first = {name: jax.tree.map(np.asarray, one) for name, one in first.items() if one}
    # What a site is given may depend on the parameters, as a residual does.
    first = {n: v for n, v in first.items() if np.all((v[1] == v[1][0]) | ~np.isfinite(v[1][0]))}
    if not first:
        return

    width = max(sum(one[0][0].size for one in first.values()) // len(every), 1)
    if likelihood is not None and width * len(numbers) * positions.size <= pointwise.MOST_STORED:
        some = np.arange(positions.shape[1])
    else:
        numbers = numbers[: max(_MOST_VALUES // width, 1)]

    def has_rows(values: Any) -> bool:
        return bool(values.shape[1:].count(len(every)) == 1)

    def kept(values: Any) -> np.ndarray:
        if not has_rows(values):
            return np.reshape(values, (len(values), -1))[:, :_MOST_VALUES]
        axis = values.shape.index(len(every), 1)
        return np.moveaxis(np.asarray(values), axis, 1)[:, : len(numbers)]

    types = {name: _narrowest(one[0]) for name, one in first.items()}

    def replicates(given: Any) -> Arrays:
        found = program(given)
        return {name: kept(found[name][0]).astype(own) for name, own in types.items()}

    drawn = in_chunks(replicates, inputs(positions[:, some]), chunk)
    sites = {
        name: _Site(
            kept(seen)[0], (kept(mask) & np.isfinite(kept(seen))).all(0), drawn[name], has_rows(new)
        )
        for name, (new, seen, mask) in first.items()
    }
    if stored := {names[name]: one for name, one in sites.items() if one.by_row}:
        # A row that the model masks is no observation.
        counts = np.any([s.counts.reshape(len(numbers), -1).any(1) for s in stored.values()], 0)
        counts = counts if likelihood is None else np.isin(numbers, likelihood["row"])
        observed = {n: _masked(s.observed[None], s.counts, counts)[0] for n, s in stored.items()}
        outcome.groups["observed_data"] = dataset(observed, ("row",), row=numbers[counts])
        if can_draw:
            new = {name: _masked(s.replicates, s.counts, counts) for name, s in stored.items()}
            new = {n: one.reshape(final.chains, -1, *one.shape[1:]) for n, one in new.items()}
            outcome.groups["posterior_predictive"] = dataset(
                new, ("chain", "draw", "row"), draw=some, row=numbers[counts]
            )
    if can_draw:
        outcome.extend(_check(sites, len(numbers), analysis.rng("replicate", 2)))


def _all_rows(analysis: Analysis) -> tuple[np.ndarray, np.ndarray]:
    """In the table's order, with their numbers."""
    shards = [storage.load(analysis.shard_file(k))[0] for k in range(analysis.shards)]
    rows, numbers = (np.concatenate([one[key] for one in shards]) for key in ("rows", "numbers"))
    return rows[np.argsort(numbers[:, 0])], np.sort(numbers[:, 0]).astype(int)


def _some_rows(analysis: Analysis, density: RowDensity) -> tuple[np.ndarray, np.ndarray]:
    """Of the first shard. Where rows are linked, they are whole groups."""
    shard, rng = storage.load(analysis.shard_file(0))[0], analysis.rng("replicate")
    rows, group = shard["rows"], density.binding.dealt_by if density.style == "plain" else None
    units = np.arange(len(rows)) if group is None else rows[:, group].astype(int)
    lots = rng.random(units.max() + 1)[units]
    is_taken = lots <= np.sort(lots)[:_ROWS][-1]
    return rows[is_taken], shard["numbers"][is_taken, 0].astype(int)


def _program(source: Source, generator: str | None) -> Callable[[Any], Any]:
    """From points and keys to each data site's replicates, values and mask. A factor has none.

    Without a `generator` nothing is drawn.
    """
    program, model = source.program, source.model
    data = model.binding.data(source.rows)

    def replicate(x: jax.Array, key: jax.Array, traced: Any) -> Any:
        arguments = model.binding.arguments(data if model.concrete else traced)
        given = (
            program.run(x, arguments).values,
            arguments,
            jax.random.wrap_key_data(key, impl=generator or _GENERATORS[0]),
        )
        trace = forward(program.function, *given, program.layout.prior, fixed=not generator)
        return {
            name: [
                jnp.broadcast_to(one, site["value"].shape)
                for one in (site["value"], site["given"], mask_of(site["fn"]))
            ]
            if "given" in site
            else []
            for name, site in trace.items()
            if ("given" in site or site.get("is_observed")) and name not in program.layout.prior
        }

    at_points = compiled.jit(jax.vmap(replicate, (0, 0, None)))
    return lambda given: at_points(*given, data)


def _spaced(total: int, most: int) -> np.ndarray:
    count = min(total, most)
    return (2 * np.arange(count) + 1) * total // (2 * count)


@np.errstate(all="ignore")
def _narrowest(replicates: np.ndarray) -> Any:
    """Half the bytes, unless that would blur the replicates or could overflow."""
    largest = np.abs(replicates).max(axis=0)
    if replicates.dtype.kind != "f":
        return np.int32 if np.all(largest < 2**16) else np.int64
    is_blurred = (largest > 1e4 * replicates.std(axis=0)) | (largest > 1e30) | (largest < 1e-30)
    return np.float64 if is_blurred.any() else np.float32


def _masked(values: np.ndarray, counts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Those `rows` of (draw, row, ...), with NaN in any cell that does not count."""
    values = values if rows.all() else values[:, rows]
    return values if counts[rows].all() else np.where(counts[rows], values, np.nan)


def _check(sites: dict[str, _Site], rows: int, rng: np.random.Generator) -> Outcome:
    taken, compared = rng.permutation(rows)[:_ROWS], {}
    for name, site in sites.items():
        own = taken if site.by_row else slice(None)
        new = site.replicates[_spaced(len(site.replicates), _REPLICATES)][:, own]
        if (counts := site.counts[own] & np.isfinite(new).all(axis=0)).any():
            seen, new = site.observed[own][counts], new[:, counts]
            compared[name] = seen[:_MOST_VALUES].astype(float), new[:, :_MOST_VALUES].astype(float)
    if not (compared := dict(list(compared.items())[:_MOST_SITES])):
        return Outcome()
    p_values = {n: predictive.p_value(seen[None], new) for n, (seen, new) in compared.items()}
    text = (
        f"The values of {len(taken):,} rows, beside {len(new)} replicates of them from the "
        "posterior. The p-value is how often a replicate lies as far from their mean as the data "
        "do. It uses the data twice, and so errs toward 1/2."
    )
    table: Table = [["", *p_values], ["p-value", *p_values.values()]]
    return Outcome(
        summary={"predictive_p_values": p_values},
        warnings=[
            f"The values of site '{name}' are unlike what the fitted model predicts (p = {p:.3f}). "
            "The report compares them. Try another distribution for it."
            for name, p in p_values.items()
            if p < predictive.POOR_FIT
        ],
        sections=[Section("Predictive check", [text], "replicates", table)],
        details={"replicates": {name: _curves(*one) for name, one in compared.items()}},
    )


def _curves(seen: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    """A grid, and the share of values below it: the replicates' 90% band, and the observed."""
    grid = predictive.common_grid(seen, new)
    grid = np.append(grid[0] - 0.02 * (np.ptp(grid) or 1), grid)
    band = np.percentile(predictive.cumulative(new, grid), [5, 95], axis=0)
    return [grid, *band, *predictive.cumulative(seen[None], grid)]
