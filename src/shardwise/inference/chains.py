"""Refinement by chains on all the data. The pool sums the shards' gradients at every step.

Chains step around a NaN without a word, and cannot see a mode that they lack. So each round also
has some independent draws, around the chains and in every region that the shards visited.

A gradient cannot see a cut either. Beyond one the density falls off smoothly, and the draws there
are dropped: those that are left follow the cut posterior exactly.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from shardwise.core.draws import Draws
from shardwise.core.pool import Pool
from shardwise.errors import ShardwiseError
from shardwise.inference import tuning, verdict
from shardwise.inference.diagnostics import Chains, Diagnosis, diagnose
from shardwise.inference.hmc import sampler
from shardwise.inference.hmc.exploration import most_apart
from shardwise.inference.hmc.metric import Metric
from shardwise.inference.hmc.state import BLOCK, SOFTEST, Settings, State
from shardwise.inference.hmc.steps import Target
from shardwise.inference.importance.sizing import Budget
from shardwise.inference.importance.training import mixture_of
from shardwise.inference.proposal import Around, Proposal
from shardwise.inference.state import ChainRound, History, Merged, Query, Refiner
from shardwise.io.config import Refinement
from shardwise.numerics.mixture import MAX_COMPONENTS
from shardwise.pools.evaluation import slopes_of
from shardwise.types import Arrays
from shardwise.workflow.checkpoint import Checkpoint
from shardwise.workflow.progress import Progress


@dataclass(frozen=True)
class ChainRefiner(Refiner):
    merged: Merged
    budget: Budget
    criteria: verdict.Criteria
    wanted: Refinement
    initial: list[float | None] | None = None
    watch: Callable[[int], tuple[Checkpoint, AbstractContextManager[Progress]]] = lambda _: (
        Checkpoint(None),
        Progress(None),
    )
    """Gives a round the file that saves its steps, and their display."""

    def ask(self, rng: np.random.Generator, history: History, pool: Pool) -> Query:
        earlier = [one.query.chains for one in history if one.query.chains]
        regions = history[-1].regions if history else self.merged.regions
        has_cuts = pool.density.has_cuts
        settings = (
            earlier[-1].settings if earlier else self._settings(rng, len(regions) > 1, has_cuts)
        )
        # Jumps are weighted for the evidence, so they need the cut as it is.
        target = self._target(pool.at_hand, has_cuts and not settings.jumps)
        state = earlier[-1].state if earlier else self._start(rng, target, history)
        steps = self._steps(earlier, len(state.step_size), settings)
        thin = self._thin(earlier, len(state.step_size), steps)
        checkpoint, display = self.watch(len(history))
        with display as progress:
            state, kept = sampler.run(target, settings, state, steps, checkpoint, progress, thin)
        parts = [*_thinned(earlier, thin), kept]
        chains = ChainRound(settings, state, steps, thin, kept, _diagnosis(parts))

        every = max(sum(one.diverging.size for one in parts) // tuning.MIXTURE_POINTS, 1)
        if outline := self.merged.outline:
            points = np.concatenate(Chains.joined(parts).draws)[::every]
            shape = mixture_of(rng, points, np.ones(len(points)), len(points), MAX_COMPONENTS)
            fitted = shape.with_tails(max(50, 10 * points.shape[1]))
            proposal = Proposal.defensive({"chains": (1.0, fitted)}, shape, outline).visiting(
                regions
            )
            size = replace(self.budget, draws_per_round=None).first_size(regions)
        else:
            around = Around(kept.draws.mean(axis=(0, 1)), state.metric)
            proposal, size = Proposal({"chains": (1.0, around)}), tuning.DRAWS_AROUND
        query, own = proposal.query(rng, size, ()), state.here.position
        return replace(
            query,
            points=np.concatenate([query.points, own]),
            log_proposal=np.append(query.log_proposal, proposal.log_density(own)),
            gradients=self.budget.gradients((), size, regions) if regions else 0,
            counts_from=len(history),
            chains=chains,
        )

    def judge(self, history: History) -> verdict.Verdict:
        rounds = [one.query.chains for one in history if one.query.chains]
        found = verdict.of_chain_round(history, self.criteria)
        # The most that the remaining rounds could add.
        more = (self.budget.max_rounds - len(history)) * tuning.LONGEST_ROUND * rounds[0].steps
        within_reach = found.least_ess * (1 + more / rounds[-1].steps) > self.criteria.target_ess
        if not rounds[-1].diagnosis.bulk_ess and "excess" in rounds[-1].kept.values:
            outside = f"Some chains stay beyond a cut on the likelihood. {self.criteria.cut_advice}"
            found = replace(found, objections=[outside, *found.objections], is_final=False)
        return replace(found, is_final=found.is_final or (len(rounds) > 2 and not within_reach))

    def draws(self, rng: np.random.Generator, history: History) -> Draws:
        rounds = [one.query.chains for one in history if one.query.chains]
        chains = Chains.joined(_thinned(rounds, rounds[-1].thin))
        values = {name: np.concatenate(one) for name, one in chains.values.items()}
        log_target, points = (
            values.pop("log_density"),
            chains.draws.reshape(-1, chains.draws.shape[2]),
        )
        (kept, count), uncut = _within_cuts(chains), None
        if "excess" in values:
            uncut = _wall(values.pop("excess"), rounds[-1].state.stiffness)
        log_weights = np.where(kept.ravel(), 0.0, -np.inf)
        return Draws(points, log_weights, log_target, values, np.flatnonzero(kept), count, uncut)

    def _target(self, pool: Pool, has_wall: bool) -> Target:
        if has_wall:
            return _walled(pool)
        slopes = slopes_of(lambda total: pool.density.log_likelihood(total)["log_likelihood"])

        def values(points: np.ndarray) -> Arrays:
            found = pool.evaluate(points)
            return found.values | {"log_density": found.log_target}

        def of_sum(points: np.ndarray, quick: bool = False) -> np.ndarray:
            return pool.gradients(points, {"log_likelihood": np.ones(len(points))}, quick)

        if not pool.density.is_sum:
            return Target(values, lambda x: pool.gradients(x, slopes(pool.evaluate(x).statistics)))
        return Target(values, of_sum, partial(of_sum, quick=True) if self.budget.is_dear else None)

    def _settings(self, rng: np.random.Generator, has_modes: bool, is_rough: bool) -> Settings:
        wanted = self.wanted
        jumps = wanted.method == "flow" or (wanted.method == "auto" and has_modes)
        most = 1 if wanted.local == "mala" else tuning.MOST_LEAPFROGS[jumps]
        warmup = (
            wanted.warmup or (tuning.DEAR_WARMUP if self.budget.is_dear else tuning.WARMUP)[jumps]
        )
        acceptance = wanted.target_acceptance or (tuning.ROUGH_ACCEPTANCE if is_rough else None)
        return Settings(int(rng.integers(2**31)), warmup, most, acceptance, jumps)

    def _start(self, rng: np.random.Generator, target: Target, history: History) -> State:
        """Half of the chains start at the best candidates. The others start as far apart as the
        shards' chains ended, so that R-hat shows any mode which one of those found.
        """
        count = self.wanted.chains or self.budget.chains
        candidates = self._candidates(rng, history, count)
        heights = target.values(candidates)["log_density"]
        if not np.isfinite(heights).any():
            advice = "Use `refinement: {method: importance}`, which searches further."
            raise ShardwiseError(
                "The full likelihood is zero wherever the chains could start. "
                f"{'Change `refinement.initial_values`.' if self.initial else advice} "
                f"{self.criteria.cut_advice}"
            )
        ranked = candidates[np.argsort(-heights)[: np.isfinite(heights).sum()]]
        best = np.resize(ranked, (count // 2, ranked.shape[1]))
        metric = Metric.diagonal(self.merged.consensus.std(axis=0) + 1e-300)
        return sampler.start(
            target, np.vstack([best, most_apart(ranked, best, metric, count - len(best))])
        )

    def _candidates(self, rng: np.random.Generator, history: History, count: int) -> np.ndarray:
        sources = [self.merged.consensus, self.merged.ends]
        sources += [one.query.points[np.unique(one.probes)] for one in history[-1:]]
        found = np.vstack([rng.permutation(one)[: tuning.CANDIDATES * count] for one in sources])
        given = np.array(self.initial or [None], float)
        return np.where(np.isnan(given), found, given)

    def _steps(self, earlier: list[ChainRound], count: int, settings: Settings) -> int:
        """Of each chain since the warm-up, when this round ends."""
        done, target = earlier[-1].steps if earlier else 0, self.criteria.target_ess
        if self.budget.draws_per_round:
            more = self.budget.draws_per_round / count
        elif not earlier:
            more = max(tuning.FIRST_STEPS * target / count, tuning.FEWEST_STEPS) * (
                1 + settings.jumps
            )
        else:
            found = earlier[-1].diagnosis
            least = max(min(found.bulk_ess, found.tail_ess), 1)
            more = done * (tuning.MARGIN * target / least - 1) if least < target else done / 2
            more = min(max(more, done / 8), 3 * done, tuning.LONGEST_ROUND * earlier[0].steps)
        return done + math.ceil(more / BLOCK) * BLOCK

    def _thin(self, earlier: list[ChainRound], count: int, steps: int) -> int:
        """Only draws within the cuts count as kept. No round is thinned less than the last."""
        least, share = earlier[-1].thin if earlier else 1, 1.0
        if earlier and "excess" in earlier[-1].kept.values:
            share = _within_cuts(Chains.joined(_thinned(earlier, least)))[0].mean()
        surplus = share * steps * count / (tuning.DRAWS_PER_ESS * self.criteria.target_ess)
        return 2 ** int(np.log2(max(min(surplus, steps / tuning.FEWEST_STEPS), least)))


def _wall(excess: Any, stiffness: float) -> Any:
    """A parabola that goes on straight. One that steepened for ever would make steps diverge."""
    beyond = excess.clip(min=0)
    curved = beyond.clip(max=tuning.WALL_KNEE)
    return stiffness * curved * (2 * beyond - curved)


def _walled(pool: Pool) -> Target:
    density = pool.density

    def log_likelihood(total: Arrays, stiffness: float) -> Any:
        values = density.log_likelihood(total)
        return values["log_likelihood"] - _wall(density.excess(values), stiffness)

    slopes = slopes_of(log_likelihood)

    def with_wall(stiffness: float) -> Target:
        def values(points: np.ndarray) -> Arrays:
            found = pool.evaluate(points)
            height = np.nan_to_num(
                found.uncut - _wall(found.excess, stiffness), nan=-np.inf, neginf=-np.inf
            )
            return found.values | {"log_density": height, "excess": found.excess}

        def gradients(points: np.ndarray) -> np.ndarray:
            return pool.gradients(points, slopes(pool.evaluate(points).statistics, stiffness))

        return Target(values, gradients, with_wall=with_wall)

    return with_wall(SOFTEST)


def _within_cuts(chains: Chains) -> tuple[np.ndarray, int]:
    """The draws to keep, and how many chains they make.

    Each chain keeps as many as all have. If that is next to none, all that there are make one.
    """
    inside = chains.values.get("excess", 0 * chains.diverging) <= 0
    if (fewest := inside.sum(axis=1).min()) < min(BLOCK, inside.shape[1]):
        return inside, 1
    return inside & (inside.cumsum(axis=1) <= fewest), len(inside)


def _diagnosis(parts: list[Chains]) -> Diagnosis:
    if "excess" not in parts[0].values:
        return diagnose(parts)
    whole = Chains.joined(parts)
    kept, count = _within_cuts(whole)
    if count < len(kept) or not kept.any():
        return Diagnosis(np.inf, 0.0, 0.0, float(whole.diverging.mean()), np.zeros(0))
    draws, diverging, log_density = (
        one[kept].reshape(count, -1, *one.shape[2:])
        for one in (whole.draws, whole.diverging, whole.log_density)
    )
    return diagnose([Chains(draws, diverging, {"log_density": log_density})])


def _thinned(rounds: list[ChainRound], thin: int) -> list[Chains]:
    return [one.kept.at(slice(None, None, max(thin // one.thin, 1))) for one in rounds]
