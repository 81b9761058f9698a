"""A NumPyro function that is traced on its whole table, as the engine sees it."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from shardwise import runtime
from shardwise.core.draws import Draws
from shardwise.errors import InputError, ShardwiseError
from shardwise.models.base import Inspector, Likelihood
from shardwise.models.loading import load_function
from shardwise.models.outcome import Outcome
from shardwise.models.table.model import TableModel
from shardwise.types import Arrays, Json

if TYPE_CHECKING:
    from shardwise.models.table.whole.likelihood import WholeLikelihood

_AUDITED = 8


class WholeModel(TableModel):
    def split(self) -> None:
        from shardwise.io.tables import deal

        with runtime.double_precision():
            model = self._own.model
            rows = deal.all_rows(self._table(), model.binding, self.facts["rows"])
            self.analysis.require_unchanged("samples")
            if not self._traces_as_checked(rows):
                raise ShardwiseError(self.changed)
            self._own.split(rows)

    def make_likelihood(self, *, exact: bool = False) -> Likelihood:
        return self._own

    def audit(self, draws: Draws | None) -> Outcome:
        """A model with local sites is audited in its review, which has their draws."""
        from shardwise.models.table.whole.review import Review

        if self._own.layout.local or draws is None or not len(draws.chosen):
            return Outcome()
        order = draws.chosen[np.argsort(draws.log_target[draws.chosen])]
        picked = order[np.linspace(0, len(order) - 1, _AUDITED).astype(int)]
        return Review(self._own).audited(draws.points[picked], draws.log_target[picked])

    def audit_log_likelihood(self, parameters: Arrays, summed: np.ndarray) -> None:
        from shardwise.models.table.checks import audit, terms
        from shardwise.models.table.program import Program

        own, first = self._own, {name: one[:_AUDITED] for name, one in parameters.items()}
        each = Program(own.model.function, own.layout).site_log_likelihoods
        found = terms.on_rows(own.model, each, own.model.binding.data(own.rows), once=True)(first)
        if not audit.are_close(summed[:_AUDITED], sum(found.values())):
            raise InputError(
                f"{own.model.file}: the log-likelihood of the table is not the sum over its "
                "shards. If the model's code draws random numbers, give it a seed."
            )

    def is_as_checked(self, *, thoroughly: bool = False) -> bool:
        return self._traces_as_checked(self._own.rows if self._own.model.concrete else None)

    def question(self, draws: Draws) -> Arrays:
        from shardwise.models.table.effects.results import Effects

        if not self._own.layout.local:
            return {}
        effects = Effects(self.analysis, self._own.layout, draws)
        return effects.question(is_gaussian=self._own.division.is_gaussian)

    def inspector(self) -> Inspector:
        from shardwise.models.table.effects.residents import Residents

        own = self._own
        return Residents(self.analysis, own.density, own.layout, own.facts["axes"])

    def review(self, draws: Draws, columns: Arrays, answers: list[tuple[Arrays, Json]]) -> Outcome:
        from shardwise.models.table.whole.review import Review

        if not len(draws.chosen):
            return Outcome()
        arrays = [one for one, _ in answers]
        answers.clear()
        return Review(self._own).outcome(draws, arrays)

    @cached_property
    def _own(self) -> "WholeLikelihood":
        from shardwise.models.table.whole.likelihood import WholeLikelihood

        function = load_function(self.analysis.config, "model", self.analysis.functions)
        return WholeLikelihood(self.analysis, function)

    def _traces_as_checked(self, rows: np.ndarray | None) -> bool:
        from shardwise.program.fingerprint import Fingerprint

        model = self._own.model
        is_given = model.concrete and rows is not None
        traced = model.trace(rows) if is_given else model.trace_at_size(self.facts["rows"])  # type: ignore[arg-type]
        return Fingerprint([traced.named]).matches(self.facts["fingerprints"]["table"])
