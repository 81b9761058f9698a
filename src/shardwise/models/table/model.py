"""A NumPyro function over a table, as the engine sees it."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwise import runtime
from shardwise.core.draws import Draws
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.io.tables.spill import spill
from shardwise.models.analysis import Functions
from shardwise.models.base import Inspector, Likelihood, Model
from shardwise.models.description import Description
from shardwise.models.loading import load_function
from shardwise.models.names import stored_name
from shardwise.models.outcome import Outcome, effects_group, log_prior_group
from shardwise.models.table.facts import Facts
from shardwise.numerics.balance import balance
from shardwise.types import Arrays, Json

if TYPE_CHECKING:
    from shardwise.io.tables.table import Table
    from shardwise.models.table.rows import RowDensity

# Imports inside methods keep JAX and pandas out of the jobs that do not need them.


class TableModel(Model):
    @classmethod
    def describe(cls, config: Config, functions: Functions, stores: Sequence[Path]) -> Description:
        from shardwise.models.table.describe import describe

        return describe(config, functions)

    def split(self) -> None:
        analysis = self.analysis
        with spill(self._numbered(), analysis.shards, analysis.folder("shards")) as shards:
            most = max(shard["rows"].shape[0] for shard in shards)
            for index, shard in enumerate(shards):
                meta = {"most_rows": most} | runtime.usage()
                storage.save(analysis.shard_file(index), shard, meta)

    def make_likelihood(self, *, exact: bool = False) -> Likelihood:
        return self.rows

    def audit(self, draws: Draws | None) -> Outcome:
        from shardwise.models.table.checks.audit import audit

        with runtime.double_precision():
            return audit(self.analysis, self.rows, None if self.analysis.has_fits else draws)

    def audit_log_likelihood(self, parameters: Arrays, summed: np.ndarray) -> None:
        from shardwise.models.table.checks.audit import require_log_likelihood

        require_log_likelihood(self.analysis, self.rows, parameters, summed)

    def is_as_checked(self, *, thoroughly: bool = False) -> bool:
        from shardwise.program.fingerprint import Fingerprint

        model, facts = self.rows.model, self.facts
        traces: dict[str, Iterable[Any]] = {"template": [model.trace(self.rows.template)]}
        files = self.analysis.description.files_of("shards")
        if thoroughly and model.concrete and all(map(self.analysis.is_unchanged, files)):
            pieces, anchors = (
                (rows for _, rows in self._pieces()),
                np.array(facts["anchors"], float),
            )
            traces["table"] = model.traces_in_blocks(pieces, facts["rows_at_once"], anchors)
        return all(
            Fingerprint(one.named for one in own).matches(facts["fingerprints"][name])
            for name, own in traces.items()
        )

    def question(self, draws: Draws) -> Arrays:
        from shardwise.models.table.predictions.pointwise import question

        return question(self.analysis, draws)

    def inspector(self) -> Inspector:
        from shardwise.models.table.predictions.pointwise import ShardInspector

        return ShardInspector(self.analysis, self.rows)

    def review(self, draws: Draws, columns: Arrays, answers: list[tuple[Arrays, Json]]) -> Outcome:
        from shardwise.models import log_prior
        from shardwise.models.table.predictions import pointwise, predictive_check

        if not len(draws.chosen):
            return Outcome()
        outcome, density = pointwise.review(self.analysis, draws, answers), self.rows
        is_whole = "log_likelihood" in outcome.groups
        source = predictive_check.of_shards(self.analysis, density, is_whole=is_whole)
        predictive_check.add_replicates(outcome, self.analysis, source, draws)
        terms = log_prior.of_sites(
            lambda x: density.program.trace(x, density.template_arguments),
            density.program.layout.prior,
            draws.posterior,
        )
        outcome.groups["log_prior"] = log_prior_group(terms, draws.chains)
        return outcome

    def conclude(self, outcome: Outcome) -> None:
        """Every site of effects has its moments, whether or not it stayed on the shards."""
        described, posterior = self.analysis.description, outcome.groups["posterior"]
        recipe, layout = described.summary.get("prediction", {}), self.facts["layout"]
        pooled = [name for name, one in recipe.get("effects", {}).items() if one["is_pooled"]]
        sites = [*layout["local"], *layout["derived_local"], *pooled]
        drawn = {n: posterior[stored_name(n)].values for n in sites if stored_name(n) in posterior}
        mean, sd = ({n: how(x, axis=(0, 1)) for n, x in drawn.items()} for how in (np.mean, np.std))
        if drawn:
            own = effects_group(mean, sd)
            outcome.groups["effects"] = own.assign(outcome.groups.get("effects", {}))

    @classmethod
    def other_data(cls, one: Json, other: Json) -> str:
        if not (one["observed"] and other.get("observed")):
            return (
                "a model has only factors, so it is not known whether both describe the same data"
            )
        return "they observe different values, or numbers of rows" if one != other else ""

    @property
    def facts(self) -> Facts:
        facts: Facts = self.analysis.description.facts
        return facts

    @cached_property
    def rows(self) -> "RowDensity":
        from shardwise.models.table.rows import RowDensity

        function = load_function(self.analysis.config, "model", self.analysis.functions)
        # A solver cannot reach its tolerance in single precision.
        tries_single = self.analysis.description.is_costly and not self.facts["has_solver"]
        return RowDensity.from_facts(function, self.facts, tries_single=tries_single)

    def _numbered(self) -> Iterator[tuple[Arrays, np.ndarray]]:
        start = 0
        for rows, shards in self._dealt():
            yield {"rows": rows, "numbers": start + np.arange(len(rows))[:, None]}, shards
            start += len(rows)

    def _pieces(self) -> Iterator[tuple[int, np.ndarray]]:
        from shardwise.io.tables import deal
        from shardwise.io.tables.binding import Binding

        return deal.pieces(self._table(), Binding(**self.facts["binding"]))

    def _table(self) -> "Table":
        from shardwise.io.tables.table import Table

        return Table(self.analysis.description.files_of("shards"), self.facts["expected"])

    def _dealt(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pieces of the table, with each row's shard."""
        from shardwise.io.tables import deal

        analysis, config, pieces = self.analysis, self.analysis.config, self._pieces()
        rng, sizes = analysis.rng("shard"), np.array(self.facts["unit_rows"])
        column = self.facts["binding"]["dealt_by"]
        if analysis.has_fits:
            assigned = balance(rng, sizes, analysis.shards)
            for file, rows in pieces:
                # A last column says which dataset each row belongs to.
                dataset = np.full(len(rows), file) if column is None else rows[:, column]
                yield np.column_stack([rows, dataset]), assigned[dataset.astype(int)]
            return
        if config.group_by and column is not None:
            dealer = deal.by_group(rng, analysis.shards, column, sizes)
        else:
            dealer = deal.evenly(rng, analysis.shards, column, max(len(sizes), 1))
        for _, rows in pieces:
            yield rows, dealer(rows)
