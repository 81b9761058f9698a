"""A population model over independent fits, as the engine sees it."""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from shardwise.core.draws import Draws
from shardwise.io.config import Config
from shardwise.models.analysis import Functions
from shardwise.models.base import Likelihood
from shardwise.models.description import Description
from shardwise.models.loading import load_function
from shardwise.models.outcome import Outcome, log_prior_group
from shardwise.models.table.model import TableModel
from shardwise.numerics import weights
from shardwise.numerics.gaussian import Gaussian
from shardwise.types import Arrays, Json

_MAX_ERROR = 0.1
_MAX_VARIANCE = 1.0


class PopulationModel(TableModel):
    """Its data are split as any table's. Its likelihood reads the fits, not the rows."""

    @classmethod
    def describe(cls, config: Config, functions: Functions, stores: Sequence[Path]) -> Description:
        from shardwise.models.table.population.reweighting import describe

        return describe(config, functions, super().describe(config, functions, stores))

    def make_likelihood(self, *, exact: bool = False) -> Likelihood:
        from shardwise.models.table.population.reweighting import PopulationLikelihood

        return PopulationLikelihood(self._population, self.analysis.description)

    def is_as_checked(self, *, thoroughly: bool = False) -> bool:
        from shardwise.models.table.structure import discover
        from shardwise.program.fingerprint import Fingerprint

        found = Fingerprint([discover(self._population, lambda _: {}, {}).named])
        is_same = found.matches(self.facts["fingerprints"]["population"])
        return is_same and super().is_as_checked(thoroughly=thoroughly)

    @cached_property
    def _population(self) -> Callable[..., Any]:
        return load_function(self.analysis.config, "population", self.analysis.functions)

    def question(self, draws: Draws) -> Arrays:
        return {}

    def review(self, draws: Draws, columns: Arrays, answers: list[tuple[Arrays, Json]]) -> Outcome:
        from shardwise.models import log_prior
        from shardwise.models.table.program import Layout, Program

        live, values = draws.weights > 0, draws.values
        if not live.any():
            return Outcome()
        points, log_weights = draws.points[live], draws.log_weights[live]
        spread = np.sqrt(np.diag(Gaussian.fit(points, draws.weights[live]).covariance))
        changes: Any = values["folds"][live].T - values["log_likelihood"][live]
        means = [weights.normalise(log_weights + change) @ points for change in changes]
        error = float(np.max(np.std(means, axis=0, ddof=1) / np.sqrt(len(means)) / spread))
        variance = float(draws.weights[live] @ values["variance"][live])
        shortfall = max((error / _MAX_ERROR) ** 2, variance / _MAX_VARIANCE)
        reason = (
            f"The fits hold too few draws for this population: their Monte Carlo error moves it "
            f"by {error:.2f} standard deviations (limit {_MAX_ERROR}), and the log-likelihood's "
            f"variance is {variance:.2f} (limit {_MAX_VARIANCE:g}). Raise `sampling.draws` about "
            f"{2 * shortfall:.0f}-fold, or bring the per-dataset prior closer to the population."
        )
        program = Program(self._population, Layout(**self.analysis.description.facts["population"]))
        terms = log_prior.of_sites(
            lambda x: program.trace(x, {}), program.layout.prior, draws.posterior
        )
        groups = {"log_prior": log_prior_group(terms, draws.chains)}
        return Outcome(groups, reasons=[] if shortfall <= 1 else [reason])
