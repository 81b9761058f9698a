"""Check what was sampled against NumPyro's own density of the user's function, at some draws.

Rows that are too many to hold at once are dealt again, into blocks unlike the shards.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from shardwise import storage
from shardwise.errors import InputError
from shardwise.model import loading
from shardwise.model.draws import Draws
from shardwise.model.outcome import Outcome
from shardwise.model.plan import Plan
from shardwise.numpyro_models import terms
from shardwise.numpyro_models.bound import BoundModel
from shardwise.numpyro_models.rows import RowDensity
from shardwise.storage import Arrays
from shardwise.tables.table import Table
from shardwise.tables.whole import whole_columns

_DRAWS, _DATASETS = 8, 3
_MOST_CELLS = 2**23
_WHOLE, _REDEALT, _ALONE = "the whole table", "the rows dealt anew", "a dataset's own rows"


def audit(plan: Plan, density: RowDensity, final: Draws | None) -> Outcome:
    """`final` is the posterior of a joint fit, and None for independent fits."""
    check = _Audit(plan, density)
    try:
        with loading.users_code(check.model.file):
            if final is None:
                check.fits()
            elif len(final.chosen):
                check.posterior(final)
    except InputError as error:
        check.outcome.reasons.append(f"The audit of the sampled density failed. {error}")
    return check.outcome


class _Audit:
    def __init__(self, plan: Plan, density: RowDensity) -> None:
        self.plan, self.density, self.program = plan, density, density.program
        self.model = BoundModel(density.program.function, density.binding, density.is_concrete)
        self.facts, self.outcome = plan.description.facts, Outcome()
        self.datasets = plan.description.fits.datasets if plan.description.fits else []

    def posterior(self, final: Draws) -> None:
        by_height = final.chosen[np.argsort(final.log_target[final.chosen])]
        picked = _spread(by_height, _DRAWS)
        points, sampled = final.points[picked], final.log_target[picked]
        table = self._read(self.facts["rows_at_once"])
        if table is not None:
            data, against = self.model.binding.data(table), _WHOLE
            if self._agrees(sampled, self._joint(data, points), against):
                return
            others = [terms.unsharded(self.model, self.program, data)(points)]
        else:
            parts = terms.sharded(self.density, self._blocks(), points, own_prior=True)
            likelihood, against = terms.total(part.likelihood for part in parts), _REDEALT
            # Each block must give the same prior.
            others = [part._replace(likelihood=likelihood) for part in parts]
            if self._agrees(sampled, [sum(one.densities.values()) for one in others], against):
                return
        shards = (storage.load(self.plan.shard_file(k)) for k in range(self.plan.shards))
        self._blame((self.density.load(*shard) for shard in shards), points, others, against)

    def fits(self) -> None:
        """Of the first job's datasets: the smallest, the largest and one between."""
        fits, dealt = (storage.load(f(0))[0] for f in (self.plan.fits_file, self.plan.shard_file))
        sizes = np.array(self.facts["unit_rows"])
        order = np.flatnonzero(fits["fitted"])
        order = order[np.argsort(sizes[fits["datasets"][order]], kind="stable")]
        table, column = self._read(_MOST_CELLS), self.model.binding.dealt_by
        table = dealt["rows"] if table is None else table
        for at in np.unique(_spread(order, min(_DATASETS, len(order)))):
            dataset, points = fits["datasets"][at], fits["last_points"][at]
            rows = table[table[:, -1 if column is None else column] == dataset, :-1]
            if self.density.style == "anchored" and not self._shows_every_level(rows):
                continue
            data = self.model.binding.data(rows)
            if not self._agrees(fits["last_log_density"][at], self._joint(data, points), _ALONE):
                own = {"rows": dealt["rows"][dealt["rows"][:, -1] == dataset, :-1]}
                shard = self.density.load(own, {"most_rows": sizes.max()})
                other = terms.unsharded(self.model, self.program, data)(points)
                where = f"the rows of dataset {self.datasets[dataset]}"
                return self._blame(iter([shard]), points, [other], where)
        return None

    def _read(self, most_rows: int) -> np.ndarray | None:
        """The table as pandas reads it, if it fits and its files are still those of the run."""
        files, binding = self.plan.description.files_of("shards"), self.model.binding
        if self.facts["rows"] > min(most_rows, _MOST_CELLS // len(binding.fields)):
            return None
        for name in files:
            if not self.plan.is_unchanged(name):
                self.outcome.warnings.append(
                    f"{name} changed during the run. The result is for the rows it held before."
                )
                return None
        columns = whole_columns(Table(files, self.facts["expected"]), binding)
        return np.column_stack(list(columns.values())).astype(float, copy=False)

    def _blocks(self) -> Iterator[Any]:
        """All rows, in blocks that cut across the shards. Groups stay whole if they must."""
        group = self.model.binding.dealt_by if self.density.style == "plain" else None
        width = len(self.model.binding.fields)
        usual = self.facts["rows"] / self.plan.shards
        size = min(int(0.6 * usual) + 1, self.facts["rows_at_once"], _MOST_CELLS // width)
        held = np.zeros((0, width))
        for shard in range(self.plan.shards):
            held = np.concatenate([held, storage.load(self.plan.shard_file(shard))[0]["rows"]])
            while len(held) >= (size if shard < self.plan.shards - 1 else 1):
                units = np.arange(len(held)) if group is None else held[:, group]
                taken = units <= np.sort(units)[:size][-1]
                yield self.density.load({"rows": held[taken]}, {"most_rows": size})
                held = held[~taken]

    def _joint(self, data: Arrays, points: np.ndarray) -> np.ndarray:
        return terms.on_rows(self.model, self.program.log_joint, data)(points)

    def _shows_every_level(self, rows: np.ndarray) -> bool:
        """If not, the function alone has other parameters, or fails."""
        with suppress(Exception):
            return self.model.trace(rows).structure.layout.free == self.program.layout.free
        return False

    def _agrees(self, sampled: np.ndarray, other: Any, against: str) -> bool:
        earlier = self.outcome.summary.get("audit", {}).get("largest_difference", 0.0)
        gap = max(_gap(sampled, other), earlier)
        self.outcome.summary["audit"] = {"against": against, "largest_difference": gap}
        return bool(np.all(np.abs(sampled - other) <= _tolerance(sampled)))

    def _blame(
        self, shards: Iterator[Any], points: np.ndarray, others: list[terms.Terms], against: str
    ) -> None:
        parts = terms.sharded(self.density, shards, points, own_prior=self.plan.has_fits)
        values, ours = parts[0].values, parts[0].prior | terms.total(p.likelihood for p in parts)
        # Another support puts the same point at another value, and so changes the sites after it.
        moved: set[str] = set()
        changed: set[str] = set()
        for other in others:
            moved.update(terms.differing(values, other.values, lambda n: 1e-9 * np.abs(values[n])))
            changed.update(
                terms.differing(
                    ours, other.densities, lambda n: _tolerance(ours.get(n, 0.0)) / len(ours)
                )
            )
        sites = sorted(moved or changed)
        gap = self.outcome.summary["audit"]["largest_difference"]
        cause = (
            f"because of site {' and '.join(map(repr, sites))}. Make each row's term, and the "
            "prior, independent of the other rows: pass figures of the whole table as constants "
            "(`arguments: {NAME: {value: ...}}`). If they already are, pandas reads the table "
            "differently: save it as Parquet."
            if sites
            else "and the shards now give other values too. Something that the model reads is "
            "random, or changed during the run. Fix it, and run again in a new `output`."
        )
        self.outcome.reasons.append(
            f"The density that was sampled is not the model's. On {against} its logarithm "
            f"differs by up to {gap:.3g}, {cause}"
        )


def _spread(ordered: np.ndarray, count: int) -> np.ndarray:
    return ordered[np.linspace(0, len(ordered) - 1, count).astype(int)]


def _tolerance(log_density: Any) -> Any:
    """Well above rounding, and far below what would move a posterior or an evidence."""
    return 1e-3 + 1e-10 * np.abs(log_density)


def _gap(one: Any, other: Any) -> float:
    return float(np.max(np.nan_to_num(np.abs(one - other), nan=np.inf, posinf=np.inf)))
