"""Check our sums over shards against NumPyro's own density of the user's function.

The function gets the rows as `reference` has them, which shares nothing with our reading.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from numpyro import handlers

from shardwise.core.draws import Draws
from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.models import loading
from shardwise.models.analysis import Analysis
from shardwise.models.outcome import Outcome
from shardwise.models.sites import site_log_prob
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.checks import terms
from shardwise.models.table.checks.reference import Reference
from shardwise.models.table.program import copied
from shardwise.models.table.rows import RowDensity
from shardwise.types import Arrays

_DRAWS = 8
WHOLE, _REDEALT, _ALONE = "the whole table", "the rows dealt anew", "a dataset's own rows"
_REMEDY = (
    "Make each row's term, and the prior, independent of the other rows: pass figures of the "
    "whole table as constants (`arguments: {NAME: {value: ...}}`). If they already are, pandas "
    "reads the table differently: save it as Parquet."
)


def audit(analysis: Analysis, density: RowDensity, final: Draws | None) -> Outcome:
    """`final` is the posterior of a joint fit, and None for independent fits."""
    check = _Audit(analysis, density)
    try:
        with loading.users_code(density.model.file):
            if final is None:
                check.fits()
            elif len(final.chosen):
                check.posterior(final)
    except InputError as error:
        check.outcome.reasons.append(f"The audit of the sampled density failed. {error}")
    if "audit" in check.outcome.summary:
        check.outcome.summary["audit"]["read_again"] = check.reference.is_independent
    return check.outcome


def require_log_likelihood(
    analysis: Analysis, density: RowDensity, parameters: Arrays, summed: np.ndarray
) -> None:
    """`summed` is the sum over the shards at each of the `parameters`."""
    picked = np.unique(_spread(np.argsort(summed), _DRAWS))
    points = {name: values[picked] for name, values in parameters.items()}
    reference, program = Reference(analysis, density), density.program

    def by_site(values: Any, arguments: dict[str, Any]) -> Any:
        model = handlers.substitute(handlers.seed(program.function, 0), values)
        trace = handlers.trace(model).get_trace(**copied(arguments))
        prior = {name: site_log_prob(trace[name]).sum() for name in program.layout.prior}
        return prior, program.site_log_likelihoods(values, arguments)

    def over(shards: Iterator[Any]) -> Arrays:
        each = jax.jit(jax.vmap(density.site_log_likelihoods, (0, None)))
        return terms.total(jax.tree.map(np.array, each(points, shard)) for shard in shards)

    with loading.users_code(density.model.file):
        if (rows := reference.whole()) is None:
            found, moved = over(reference.blocks()), []
        else:
            (prior, found), (assumed, _) = (
                terms.on_rows(model, by_site, density.binding.data(own), once=True)(points)
                for model, own in [
                    (reference.model_for(rows), rows),
                    (density.model, density.template),
                ]
            )
            moved = [name for name in prior if not are_close(prior[name], assumed[name])]
        if not moved and are_close(summed[picked], sum(found.values())):
            return
        ours = over(_shards(analysis, density))
    sites = moved or [n for n in ours | found if not are_close(ours.get(n, 0), found.get(n, 0))]
    raise InputError(
        f"{density.model.file}: the log-likelihood of the table is not the sum over its shards, "
        f"because of site {' and '.join(map(repr, sites or found))}. {_REMEDY}"
    )


class _Audit:
    def __init__(self, analysis: Analysis, density: RowDensity) -> None:
        self.analysis, self.density, self.program = analysis, density, density.program
        self.reference, self.outcome = Reference(analysis, density), Outcome()

    def posterior(self, final: Draws) -> None:
        by_height = final.chosen[np.argsort(final.log_target[final.chosen])]
        picked = _spread(by_height, _DRAWS)
        points, sampled = final.points[picked], final.log_target[picked]
        if (rows := self.reference.whole()) is not None:
            model, against = self.reference.model_for(rows), WHOLE
            if self._agrees(sampled, self._joint(model, rows, points), against):
                return
            others = [terms.unsharded(model, self.program, model.binding.data(rows))(points)]
        else:
            parts = terms.sharded(self.density, self.reference.blocks(), points, own_prior=True)
            likelihood, against = terms.total(part.likelihood for part in parts), _REDEALT
            # Each block must give the same prior.
            others = [part._replace(likelihood=likelihood) for part in parts]
            if self._agrees(sampled, [sum(one.densities.values()) for one in others], against):
                return
        self._blame(_shards(self.analysis, self.density), points, others, against)

    def fits(self) -> None:
        """One dataset of every size."""
        described, facts = self.analysis.description.fits, self.analysis.description.facts
        assert described is not None
        sizes = facts["unit_rows"]
        chosen: dict[int, tuple[Any, ...]] = {}
        for shard in range(self.analysis.shards):
            fits = storage.load(self.analysis.fits_file(shard))[0]
            for at in np.flatnonzero(fits["fitted"]):
                last = fits["last_points"][at], fits["last_log_density"][at]
                chosen.setdefault(sizes[fits["datasets"][at]], (fits["datasets"][at], shard, *last))
        tables = self.reference.datasets([one[0] for one in chosen.values()])
        for size, (dataset, shard, points, sampled) in sorted(chosen.items()):
            rows = tables[dataset]
            if self.density.style == "anchored" and not self._shows_every_level(rows):
                continue
            model = self.reference.model_for(rows)
            if not self._agrees(sampled, self._joint(model, rows, points), _ALONE):
                dealt = storage.load(self.analysis.shard_file(shard))[0]["rows"]
                meta = {"most_rows": max(sizes), "unpadded": size in described.unpadded}
                ours = self.density.load({"rows": dealt[dealt[:, -1] == dataset, :-1]}, meta)
                other = terms.unsharded(model, self.program, model.binding.data(rows))(points)
                where = f"the rows of dataset {described.datasets[dataset]}"
                self._blame(iter([ours]), points, [other], where)
                return

    def _joint(self, model: BoundModel, rows: np.ndarray, points: np.ndarray) -> np.ndarray:
        return terms.on_rows(model, self.program.log_joint, model.binding.data(rows), once=True)(
            points
        )

    def _shows_every_level(self, rows: np.ndarray) -> bool:
        """If not, the function alone has other parameters, or fails."""
        with suppress(Exception):
            return self.density.model.trace(rows).structure.layout.free == self.program.layout.free
        return False

    def _agrees(self, sampled: np.ndarray, other: Any, against: str) -> bool:
        earlier = self.outcome.summary.get("audit", {}).get("largest_difference", 0.0)
        largest = max(gap(sampled, other), earlier)
        self.outcome.summary["audit"] = {"against": against, "largest_difference": largest}
        return bool(np.all(np.abs(sampled - other) <= tolerance(sampled)))

    def _blame(
        self, shards: Iterator[Any], points: np.ndarray, others: list[terms.Terms], against: str
    ) -> None:
        parts = terms.sharded(self.density, shards, points, own_prior=self.analysis.has_fits)
        values, ours = parts[0].values, parts[0].prior | terms.total(p.likelihood for p in parts)
        # Another support puts the same point at another value, and so changes the sites after it.
        moved: set[str] = set()
        changed: set[str] = set()
        for other in others:
            moved.update(terms.differing(values, other.values, lambda n: 1e-9 * np.abs(values[n])))
            changed.update(
                terms.differing(
                    ours, other.densities, lambda n: tolerance(ours.get(n, 0.0)) / len(ours)
                )
            )
        sites = sorted(moved or changed)
        largest = self.outcome.summary["audit"]["largest_difference"]
        cause = (
            f"because of site {' and '.join(map(repr, sites))}. {_REMEDY}"
            if sites
            else "and the shards now give other values too. Something that the model reads is "
            "random, or changed during the run. Fix it, and run again in a new `output`."
        )
        self.outcome.reasons.append(
            f"The density that was sampled is not the model's. On {against} its logarithm "
            f"differs by up to {largest:.3g}, {cause}"
        )


def _shards(analysis: Analysis, density: RowDensity) -> Iterator[Any]:
    return (density.load(*storage.load(analysis.shard_file(k))) for k in range(analysis.shards))


def are_close(one: Any, other: Any) -> bool:
    """Or the same infinity, or both NaN: the user chooses the points of `loglike`."""
    return bool(np.allclose(one, other, rtol=1e-10, atol=1e-6, equal_nan=True))


def _spread(ordered: np.ndarray, count: int) -> np.ndarray:
    return ordered[np.linspace(0, len(ordered) - 1, count).astype(int)]


def tolerance(log_density: Any) -> Any:
    """Well above rounding, and far below what would move a posterior or an evidence."""
    return 1e-3 + 1e-10 * np.abs(log_density)


def gap(one: Any, other: Any) -> float:
    return float(np.max(np.nan_to_num(np.abs(one - other), nan=np.inf, posinf=np.inf)))
