"""Evaluate a model on some rows, for what its trace cannot tell: values, and sums of values."""

import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.experimental import checkify

from shardwise.core.space import describe_point
from shardwise.errors import InputError
from shardwise.io.tables.sample import extremes
from shardwise.models.sites import Trace, site_log_prob
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.checks import terms
from shardwise.models.table.program import Program
from shardwise.models.table.rows import RowDensity
from shardwise.models.table.structure import Traced
from shardwise.program import compiled, digests
from shardwise.program.chunks import in_chunks
from shardwise.types import Arrays

_INDEXING = ("gather", "scatter", "dynamic_")
_DRAWS_FOR_NAN = 128
_GROUPS_ALONE = 6


class Probe:
    """Holds the first choice of rows on which the density is finite at some points, and those."""

    def __init__(
        self,
        model: BoundModel,
        program: Program,
        choices: list[np.ndarray],
        draws: np.ndarray,
        at_once: int = 16,
    ) -> None:
        """`draws` are from the prior."""
        self.model, self.program, self.draws, self._at_once = model, program, draws, at_once
        for self.rows in choices:
            self._evaluate = terms.unsharded(model, program, model.binding.data(self.rows))
            for points in self._candidates():
                found = self._evaluate(points).densities
                finite = np.isfinite(list(found.values())).all(axis=0)
                if finite.any():
                    self.points = points[finite]
                    self.whole: Arrays = {name: values[finite] for name, values in found.items()}
                    return
        worst = min(found, key=lambda name: np.isfinite(found[name]).sum())
        raise InputError(
            f"{model.file}: the model's density is zero or NaN at every point tried, "
            f"because of site '{worst}'. Check that the data lie in the support of its "
            "distribution, and that its parameters are valid."
        )

    def evaluate(self, points: np.ndarray) -> terms.Terms:
        found: terms.Terms = in_chunks(self._evaluate, points, self._at_once)
        return found

    def not_adding(self, density: RowDensity, group: int | None) -> list[str]:
        """The sites that `density` gets wrong when these rows are split."""
        for split in self._splits(density, group):
            parts = [split[0].prior, *(part.likelihood for part in split)]
            if wrong := terms.differing(terms.total(parts), self.whole, self._tolerance):
                return wrong
        return []

    def check_indices(self, traced: Traced) -> None:
        if not any(e.primitive.name.startswith(_INDEXING) for e in digests.equations(traced.jaxpr)):
            return
        faults = index_fault(
            self.model, partial(self.program.trace, jax.numpy.asarray(self.points[0]))
        )
        if message := faults(self.model.binding.data(self.rows)):
            raise InputError(
                f"{self.model.file}: {message} An index column must count from 0. Pass it "
                "as `{codes: NAME}` under `arguments`, and its size as `{levels: NAME}`."
            )

    def nan_warnings(self) -> list[str]:
        calls = map(self._evaluate, self._in_calls(self.draws[:_DRAWS_FOR_NAN]))
        found = jax.tree.map(lambda *parts: np.concatenate(parts), *calls)
        possible = np.isfinite([found.prior[name] for name in found.values]).all(axis=0)
        warnings = []
        for name, densities in found.densities.items():
            if (broken := np.isnan(densities) & possible).any():
                shown = describe_point({site: one[broken][0] for site, one in found.values.items()})
                warnings.append(
                    f"Site '{name}' is NaN at {broken.sum()} of {len(broken)} draws from the "
                    f"prior, such as {shown}. The verdict will say whether that matters."
                )
        return warnings

    def seconds_per_row(self) -> float:
        began = time.perf_counter()
        self._evaluate(self.draws[: self._at_once])
        return (time.perf_counter() - began) / self._at_once / len(self.rows)

    def fingerprint(self) -> list[str]:
        return [f"{value:.7g}" for value in np.sum(list(self.whole.values()), axis=0)[:4]]

    def _candidates(self) -> Iterator[np.ndarray]:
        spreads = np.tile([0.3, 1.0, 3.0, 10.0], 16)[:, None]
        near = spreads * np.random.default_rng(0).standard_normal((64, self.draws.shape[1]))
        far = self.draws * np.linspace(1, 32, len(self.draws))[:, None]  # flat priors reach far
        tiny = near * np.logspace(-1, -24, len(near))[:, None]  # the slopes of large covariates
        return self._in_calls(np.concatenate([near, self.draws, far, tiny]))

    def _in_calls(self, points: np.ndarray) -> Iterator[np.ndarray]:
        return iter(points.reshape(-1, self._at_once, points.shape[1]))

    def _tolerance(self, site: str) -> np.ndarray:
        return 1e-8 + 1e-12 * len(self.rows) + 1e-10 * np.abs(self.whole.get(site, np.zeros(1)))

    def _splits(self, density: RowDensity, group: int | None) -> Iterator[list[terms.Terms]]:
        """Each row alone where one program serves them all, and otherwise a few telling splits."""
        if density.style == "padded":
            yield [terms.row_by_row(density, self.rows, self.points)]
            return
        splits = _of_rows(self.rows) if group is None else [_of_groups(self.rows, group)]
        for parts in splits:
            shards = (density.load({"rows": rows}, {}) for rows in parts)
            yield terms.sharded(density, shards, self.points)


def index_fault(
    model: BoundModel, trace: Callable[[dict[str, Any]], Trace]
) -> Callable[[Arrays], str]:
    """JAX clamps an index that is out of range, which would give a wrong answer silently."""

    def densities(data: Arrays) -> list[jax.Array]:
        sites = trace(model.binding.arguments(data)).values()
        return [site_log_prob(site).sum() for site in sites if site["type"] == "sample"]

    traced = compiled.by_shape(densities)

    def fault(data: Arrays) -> str:
        try:
            if model.concrete:
                error = _checked(compiled.trace(lambda _: densities(data), {}), {})
            else:
                error = _checked(traced(data), data)
        except (ValueError, TypeError, NotImplementedError):  # not every operation can be checked
            return ""
        return (error.get() or "").strip()

    return fault


@partial(jax.jit, compiler_options=compiled.UNOPTIMISED)
def _checked(function: compiled.Function, data: Arrays) -> checkify.Error:
    return checkify.checkify(function.__call__, errors=checkify.index_checks)(data)[0]


def _of_rows(rows: np.ndarray) -> list[list[np.ndarray]]:
    """The columns' ends apart from two uneven parts, and then all rows in one, shuffled."""
    rows = np.random.default_rng(0).permutation(rows)
    part = (np.arange(len(rows)) < 0.35 * len(rows)) * 1
    part[extremes(rows)] = 2
    return [[rows[part == one] for one in np.unique(part)], [rows]]


def _of_groups(rows: np.ndarray, group: int) -> list[np.ndarray]:
    """Two uneven parts, and alone the groups least likely to share the whole table's figures.

    Those are the smallest, and those at the columns' ends.
    """
    distinct, unit = np.unique(rows[:, group], return_inverse=True)
    part = (np.random.default_rng(0).permutation(len(distinct)) < 0.35 * len(distinct)) * 1
    by_size = np.argsort(np.bincount(unit), kind="stable")[:_GROUPS_ALONE]
    odd = dict.fromkeys([*by_size[: _GROUPS_ALONE // 2], *unit[extremes(rows)], *by_size])
    alone = list(odd)[:_GROUPS_ALONE]
    part[alone] = 2 + np.arange(len(alone))
    return [rows[part[unit] == one] for one in np.unique(part)]
