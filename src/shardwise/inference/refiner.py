"""The contract of a way to refine: importance sampling and chains both keep it."""

from abc import ABC, abstractmethod

import numpy as np

from shardwise.core.draws import Draws
from shardwise.core.pool import Pool
from shardwise.inference.state import History, Query
from shardwise.inference.verdict import Criteria, Verdict


class Refiner(ABC):
    """Its steps depend on the rounds so far and on `rng`, and on nothing else."""

    criteria: Criteria

    @abstractmethod
    def ask(self, rng: np.random.Generator, history: History, pool: Pool) -> Query: ...

    def resume(self, query: Query, pool: Pool) -> None:
        """Bring any state that the shards hold to where it was when `query` was asked."""
        return

    @abstractmethod
    def judge(self, history: History) -> Verdict: ...

    @abstractmethod
    def draws(self, rng: np.random.Generator, history: History) -> Draws: ...
