"""Refinement by chains on all the data. The pool sums the shards' gradients at every step.

Chains step around a NaN without a word, and cannot see a mode that they lack. So each round also
has some independent draws, around the chains and in every region that the shards visited.

A gradient cannot see a likelihood's boundary either. Beyond it the density falls off smoothly, and
the draws there are dropped: those that are left follow the posterior exactly.
"""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from shardwise.core.draws import Draws
from shardwise.core.pool import Pool
from shardwise.errors import ShardwiseError
from shardwise.inference import tuning, verdict
from shardwise.inference.diagnostics import Chains, Diagnosis, diagnose
from shardwise.inference.hmc import sampler
from shardwise.inference.hmc.block import penalty
from shardwise.inference.hmc.exploration import most_apart
from shardwise.inference.hmc.gibbs import WithEffects
from shardwise.inference.hmc.metric import Metric
from shardwise.inference.hmc.state import Settings, State
from shardwise.inference.hmc.target import BLOCK, SOFTEST, Target
from shardwise.inference.importance.sizing import Budget
from shardwise.inference.proposal import Around, Proposal
from shardwise.inference.refiner import Refiner
from shardwise.inference.state import ChainRound, History, Merged, Query
from shardwise.inference.watching import Checkpoint, Progress
from shardwise.numerics.mixture import MAX_COMPONENTS, mixture_of


@dataclass(frozen=True)
class Wishes:
    """The user's. What is None is chosen for them."""

    jumps: bool | None = None
    chains: int | None = None
    warmup: int | None = None
    acceptance: float | None = None
    is_mala: bool = False
    start: list[float | None] | None = None


@dataclass(frozen=True)
class ChainRefiner(Refiner):
    merged: Merged
    budget: Budget
    criteria: verdict.Criteria
    wanted: Wishes
    watch: Callable[[int], tuple[Checkpoint, AbstractContextManager[Progress]]] = lambda _: (
        Checkpoint(),
        nullcontext(Progress()),
    )
    """Gives a round the file that saves its steps, and their display."""
    has_effects: bool = False
    """Whether the shards hold some of the chains' parameters."""

    def ask(self, rng: np.random.Generator, history: History, pool: Pool) -> Query:
        earlier = [one.query.chains for one in history if one.query.chains]
        regions = history[-1].regions if history else self.merged.regions
        has_boundary = pool.density.has_boundary
        settings = (
            earlier[-1].settings if earlier else self._settings(rng, len(regions) > 1, has_boundary)
        )
        bounds = history[-1].bounds if history else self.merged.bounds
        target = Target(
            pool,
            self.wanted.chains or self.budget.chains,
            bounds.box(self.budget.dimension),
            # Jumps are weighted for the evidence, so they need the boundary as it is.
            stiffness=SOFTEST if has_boundary and not settings.jumps else None,
            is_single=False
            if pool.density.has_single_precision and self.budget.is_costly
            else None,
        )
        steps = self._steps(earlier, target.chains, settings)
        thin = self._thin(earlier, target.chains, steps)
        if self.has_effects:
            target = WithEffects(**vars(target), warm_blocks=settings.blocks, thin=thin)
            if not earlier:
                target.begin(rng, self.merged.consensus)
        state = earlier[-1].state if earlier else self._start(rng, target, history)
        checkpoint, display = self.watch(len(history))
        with display as progress:
            state, kept = sampler.run(target, settings, state, steps, checkpoint, progress, thin)
        parts = [*_thinned(earlier, thin), kept]
        chains = ChainRound(settings, state, steps, thin, kept, _diagnosis(parts))

        every = max(sum(one.diverging.size for one in parts) // tuning.MIXTURE_POINTS, 1)
        if envelope := self.merged.envelope:
            points = np.concatenate(Chains.joined(parts).draws)[::every]
            shape = mixture_of(rng, points, np.ones(len(points)), len(points), MAX_COMPONENTS)
            fitted = shape.with_tails(max(50, 10 * points.shape[1]))
            proposal = Proposal.defensive({"chains": (1.0, fitted)}, shape, envelope).visiting(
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

    def resume(self, query: Query, pool: Pool) -> None:
        if self.has_effects and query.chains:
            WithEffects(pool, len(query.chains.state.step_size)).resume(query.chains.state.block)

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
        del values["log_prior"]
        values["diverging"] = np.concatenate(chains.diverging)
        (kept, count), uncut = _within_cuts(chains), None
        if "excess" in values:
            uncut = penalty(values.pop("excess"), rounds[-1].state.stiffness)
        log_weights = np.where(kept.ravel(), 0.0, -np.inf)
        return Draws(points, log_weights, log_target, values, np.flatnonzero(kept), count, uncut)

    def _settings(self, rng: np.random.Generator, has_modes: bool, is_noisy: bool) -> Settings:
        wanted = self.wanted
        jumps = has_modes if wanted.jumps is None else wanted.jumps
        most = 1 if wanted.is_mala else tuning.MOST_LEAPFROGS[jumps]
        warmup = (
            wanted.warmup
            or (tuning.COSTLY_WARMUP if self.budget.is_costly else tuning.WARMUP)[jumps]
        )
        acceptance = wanted.acceptance or (tuning.NOISY_ACCEPTANCE if is_noisy else None)
        return Settings(int(rng.integers(2**31)), warmup, most, acceptance, jumps)

    def _start(self, rng: np.random.Generator, target: Target, history: History) -> State:
        """Half of the chains start at the best candidates. The others start as far apart as the
        shards' chains ended, so that R-hat shows any mode which one of those found.
        """
        count = target.chains
        candidates = self._candidates(rng, history, count)
        heights = target.values(candidates)["log_density"]
        if not np.isfinite(heights).any():
            advice = "Use `refinement: {method: importance}`, which searches further."
            raise ShardwiseError(
                "The full likelihood is zero wherever the chains could start. "
                f"{'Change `refinement.initial_values`.' if self.wanted.start else advice} "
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
        given = np.array(self.wanted.start or [None], float)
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
