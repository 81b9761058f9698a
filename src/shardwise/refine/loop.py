"""The rounds of refinement. Every refiner and every pool runs this one loop."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from shardwise.pools.base import Evaluated, Pool
from shardwise.refine import regions
from shardwise.refine.regions import Region
from shardwise.refine.state import History, Merged, Query, Refiner, Round
from shardwise.refine.verdict import Verdict


class Journal(Protocol):
    """Keeps each step's result, so that a run which starts again repeats none."""

    def keep[T](self, number: int, kind: type[T], compute: Callable[[], T]) -> T: ...

    def note(self, history: History, verdict: Verdict) -> None: ...


def refine(
    rng: Callable[[int], np.random.Generator],
    merged: Merged,
    refiner: Refiner,
    pool: Pool,
    journal: Journal,
    max_rounds: int,
) -> tuple[History, Verdict]:
    history: list[Round] = []

    def ask() -> Query:
        """Fit a proposal to the rounds so far and draw from it, or run the chains further."""
        return refiner.ask(rng(len(history)), history, pool)

    def evaluate() -> Evaluated:
        """Sum the shards' statistics at those points."""
        return pool.evaluate(query.points, query.log_proposal, query.gradients)

    while True:
        query = journal.keep(len(history), Query, ask)
        found = journal.keep(len(history), Evaluated, evaluate)
        one = Round(query, found, history[-1].regions if history else merged.regions)
        history.append(Round(query, found, _followed(one)))
        verdict = refiner.judge(history)
        journal.note(history, verdict)
        if not verdict.objections or verdict.is_final or len(history) == max_rounds:
            return history, verdict


def _followed(one: Round) -> list[Region]:
    """Each region moves on by its own draws."""
    names, moved = list(one.query.shares), []
    for index, region in enumerate(one.regions):
        own = np.flatnonzero(one.query.component == names.index(f"region {index}"))
        draws = one.query.points[own], one.found.log_target[own], one.gradients[own]
        moved.append(regions.advance(region, *draws))
    return regions.merge(moved)
