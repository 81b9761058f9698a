"""Refine against the cheapest likelihood whose error, measured on all the data, is negligible.

That may be a corrected subsample, and may integrate group effects by a coarse rule. Where the
error is not negligible, the rounds are run again with more rows or more nodes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from shardwise.core.draws import Draws
from shardwise.core.pool import Pool, Request
from shardwise.inference import loop, subsample, tuning
from shardwise.inference.bounds import Bounds, Evaluate
from shardwise.inference.checks import approximation
from shardwise.inference.checks.approximation import Error
from shardwise.inference.checks.final import Finished
from shardwise.inference.state import Merged
from shardwise.io import storage
from shardwise.models.base import Likelihood, Quadrature, Unresolved
from shardwise.models.outcome import Outcome
from shardwise.numerics.gaussian import Gaussian
from shardwise.pools.part import Part
from shardwise.workflow.plan import Plan
from shardwise.workflow.stages.journal import FileJournal

_FIRST_SIZE, _MOST_SHARE = 4, 1 / 8
"""Of the subsample: in units of a shard's own, and as a share of the data."""
_MARGIN = 2.0

type Rounds = Callable[[Merged, Pool, str, bool], Finished]


@dataclass(frozen=True)
class Refined:
    finished: Finished
    draws: Draws
    exact: Draws
    """Some of them at least, with the log-density of all the data."""
    outcome: Outcome
    pool: Pool
    """Of all the data, with the finest rule that was used."""


@dataclass(frozen=True)
class Attempts:
    plan: Plan
    likelihood: Likelihood
    pool: Pool
    journal: FileJournal
    merged: Merged
    rounds: Rounds

    def run(self) -> Refined:
        rules = self.likelihood.quadrature
        found = self._attempt(self._first_level(rules) if rules else None, _FIRST_SIZE)
        while not isinstance(found, Refined):
            found = self._attempt(*found)
        return found

    def _attempt(self, level: int | None, size: int) -> Refined | tuple[int | None, int]:
        """The result, or else the level of the rule and the size of the subsample to try next."""
        rules = self.likelihood.quadrature
        self.journal.start(self._name(level, size))
        shortcut = self._shortcut(level, size) if size else None
        if size and not shortcut:
            self.journal.start(self._name(level, size := 0))
        merged, pool, share = shortcut or (self.merged, self._at(level), 1.0)
        finished = self.rounds(merged, pool, self.journal.attempt, bool(shortcut))
        draws, finer = finished.draws, self._at(None if level is None else level + 1)
        if shortcut and finished.found.objections:
            return level, 0
        if not (shortcut or rules) or not len(draws.chosen):
            return Refined(finished, draws, draws, Outcome(), finer)

        number = len(finished.history) - 1
        at = draws.chosen[approximation.places(draws.posterior, draws.log_target[draws.chosen])]
        exact = self._evaluate(finer, number)("exact", draws.points[at]).log_target
        error = of_rule = approximation.error_of(draws.log_target[at], exact)
        if shortcut and self._excess(error) > 1:
            own = self._evaluate(self._at(level), number)
            coarse = own("coarse", draws.points[at]).log_target if rules else exact
            if self._excess(of_rule := approximation.error_of(coarse, exact)) < 1 / _MARGIN:
                # The error falls as the root of the rows.
                return level, size * int(min(2 * _MARGIN * self._excess(error) ** 2, 2**20))
        reasons = []
        if rules and level is not None:
            peaks, needed = self._peaks(rules, draws, number), level
            if self._excess(error) > 1:
                needed = self._fine_enough(rules, draws.points[at], level + 1, number)
            needed = max(needed, peaks.level - 1)
            if level < needed < len(rules.nodes) - 1 and not peaks.reason:
                return needed, size
            if needed > level or peaks.reason:
                reasons = [peaks.reason or rules.too_coarse(of_rule.spread)]
        outcome = self._outcome(finished, error, share, level, len(at))
        outcome.reasons += reasons
        checked = Draws(draws.points[at], 0 * exact, exact, {}, np.arange(len(at)))
        draws = replace(draws, error=abs(error.offset) + 3 * error.largest)
        return Refined(finished, draws, checked, outcome, finer)

    def _first_level(self, rules: Quadrature) -> int:
        """By the shards' draws, so that the rounds seldom have to be run again."""
        points = self.merged.consensus[approximation.places(self.merged.consensus)]
        self.journal.start("")
        found = self._fine_enough(rules, points, rules.first, -1, self._part(_FIRST_SIZE))
        # The shards' draws may lie where the posterior's do not.
        return found if found < len(rules.nodes) - 1 else min(rules.first + 2, found - 1)

    def _fine_enough(
        self,
        rules: Quadrature,
        points: np.ndarray,
        first: int,
        number: int,
        part: Part | None = None,
    ) -> int:
        """The first level that the next agrees with by a margin, or else the last of all."""

        @cache
        def heights(level: int) -> np.ndarray:
            if part:
                return self._at(level, part).evaluate(points).log_target
            return self._evaluate(self._at(level), number)(f"level-{level}", points).log_target

        for level in range(first, len(rules.nodes) - 1):
            error = approximation.error_of(heights(level), heights(level + 1))
            if self._excess(error) < (1 / _MARGIN if level + 2 < len(rules.nodes) else 1):
                return level
        return len(rules.nodes) - 1

    def _part(self, size: int) -> Part | None:
        plan, merged = self.plan, self.merged
        is_plain = merged.envelope and not (merged.regions or merged.bounds.angles)
        is_wanted = plan.config.subsample and not plan.refines_by_chains
        if not (is_wanted and is_plain and plan.description.cost.is_subsampled):
            return None
        stored = storage.load(plan.shard_file(0))
        some = self.likelihood.subsample(*stored, plan.rng("subsample"), size)
        if not some or some[1] / plan.shards > _MOST_SHARE:
            return None
        return Part(self.pool.density, some[0], some[1] / plan.shards)

    def _shortcut(self, level: int | None, size: int) -> tuple[Merged, Pool, float] | None:
        if not (part := self._part(size)):
            return None
        rng, envelope = self.plan.rng("anchor"), self.merged.envelope
        assert envelope is not None
        given = self._at(level, part), part.share, self._evaluate(self._at(level), -1)
        if not (found := subsample.corrected(rng, *given, envelope.consensus)):
            return None
        pool, shape, error = found
        if not error < approximation.limit(self.plan.config.target_ess):
            return None  # it would be fifty times that at the extremes
        draws = shape.colour(rng.standard_normal((tuning.POOLED_DRAWS, len(shape.mean))))
        envelope = replace(envelope, consensus=Gaussian.fit(draws))
        return replace(self.merged, consensus=draws, envelope=envelope), pool, part.share

    def _peaks(self, rules: Quadrature, draws: Draws, number: int) -> Unresolved:
        def search() -> Unresolved:
            return rules.unresolved(list(self.pool.map(Request("inspect", rules.question(draws)))))

        return self.journal.keep(number, Unresolved, search, "peaks")

    def _outcome(
        self, finished: Finished, error: Error, share: float, level: int | None, checked: int
    ) -> Outcome:
        rules, found = self.likelihood.quadrature, finished.found
        summary = {
            "share_of_data": share,
            "nodes": rules.nodes[level] if rules and level is not None else None,
            "error": error.spread,
            "largest_error": error.largest,
            "offset": error.offset,
            "limit": approximation.limit(self.plan.config.target_ess),
            "checked_draws": checked,
        }
        used = [f"{share:.2%} of the data, corrected to all of it"] if share < 1 else []
        used += [f"a rule of {summary['nodes']:,} nodes for each group"] if rules else []
        note = (
            f"The draws were made with {', and '.join(used)}. On all the data"
            f"{' and with a finer rule' if rules else ''}, the log-density differs by "
            f"{error.spread:.1g}, and no mean moves by much more, in standard deviations."
        )
        outcome = Outcome(summary={"approximation": summary}, notes=[note])
        if found.log_evidence is not None and found.log_evidence_error is not None:
            # A finer rule still leaves a small part of the offset.
            rest = error.spread, error.offset / 10 if rules else 0
            outcome.summary["log_evidence"] = found.log_evidence + error.offset
            outcome.summary["log_evidence_error"] = np.linalg.norm(
                [found.log_evidence_error, *rest]
            )
        return outcome

    def _excess(self, error: Error) -> float:
        return error.excess(self.plan.config.target_ess)

    def _at(self, level: int | None, pool: Pool | None = None) -> Pool:
        return (pool or self.pool).using({} if level is None else {"level": np.array(level)})

    def _evaluate(self, pool: Pool, number: int) -> Evaluate:
        return loop.for_checks(pool, Bounds(), self.journal, number)

    @staticmethod
    def _name(level: int | None, size: int) -> str:
        parts = [] if level is None else [f"level-{level}"]
        return "-".join(parts + ([f"part-{size}"] if size else []))
