"""A population model over independent fits, as the engine sees it."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwise.core import weights
from shardwise.core.gaussian import Gaussian
from shardwise.models.base import Density
from shardwise.models.loading import load_function
from shardwise.models.table import TableProblem
from shardwise.plan import Functions
from shardwise.settings import Config
from shardwise.storage import Arrays, Json

if TYPE_CHECKING:
    from shardwise.results.outcome import Outcome
    from shardwise.stages.final import Final

FOLDS = 4
"""Each fit's draws are cut into this many runs, whose disagreement measures Monte Carlo error."""
_MAX_ERROR = 0.1
_MAX_VARIANCE = 1.0


class PopulationProblem(TableProblem):
    """Its data are split as any table's. Its likelihood reads the fits, not the rows."""

    @classmethod
    def survey(cls, config: Config, functions: Functions, stores: Sequence[Path]) -> Json:
        from shardwise.models.reweighting import survey

        return survey(config, functions, super().survey(config, functions, stores))

    def density(self, *, exact: bool = False) -> Density:
        from shardwise.models.reweighting import PopulationDensity

        function = load_function(self.plan.config, "population", self.plan.functions)
        return PopulationDensity.from_survey(function, self.plan.survey)

    def log_likelihood(self, summed: Arrays) -> Arrays:
        return summed

    def review(self, final: "Final", draws: Arrays) -> "Outcome":
        from shardwise.results.outcome import Outcome

        live, values = final.weights > 0, final.values
        if not live.any():
            return Outcome()
        points, log_weights = final.points[live], final.log_weights[live]
        spread = np.sqrt(np.diag(Gaussian.fit(points, final.weights[live]).covariance))
        changes: Any = values["folds"][live].T - values["log_likelihood"][live]
        means = [weights.normalise(log_weights + change) @ points for change in changes]
        error = float(np.max(np.std(means, axis=0, ddof=1) / np.sqrt(FOLDS) / spread))
        variance = float(final.weights[live] @ values["variance"][live])
        shortfall = max((error / _MAX_ERROR) ** 2, variance / _MAX_VARIANCE)
        reason = (
            f"The fits hold too few draws for this population: their Monte Carlo error moves it "
            f"by {error:.2f} standard deviations (limit {_MAX_ERROR}), and the log-likelihood's "
            f"variance is {variance:.2f} (limit {_MAX_VARIANCE:g}). Raise `sampling.draws` about "
            f"{2 * shortfall:.0f}-fold, or bring the per-dataset prior closer to the population."
        )
        return Outcome(reasons=[] if shortfall <= 1 else [reason])
