"""The GW population model as the engine sees it."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from shardwise.gw.priors import Priors
from shardwise.gw.totals import excess, failed_cuts, totals
from shardwise.models.base import Problem
from shardwise.plan import Functions
from shardwise.settings import Config, GravitationalWaves
from shardwise.storage import Arrays, Json

if TYPE_CHECKING:
    from shardwise.gw.density import GWDensity
    from shardwise.results.outcome import Outcome
    from shardwise.stages.final import Final

# Imports inside methods keep JAX and the file readers out of the jobs that do not need them.


class GWProblem(Problem):
    @classmethod
    def survey(cls, config: Config, functions: Functions, stores: Sequence[Path]) -> Json:
        from shardwise.gw.survey import survey

        return survey(config, stores)

    @property
    def settings(self) -> GravitationalWaves:
        assert self.plan.config.gw is not None
        return self.plan.config.gw

    def split(self) -> None:
        from shardwise import runtime
        from shardwise.gw.sharding import split

        with runtime.double_precision():
            split(self.plan, self.density().population)

    def density(self, *, exact: bool = False) -> "GWDensity":
        from shardwise.gw import components
        from shardwise.gw.density import GWDensity
        from shardwise.gw.population import Population

        survey = self.plan.survey
        redshifts, volume = np.array(survey["volume"])
        parts = components.chosen(self.settings)
        population = Population(parts, Priors.from_json(survey), (redshifts, volume))
        return GWDensity(self.settings, population, survey["log_kept_fraction"], exact)

    def log_likelihood(self, summed: Arrays) -> Arrays:
        return totals(summed, np)

    def allowed(self, values: Arrays) -> np.ndarray:
        return ~np.any(list(failed_cuts(self.settings, values).values()), axis=0)

    def excess(self, values: Arrays) -> np.ndarray:
        return excess(self.settings, values)

    def normal_prior(self) -> Callable[[np.ndarray], np.ndarray]:
        return np.errstate(all="ignore")(Priors.from_json(self.plan.survey).log_density)

    def inspect(self, shard: int, final: "Final") -> tuple[Arrays, Json]:
        from shardwise.gw.products.inspection import inspect

        return inspect(self.plan, self.density(), shard, final)

    def review(self, final: "Final", draws: Arrays) -> "Outcome":
        from shardwise.gw.products.review import review

        return review(self.plan, self.density(), final, draws)
