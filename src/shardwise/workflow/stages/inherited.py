"""The first rounds of a variant are the last of its base, reweighted. The usual loop judges them.

The base drew nothing where its prior is zero. So each round gains what falls there of as many new
draws, and its weights are those of a sample in two strata.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from shardwise.core.density import Density
from shardwise.core.pool import Evaluated, Pool
from shardwise.errors import DamagedFileError
from shardwise.inference.bounds import Bounds, Evaluate
from shardwise.inference.loop import Journal, for_checks
from shardwise.inference.proposal import Proposal
from shardwise.inference.state import Envelope, History, Merged, Query
from shardwise.inference.verdict import Verdict
from shardwise.io import records, storage
from shardwise.models.kinds import variant_of
from shardwise.models.variants import Variant
from shardwise.numerics.mixture import Mixture
from shardwise.workflow.plan import Plan

_MOST_ROUNDS, _FEWEST_DRAWS = 5, 100
_COMPARED, _AGREEMENT = 32, 0.01  # points, and their log-likelihoods
_REUSED, _REDONE = "reused", "evaluated again"

type _Round = tuple[Query, Evaluated | None]


def variant(plan: Plan) -> tuple[Plan, Variant]:
    """With its base."""
    assert plan.base is not None
    found = variant_of(base := Plan.load(plan.base), plan)
    assert found is not None
    return base, found


def reused(history: History) -> int:
    """How many of the points took their likelihood from the base."""
    return sum(round(one.size * one.query.shares.get(_REUSED, 0)) for one in history)


def journal_of(plan: Plan, pool: Pool, merged: Merged, journal: Journal) -> Journal:
    """For a variant, one that has the first rounds ready."""
    if not (plan.base and merged.envelope) or plan.refines_by_chains:
        return journal
    evaluate = for_checks(pool, Bounds(), journal, -1)
    return _Inheriting(journal, plan, pool.density, merged.envelope, evaluate)


@dataclass
class _Inheriting:
    journal: Journal
    plan: Plan
    density: Density
    envelope: Envelope
    evaluate: Evaluate

    def keep[T](self, number: int, kind: type[T], compute: Callable[[], T], check: str = "") -> T:
        def inherited() -> Any:
            is_ready = not check and number < _MOST_ROUNDS and number < len(self._rounds)
            return (is_ready and self._rounds[number][kind is Evaluated]) or compute()

        return self.journal.keep(number, kind, inherited, check)

    def note(self, history: History, verdict: Verdict) -> None:
        self.journal.note(history, verdict)

    @cached_property
    def _rounds(self) -> list[_Round]:
        base, link = variant(self.plan)
        rounds, first = list[tuple[Query, Evaluated]](), 0
        for number, (query, found) in self._stored(base).items():
            points, gains = link.carried(query.points)
            log_prior = self.density.prior.log_densities(points)
            kept = np.isfinite(gains + log_prior + found.log_prior)
            if kept.sum() < _FEWEST_DRAWS:
                return []
            first = first if rounds else number
            own = _taken(
                replace(found, log_prior=log_prior, excess=link.excess(found.values)), kept
            )
            log_proposal = (
                (query.log_proposal - found.log_prior)[kept] + own.log_prior - gains[kept]
            )
            learned = {n: one for n, one in query.learned.items() if n == "surrogate"}
            query = replace(query, counts_from=max(query.counts_from - first, 0), learned=learned)
            rounds.append((replace(query, points=points[kept], log_proposal=log_proposal), own))
        return self._completed(rounds, link) if rounds else []

    def _stored(self, base: Plan) -> dict[int, tuple[Query, Evaluated]]:
        """None unless they were of importance sampling, and trusted. They leave room for more."""
        summary = storage.read_json(base.result_files[1])
        if not summary["trusted"] or summary["method"] != "importance":
            return {}
        most, count = min(_MOST_ROUNDS, self.plan.config.max_rounds // 2), summary["rounds"]
        try:
            return {
                number: (
                    records.load(base.round_folder(number) / "query.npz", Query)[0],
                    records.load(base.round_folder(number) / "evaluated.npz", Evaluated)[0],
                )
                for number in range(max(count - most, 0), count)
            }
        except (FileNotFoundError, DamagedFileError):  # its own rounds give the same posterior
            return {}

    def _completed(self, rounds: list[tuple[Query, Evaluated]], link: Variant) -> list[_Round]:
        rng, wide = self.plan.rng("beyond"), Mixture.of([self.envelope.consensus], 4)
        parts = (
            (0.6, self.envelope.pooled),
            (0.3, wide.with_tails(4, 1.5)),
            (0.1, self.envelope.prior),
        )
        proposal = Proposal(dict(zip(("pooled", "wide", "prior"), parts, strict=True)))
        is_same, completed = self._agrees(*rounds[-1]), []
        for number, (query, found) in enumerate(rounds):
            size = len(query.component)  # with those that the variant's prior has removed
            new = proposal.query(rng, size, ())
            beyond = link.is_beyond(new.points)
            beyond &= np.isfinite(self.density.prior.log_densities(new.points))
            counts = np.array([len(query.points), beyond.sum()])
            shares = counts / counts.sum()
            log_proposal = np.append(query.log_proposal, new.log_proposal[beyond])
            # The draws that fell outside each stratum were zeros, whose scatter is not seen.
            unseen = np.sum(shares**2 * (1 - counts / size) / np.maximum(counts, 1))
            whole = Query(
                np.vstack([query.points, new.points[beyond]]),
                log_proposal + np.log(size / counts.sum()),
                np.repeat([0, 1], counts),
                {_REUSED if is_same else _REDONE: float(shares[0]), "beyond": float(shares[1])},
                float(np.hypot(query.scale_error, np.sqrt(unseen))),
                counts_from=query.counts_from,
                learned=query.learned,
            )
            if is_same and beyond.any():
                found = _joined(found, self.evaluate(f"beyond-{number}", new.points[beyond], 0))
            completed.append((whole, found if is_same else None))
        return completed

    def _agrees(self, query: Query, found: Evaluated) -> bool:
        """A prior can change a likelihood too, as when it sets the range of a spline."""
        if not self.plan.description.summary["variant"]["has_same_data"]:
            return False
        some = np.flatnonzero(np.isfinite(found.log_target))[:_COMPARED]
        if len(some) < _COMPARED:
            return False
        again = self.evaluate("inherited", query.points[some], 0)
        old, new = found.values, again.values
        return (
            np.allclose(again.parameters, found.parameters[some], rtol=1e-6)
            and np.allclose(new["log_likelihood"], old["log_likelihood"][some], 0, _AGREEMENT)
            and all(np.allclose(new[name], old[name][some], _AGREEMENT, 0) for name in new)
        )


def _arrays(found: Evaluated) -> tuple[Any, ...]:
    return found.log_prior, found.parameters, found.values, found.excess


def _taken(found: Evaluated, kept: np.ndarray) -> Evaluated:
    log_prior, parameters, values, excess = jax.tree.map(lambda one: one[kept], _arrays(found))
    return Evaluated(log_prior, parameters, values, excess, found.gradients[:0], found.nan)


def _joined(one: Evaluated, other: Evaluated) -> Evaluated:
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), _arrays(one), _arrays(other))
    log_prior, parameters, values, excess = joined
    return Evaluated(log_prior, parameters, values, excess, one.gradients, one.nan or other.nan)
