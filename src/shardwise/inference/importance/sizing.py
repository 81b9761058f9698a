"""How much work a round is given. It follows counts, never a clock, so that runs repeat."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardwise.inference import tuning
from shardwise.inference.regions import Region
from shardwise.inference.state import History, counted
from shardwise.inference.verdict import Verdict
from shardwise.numerics import weights


@dataclass(frozen=True)
class Budget:
    dimension: int
    values: float
    """In all the data."""
    has_gradients: bool
    target_ess: int
    max_rounds: int
    draws_per_round: int | None
    searches_prior: bool = False
    is_costly: bool = False
    chains: int = tuning.FLOW_CHAINS
    """How many would run in step."""

    @property
    def cost_of_chains(self) -> float:
        """In evaluations, with the warm-up. Trajectories grow as the dimension's fourth root."""
        return 2 * tuning.FIRST_STEPS * self.target_ess * (1 + 4 * self.dimension**0.25)

    @property
    def prior_draws(self) -> int:
        """Of the first round, besides its own."""
        if self.draws_per_round or not self.searches_prior:
            return 0
        return int(np.clip(tuning.FIT_COST / self.values, *tuning.PRIOR_DRAWS))

    def size(self, history: History, so_far: Verdict | None, regions: Sequence[Region]) -> int:
        if self.draws_per_round:
            return self.draws_per_round
        if so_far is None or _are_climbing(regions):
            return self.first_size(regions) + self.prior_draws * (not history)
        # While the proposal improves, each draw is worth more later than now.
        spent = sum(one.size for one in history)
        most = max(self._ample(tuning.FIT_COST), tuning.GROWTH * spent)
        wanted = self.wanted(history, so_far)
        limit = max(tuning.MOST_DRAWS, 3 * self.target_ess)
        limit = min(limit, tuning.MOST_NUMBERS // self.dimension)
        is_last_chance = len(history) + 2 >= self.max_rounds and wanted < limit
        return int(min(wanted if is_last_chance or wanted < 1.3 * most else most, limit))

    def first_size(self, regions: Sequence[Region]) -> int:
        return self._ample(tuning.FLOW_COST if _are_climbing(regions) else 0)

    def gradients(self, history: History, size: int, regions: Sequence[Region]) -> int:
        if history:
            wanted = history[-1].ess < tuning.GRADIENTS_BELOW * self._aimed(history)
        else:
            wanted = self.dimension >= tuning.GRADIENTS_FROM_AXES
        if not (self.has_gradients and (wanted or _are_climbing(regions))):
            return 0
        fewest, most = np.multiply(tuning.GRADIENTS_PER_AXIS, self.dimension)
        return int(
            min(size, np.clip(tuning.FLOW_COST / self.values, fewest, max(most, tuning.GRADIENTS)))
        )

    def affords_flow(self, history: History, so_far: Verdict) -> bool:
        """Whether training one costs less than the draws so far and those still wanted."""
        draws = self.wanted(history, so_far) + sum(one.size for one in history)
        return len(history) > 1 and draws * (self.values + tuning.POINT_COST) > tuning.FLOW_COST

    def exploration(self, size: int) -> tuple[int, int]:
        """Particles on the surrogate, and their stops: about as many steps as candidates."""
        stops = self.candidates(size) / tuning.EXPLORING_STEPS
        particles = int(np.clip(stops / 4, *tuning.PARTICLES))
        return particles, int(np.clip(stops / particles - 1, *tuning.STOPS))

    def candidates(self, size: int) -> int:
        """For rejection sampling: together about as costly as the likelihoods of the kept ones."""
        per_draw = max(self.values / tuning.CANDIDATE_COST, tuning.FEWEST_CANDIDATES)
        return int(max(min(per_draw * size, tuning.MOST_CANDIDATES), 3 * size))

    def _ample(self, cost: float) -> int:
        """The draws of a round that is to teach, if it may cost so much."""
        most = min(tuning.LEARNING_DRAWS_PER_AXIS * self.dimension, tuning.MOST_LEARNING_DRAWS)
        fewest = max(tuning.FEWEST_DRAWS, tuning.DRAWS_PER_AXIS * self.dimension)
        if self.has_gradients:  # which teach what costly draws would have to
            lean = tuning.LEAN_DRAWS_PER_AXIS * self.dimension + tuning.LEAN_DRAWS
            fewest = min(fewest, max(lean, int(tuning.FLOW_COST / self.values)))
        return int(max(fewest, min(most, cost / self.values)))

    def _aimed(self, history: History) -> int:
        """The last round's draws, without those that only searched."""
        return history[-1].size - self.prior_draws * (len(history) == 1)

    def wanted(self, history: History, so_far: Verdict) -> float:
        """The draws that would finish the run, at the last round's efficiency."""
        last = history[-1]
        ess = min(last.ess, weights.least_effective_size(last.log_weights, last.found.parameters))
        cost, drawn = self._aimed(history) / max(ess, 1), sum(one.size for one in counted(history))
        reached = min(so_far.ess, so_far.least_ess)
        if last.missed and so_far.objections:  # so the rounds start again
            return tuning.MARGIN * self.target_ess * cost
        if reached >= self.target_ess:  # but with doubts, which take more than a few draws to lift
            return max(drawn / 2, tuning.FEWEST_EFFECTIVE * cost)
        # Solve (drawn + n)² = target × (drawn² / reached + n × cost) for n, or else start again.
        target = tuning.MARGIN * self.target_ess
        middle = target * cost / 2
        surplus = middle**2 + target * drawn * (drawn / max(reached, 1) - cost)
        going_on = middle - drawn + np.sqrt(max(surplus, 0))
        return float(max(min(going_on, target * cost), tuning.FEWEST_EFFECTIVE * cost))


def _are_climbing(regions: Sequence[Region]) -> bool:
    return not all(region.settled for region in regions)
