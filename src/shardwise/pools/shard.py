"""One shard's subposterior, as the samplers that take many points at once need it."""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from shardwise.inference.hmc.steps import Target
from shardwise.pools.evaluation import Evaluation, slopes_of
from shardwise.types import Arrays


@dataclass(frozen=True)
class Subposterior:
    evaluation: Evaluation
    data: Any
    prior_power: float
    is_dear: bool = False

    @property
    def target(self) -> Target:
        is_quick = self.evaluation.density.is_sum and self.is_dear
        quick = partial(self.gradients, quick=True) if is_quick else None
        return Target(self.values, self.gradients, quick)

    @np.errstate(all="ignore")
    def values(self, points: np.ndarray) -> Arrays:
        shared, [statistics] = self.evaluation.statistics(points, [self.data])
        log_likelihood = self.evaluation.density.shard_log_likelihood(statistics)
        log_density = self.prior_power * shared["log_prior"] + log_likelihood
        return {"log_density": log_density, "log_likelihood": log_likelihood}

    def gradients(
        self, points: np.ndarray, with_prior: bool = True, quick: bool = False
    ) -> np.ndarray:
        slopes = {"log_likelihood": np.ones(len(points))}
        if not self.evaluation.density.is_sum:
            slopes = self._slopes(self.evaluation.statistics(points, [self.data])[1][0])
        power = self.prior_power * with_prior
        return self.evaluation.gradients(points, slopes, [self.data], power, quick)[0]

    @cached_property
    def _slopes(self) -> Any:
        return slopes_of(self.evaluation.density.shard_log_likelihood)
