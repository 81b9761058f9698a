"""`method: auto`: importance sampling while it is efficient, and chains from where it stalls."""

from dataclasses import dataclass, replace

import numpy as np

from shardwise.core.draws import Draws
from shardwise.core.pool import Pool
from shardwise.inference import tuning
from shardwise.inference.chains import ChainRefiner
from shardwise.inference.importance.refiner import Importance
from shardwise.inference.refiner import Refiner
from shardwise.inference.state import History, Query
from shardwise.inference.verdict import Criteria, Verdict


@dataclass(frozen=True)
class Choice(Refiner):
    importance: Importance
    chains: ChainRefiner
    criteria: Criteria

    def ask(self, rng: np.random.Generator, history: History, pool: Pool) -> Query:
        if history and history[-1].query.chains:
            return self.chains.ask(rng, history, pool)
        if reason := self._stall(history):
            return replace(self.chains.ask(rng, history, pool), note=reason)
        return self.importance.ask(rng, history, pool)

    def judge(self, history: History) -> Verdict:
        return self._of(history).judge(history)

    def draws(self, rng: np.random.Generator, history: History) -> Draws:
        return self._of(history).draws(rng, history)

    def _of(self, history: History) -> Refiner:
        return self.chains if history[-1].query.chains else self.importance

    def _stall(self, history: History) -> str:
        """Why chains should take over now, if they should."""
        if len(history) < 2 or not all(region.settled for region in history[-1].regions):
            return ""
        budget, so_far = self.importance.budget, self.importance.judge(history)
        spent = sum(one.size + one.query.gradients for one in history)
        wanted, last = budget.wanted(history, so_far), history[-1]
        is_costly = min(spent, wanted) > tuning.PATIENCE * budget.cost_of_chains
        if not is_costly and len(history) < min(tuning.MOST_TRIES, budget.max_rounds / 2 + 2):
            return ""
        return (
            f"Chains took over from importance sampling after round {len(history)}, in which "
            f"{last.ess:,.0f} of {last.size:,} draws were effective and Pareto k was "
            f"{so_far.pareto_k:.2f}. `refinement.method` chooses one or the other."
        )
