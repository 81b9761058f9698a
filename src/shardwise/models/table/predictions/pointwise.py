"""Each row's log-likelihood at the posterior's draws, reduced to leave-one-out in its shard."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np

from shardwise.core.draws import Draws
from shardwise.io import storage
from shardwise.models import loo
from shardwise.models.analysis import Analysis
from shardwise.models.outcome import Outcome
from shardwise.models.sites import by_row, site_log_prob
from shardwise.models.table.rows import RowDensity
from shardwise.numerics.loo import psis_loo
from shardwise.program import compiled
from shardwise.program.chunks import in_chunks, in_threads, repeat_last
from shardwise.types import Arrays, Json

MOST_STORED = 2**24
"""Rows times draws."""
_MOST_UNASKED_ROWS = 100_000
_DRAWS, _PARAMETER_VALUES = (400, 2000), 2**24
_ROWS_AT_ONCE, _DRAWS_AT_ONCE = 1024, 64
_NOT_BY_ROW = "the likelihood has no separate term for each row"


def is_wanted(analysis: Analysis) -> bool:
    is_small = analysis.description.facts["rows"] <= _MOST_UNASKED_ROWS
    return is_small if analysis.config.loo is None else bool(analysis.config.loo)


def draws_for(units: int) -> int:
    """How many are used, if not all."""
    return int(np.clip(MOST_STORED // units, *_DRAWS))


def lacking(analysis: Analysis, cause: str = _NOT_BY_ROW) -> list[str]:
    """A note, unless the user has said that they want no estimate."""
    large = f"the table has over {_MOST_UNASKED_ROWS:,} rows. `loo: true` adds one"
    note = f"There is no leave-one-out estimate, because {cause if is_wanted(analysis) else large}."
    return [] if analysis.config.loo is False else [note]


def question(analysis: Analysis, final: Draws) -> Arrays:
    facts = analysis.description.facts
    can = facts["style"] == "padded" or (
        facts["style"] == "anchored" and not facts["layout"]["discrete"]
    )
    if not (can and is_wanted(analysis)):
        return {}
    points = final.points[final.chosen[_used(analysis, final)]]
    return {"points": points, "keep": np.array(facts["rows"] * len(final.chosen) <= MOST_STORED)}


def _used(analysis: Analysis, final: Draws) -> np.ndarray:
    total = count = len(final.chosen)
    if analysis.description.facts["rows"] * total > MOST_STORED:
        count = int(np.clip(_PARAMETER_VALUES // analysis.description.space.dimension, *_DRAWS))
    return np.linspace(0, total - 1, min(total, count)).round().astype(int)


class ShardInspector:
    def __init__(self, analysis: Analysis, density: RowDensity) -> None:
        self.analysis, self.density = analysis, density

    def __call__(self, index: int, _: Any, asked: Arrays) -> tuple[Arrays, Json]:
        (stored, meta), points = storage.load(self.analysis.shard_file(index)), asked["points"]
        rows, size = stored["rows"], min(_ROWS_AT_ONCE, meta["most_rows"])
        is_traced = self.density.style == "padded"
        given: Any = points
        if is_traced:
            found = self.density.prior.reports(points)
            given, of_pair = (
                {n: found[n] for n in self.density.program.layout.free},
                self.density.of_pair,
            )

        def block(start: int) -> Arrays:
            own = rows[start : start + size]
            evaluate = (
                self._by_pair(of_pair, repeat_last(own, size)) if is_traced else self._by_site(own)
            )
            values = in_chunks(evaluate, given, _DRAWS_AT_ONCE)[:, : len(own)]
            found = psis_loo(values.T) | {"counts": values.any(axis=0)}
            found["totals"] = values.sum(axis=1)[None]
            return found | ({"values": values.astype(np.float32)} if asked["keep"] else {})

        starts = range(0, len(rows), size)
        parts = in_threads(block, starts) if is_traced else list(map(block, starts))
        found = _joined(parts)
        totals = found["totals"].sum(axis=0, keepdims=True)
        return found | {"totals": totals, "numbers": stored["numbers"][:, 0]}, {}

    def _by_pair(self, of_pair: compiled.Function, rows: np.ndarray) -> Callable[[Any], Any]:
        return partial(
            _of_pairs, of_pair, pairs=self.density.binding.data(rows[:, None].repeat(2, 1))
        )

    def _by_site(self, rows: np.ndarray) -> Callable[[Any], Any]:
        """For a model that calls NumPy. Blocks of one length share a program."""
        program, binding = self.density.program, self.density.binding
        every = np.concatenate([rows, self.density.template])
        arguments = binding.arguments(binding.data(every))

        def terms(x: Any) -> Any:
            total: Any = jax.numpy.zeros(len(every))
            for name, site in program.trace(x, arguments).items():
                if site["type"] == "sample" and name not in program.layout.prior:
                    term = by_row(site_log_prob(site), len(every))
                    total += 0 if term is None else term  # the totals will then not agree
            return total

        return compiled.jit(jax.vmap(terms))


def _joined(parts: list[Arrays]) -> Arrays:
    """The `values` are by (draw, row)."""
    return {n: np.concatenate([one[n] for one in parts], int(n == "values")) for n in parts[0]}


@jax.jit
def _of_pairs(of_pair: compiled.Function, values: Any, pairs: Arrays) -> jax.Array:
    """A row is there twice, because a model may squeeze an axis of length one."""

    def term(pair: Arrays, one: Any) -> Any:
        return sum(of_pair(one, pair).values()) / 2

    return jax.vmap(jax.vmap(term, (0, None)), (None, 0))(pairs, values)


def review(analysis: Analysis, final: Draws, answers: list[tuple[Arrays, Json]]) -> Outcome:
    if not answers:
        return Outcome(notes=lacking(analysis))
    found = _joined([one for one, _ in answers])
    totals, used = found.pop("totals").sum(axis=0), _used(analysis, final)
    sampled = final.values["log_likelihood"][final.chosen[used]]
    if not (np.allclose(totals, sampled, 1e-9, 1e-3 + final.error) and found["counts"].any()):
        return Outcome(notes=lacking(analysis))
    # A row that the model masks is no observation.
    order = np.flatnonzero(found["counts"])
    order = order[np.argsort(found["numbers"][order])]
    rows = found["numbers"][order].astype(int)
    each = {name: found[name][order] for name in ("elpd", "lppd", "pareto_k")}
    outcome = loo.outcome("row", rows, each, len(used))
    if "values" in found:
        values = found["values"].take(order, axis=1)
        outcome.groups["log_likelihood"] = loo.pointwise("rows", "row", rows, values, final.chains)
    return outcome
