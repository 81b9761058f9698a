"""The parts of `propose` and `reduce` that learn from the likelihood's values, where they can."""

from collections.abc import Callable, Sequence

import numpy as np

from shardwise import cost, storage
from shardwise.core import guided, rounds
from shardwise.core.emulator import Known, fit_emulator
from shardwise.core.gaussian import Gaussian
from shardwise.core.proposal import Proposal, Seed
from shardwise.core.regions import Scout
from shardwise.core.training import training_set
from shardwise.models import problem_of
from shardwise.plan import Plan
from shardwise.stages import records
from shardwise.storage import Arrays

_LANDED_ESS = 30
_EFFICIENCY_ONCE_LANDED = 0.4  # a cautious figure
_POOR_EFFICIENCY = 0.15
_ROUNDS_ALONE = 5


class Emulation:
    """The plan for one round of a model that has a `normal_prior`."""

    def __init__(self, plan: Plan, round_: int) -> None:
        self.plan, self.round, self.problem = plan, round_, problem_of(plan)
        log_prior = self.problem.normal_prior()
        assert log_prior is not None
        self.log_prior = log_prior
        self.before = [storage.load_meta(plan.weights_file(r)) for r in range(round_)]

    @property
    def is_stalled(self) -> bool:
        """Whether the emulator has had its chance alone, so that a flow leads from now on."""
        for round_, one in enumerate(self.before[2:], 2):
            aimed_closely = round_ > 2 or self.before[1]["ess"] > _LANDED_ESS
            if aimed_closely and one["own"]["ess"] < _POOR_EFFICIENCY * one["own"]["draws"]:
                return True
        return any(one["doubts"] for one in self.before[_ROUNDS_ALONE - 1 :])

    def batch_size(self) -> int:
        survey, config = self.plan.survey, self.plan.config
        least, ess, efficiency = survey["round_draws"], 0.0, 0.0
        if self.before:
            last = self.before[-1]
            ess, efficiency = last["ess"], last["own"]["ess"] / last["own"]["draws"]
        if self.is_stalled:  # a flow needs more draws to learn from
            least *= 3
        elif config.start_from:  # and a good first proposal fewer
            least //= 3
        if self._had_landed(1) and not self._had_landed(2) and not self.is_stalled:
            # This is the first round to aim closely, so it will far outdo the last.
            efficiency = max(efficiency, _EFFICIENCY_ONCE_LANDED)
            if not config.start_from:
                least = int(np.clip(cost.draws_worth_a_round(survey), least, 5 * least))
        return rounds.batch_size(survey["dimension"], config.target_ess, efficiency, ess, least)

    def proposal(
        self,
        rng: np.random.Generator,
        consensus: np.ndarray,
        seed: Seed,
        scouts: Sequence[Scout],
        size: int,
        history: Sequence[rounds.Round],
        from_weights: Callable[[], Proposal],
    ) -> Proposal | None:
        """`from_weights` has no scouts. Returns None if too little is known for an emulator."""
        if self.round == 0:
            shape = Gaussian.fit(consensus)
            return guided.covering_proposal(rng, shape, seed, scouts, self.log_prior, size)
        emulator = fit_emulator(self._known_so_far(), rich=self.is_stalled)
        if emulator is None:
            return None
        if self.is_stalled:
            return guided.corrected_proposal(rng, emulator, from_weights(), scouts, size)
        landed = training_set(rng, history) if self._had_landed(1) else None
        return guided.guided_proposal(rng, emulator, seed, scouts, size, landed)

    def local_mode(self, points: np.ndarray, values: Arrays, rows: np.ndarray) -> Gaussian | None:
        """Where a scout's own `rows` of this round lead, by an emulator fitted to those alone."""
        known = Known(self.log_prior, points, values["log_likelihood"], self.problem.excess(values))
        emulator = fit_emulator(known.only(rows))
        if emulator is None:
            return None
        rng = self.plan.rng("scout", self.round, int(rows[0]))
        return guided.climb(rng, emulator, emulator.spread, components=1).parts[0]

    def _had_landed(self, rounds_ago: int) -> bool:
        return self.round >= rounds_ago and self.before[-rounds_ago]["ess"] > _LANDED_ESS

    def _known_so_far(self) -> Known:
        columns = []
        for round_ in range(max(0, self.round - rounds.RECENT), self.round):
            values = records.unpack("values", storage.load(self.plan.weights_file(round_))[0])
            points = storage.load(self.plan.batch_file(round_))[0]["points"]
            columns.append((points, values["log_likelihood"], self.problem.excess(values)))
        return Known(self.log_prior, *map(np.concatenate, zip(*columns, strict=True)))


def emulation_of(plan: Plan, round_: int) -> Emulation | None:
    return Emulation(plan, round_) if problem_of(plan).normal_prior() else None
