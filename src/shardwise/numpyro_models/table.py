"""A NumPyro function over a table, as the engine sees it."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from shardwise import runtime, storage
from shardwise.config import Config
from shardwise.model.base import Inspector, Model
from shardwise.model.density import Density
from shardwise.model.description import Description
from shardwise.model.draws import Draws
from shardwise.model.loading import load_function
from shardwise.model.outcome import Outcome
from shardwise.model.plan import Functions
from shardwise.numerics.balance import balance
from shardwise.storage import Arrays, Json
from shardwise.tables.binding import Binding
from shardwise.tables.spill import spill

if TYPE_CHECKING:
    from shardwise.numpyro_models.rows import RowDensity

# Imports inside methods keep JAX and pandas out of the jobs that do not need them.


class TableModel(Model):
    @classmethod
    def describe(cls, config: Config, functions: Functions, stores: Sequence[Path]) -> Description:
        from shardwise.numpyro_models.describe import describe

        return describe(config, functions)

    def split(self) -> None:
        plan = self.plan
        with spill(self._numbered(), plan.shards, plan.folder("shards")) as shards:
            most = max(shard["rows"].shape[0] for shard in shards)
            for index, shard in enumerate(shards):
                meta = {"most_rows": most} | runtime.usage()
                storage.save(plan.shard_file(index), shard, meta)

    def density(self, *, exact: bool = False) -> Density:
        return self.row_density()

    def audit(self, draws: Draws | None) -> Outcome:
        from shardwise.numpyro_models.audit import audit

        with runtime.double_precision():
            return audit(self.plan, self.row_density(), None if self.plan.has_fits else draws)

    def question(self, draws: Draws) -> Arrays:
        from shardwise.numpyro_models.pointwise import question

        return question(self.plan, draws)

    def inspector(self) -> Inspector:
        from shardwise.numpyro_models.pointwise import ShardInspector

        return ShardInspector(self.plan, self.row_density())

    def review(self, draws: Draws, columns: Arrays, answers: list[tuple[Arrays, Json]]) -> Outcome:
        from shardwise.numpyro_models import pointwise, predictive_check

        outcome = Outcome()
        if len(draws.chosen):
            outcome = predictive_check.check(self.plan, self.row_density(), draws)
        outcome.extend(pointwise.review(self.plan, draws, answers))
        return outcome

    @classmethod
    def other_data(cls, one: Json, other: Json) -> str:
        if not (one["observed"] and other.get("observed")):
            return (
                "a model has only factors, so it is not known whether both describe the same data"
            )
        return "they observe different values, or numbers of rows" * (one != other)

    def row_density(self) -> "RowDensity":
        from shardwise.numpyro_models.rows import RowDensity

        function = load_function(self.plan.config, "model", self.plan.functions)
        return RowDensity.from_facts(function, self.plan.description.facts)

    def _numbered(self) -> Iterator[tuple[Arrays, np.ndarray]]:
        start = 0
        for rows, shards in self._dealt():
            yield {"rows": rows, "numbers": start + np.arange(len(rows))[:, None]}, shards
            start += len(rows)

    def _dealt(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Pieces of the table, with each row's shard."""
        from shardwise.tables import deal
        from shardwise.tables.table import Table

        plan, config, facts = self.plan, self.plan.config, self.plan.description.facts
        binding, files = Binding(**facts["binding"]), plan.description.files_of("shards")
        pieces = deal.pieces(Table(files, facts["expected"]), binding)
        rng, sizes, column = plan.rng("shard"), np.array(facts["unit_rows"]), binding.dealt_by
        if plan.has_fits:
            assigned = balance(rng, sizes, plan.shards)
            for file, rows in pieces:
                # A last column says which dataset each row belongs to.
                dataset = np.full(len(rows), file) if column is None else rows[:, column]
                yield np.column_stack([rows, dataset]), assigned[dataset.astype(int)]
            return
        if config.group_by and column is not None:
            dealer = deal.by_group(rng, plan.shards, column, sizes)
        else:
            dealer = deal.evenly(rng, plan.shards, column, max(len(sizes), 1))
        for _, rows in pieces:
            yield rows, dealer(rows)
