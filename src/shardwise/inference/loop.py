"""The rounds of refinement. Every refiner and every pool runs this one loop."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from shardwise.core.pool import Evaluated, Pool
from shardwise.inference import regions, tuning
from shardwise.inference.bounds import Bounds, Evaluate
from shardwise.inference.checks import reach
from shardwise.inference.refiner import Refiner
from shardwise.inference.regions import Region
from shardwise.inference.state import History, Merged, Query, Round
from shardwise.inference.verdict import Verdict
from shardwise.numerics import weights


class Journal(Protocol):
    """Keeps each step's result, so that a run which starts again repeats none."""

    def keep[T](self, number: int, kind: type[T], compute: Callable[[], T], check: str = "") -> T:
        """`check` names a step that belongs to a check of the round, not to the round itself."""

    def note(self, history: History, verdict: Verdict) -> None: ...


@dataclass(frozen=True)
class Asked:
    points: np.ndarray


def refine(
    rng: Callable[[int], np.random.Generator],
    merged: Merged,
    refiner: Refiner,
    pool: Pool,
    journal: Journal,
    max_rounds: int,
) -> tuple[History, Verdict]:
    history: list[Round] = []
    bounds = merged.bounds

    def ask() -> Query:
        """Fit a proposal to the rounds so far and draw from it, or run the chains further."""
        return refiner.ask(rng(len(history)), history, pool)

    def evaluate() -> Evaluated:
        """Sum the shards' statistics at those points."""
        return pool.evaluate(query.points, query.log_proposal, query.gradients)

    while True:
        number = len(history)
        query = journal.keep(number, Query, ask)
        refiner.resume(query, pool)
        found = journal.keep(number, Evaluated, evaluate)
        one = Round(
            query,
            bounds.applied(query.points, found),
            history[-1].regions if history else merged.regions,
        )
        if (peak := _lone_peak(one)) is not None:
            usual = np.median(merged.consensus, axis=0)
            bounds = bounds.before_rounding(for_checks(pool, bounds, journal, number), peak, usual)
        one = Round(query, bounds.applied(query.points, found), one.regions, bounds)
        history.append(replace(one, regions=_followed(one)))
        verdict = refiner.judge(history)
        if not verdict.objections and merged.envelope:
            [own] = rng(number).spawn(1)
            checked = for_checks(pool, bounds, journal, number)
            missed = reach.search(
                own, refiner.draws(own, history), refiner.criteria.target_ess, checked
            )
            history[-1] = replace(history[-1], missed=missed)
            verdict = refiner.judge(history)
        if bounds.limits and verdict.ess >= refiner.criteria.target_ess:
            # No further round could make a posterior trusted that rounding error cuts off.
            is_cut_off = bounds.reached_by(refiner.draws(rng(number), history).posterior)
            verdict = replace(verdict, is_final=verdict.is_final or bool(is_cut_off))
        journal.note(history, verdict)
        if not verdict.objections or verdict.is_final or len(history) == max_rounds:
            return history, verdict


def for_checks(pool: Pool, bounds: Bounds, journal: Journal, number: int) -> Evaluate:
    """Each request is kept, so that a check with several can go on in another job."""

    def evaluate(name: str, points: np.ndarray, gradients: int = 0) -> Evaluated:
        asked = journal.keep(number, Asked, lambda: Asked(points), name).points
        found = journal.keep(number, Evaluated, lambda: pool.evaluate(asked, None, gradients), name)
        return bounds.applied(asked, found)

    return evaluate


def _lone_peak(one: Round) -> np.ndarray | None:
    """The highest point of chains, or a draw that outweighs the others."""
    if one.query.chains:
        return one.query.points[one.found.log_target.argmax()]
    shares = weights.normalise(one.log_weights)
    return one.query.points[shares.argmax()] if shares.max() > tuning.WEIGHTY else None


def _followed(one: Round) -> list[Region]:
    """Each region moves on by its own draws."""
    names, moved = list(one.query.shares), []
    for index, region in enumerate(one.regions):
        own = np.flatnonzero(one.query.component == names.index(f"region {index}"))
        draws = one.query.points[own], one.found.log_target[own], one.gradients[own]
        moved.append(regions.advance(region, *draws))
    return regions.merge(moved)
