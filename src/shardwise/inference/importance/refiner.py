"""One round of importance sampling: its size, its proposal, and the rounds it is pooled with."""

from dataclasses import dataclass, replace

import numpy as np

from shardwise.core.draws import Draws
from shardwise.core.pool import Pool
from shardwise.inference import tuning, verdict
from shardwise.inference.importance import fits, pooling, training
from shardwise.inference.importance.rejection import Accepted, reject
from shardwise.inference.importance.sizing import Budget
from shardwise.inference.importance.training import TrainingSet
from shardwise.inference.proposal import Parts, Proposal
from shardwise.inference.refiner import Refiner
from shardwise.inference.regions import Region
from shardwise.inference.state import Envelope, History, Query, counted, log_weights_of
from shardwise.numerics import weights
from shardwise.numerics.copula import Copula
from shardwise.numerics.mixture import MAX_COMPONENTS, Mixture, mixture_of
from shardwise.types import Arrays

_FEWEST_DRAWS = 4


@dataclass(frozen=True)
class Importance(Refiner):
    envelope: Envelope
    regions: list[Region]
    budget: Budget
    criteria: verdict.Criteria

    def ask(self, rng: np.random.Generator, history: History, pool: Pool) -> Query:
        regions = history[-1].regions if history else self.regions
        so_far = self.judge(history) if history else None
        size = self.budget.size(history, so_far, regions)
        proposal, learned = self.proposal(rng, history, so_far, size, pool)
        proposal = proposal.visiting(regions).reaching(verdict.misses(history, self.criteria))
        query = proposal.query(rng, size, history)
        errors = [
            share * part.scale_error
            for name, share in proposal.shares.items()
            if isinstance(part := proposal.parts[name][1], Accepted)
        ]
        is_held = bool(so_far and so_far.is_held_by_tail)
        first = pooling.first_to_count(history, query, self.criteria.target_ess, by_tail=is_held)
        return replace(
            query,
            scale_error=float(np.linalg.norm(errors)),
            gradients=self.budget.gradients(history, size, regions),
            # Rounds that have been shown to miss a region would only dilute the one that has it.
            counts_from=len(history) if verdict.misses(history[-1:], self.criteria) else first,
            learned=learned,
        )

    def proposal(
        self,
        rng: np.random.Generator,
        history: History,
        so_far: verdict.Verdict | None,
        size: int,
        pool: Pool,
    ) -> tuple[Proposal, Arrays]:
        """With what it has learned, for the next round's training to start from."""
        known = training.from_rounds(history)
        if so_far is None:
            return self._first(size), {}
        if known is None:
            return self._searching(), {}
        if pool.density.prior.is_normal:
            return self._guided(rng, history, known, size, pool)
        return self._fitted(rng, history, known, self.budget.affords_flow(history, so_far))

    def judge(self, history: History) -> verdict.Verdict:
        return verdict.of_weights(history, self.criteria)

    def draws(self, rng: np.random.Generator, history: History) -> Draws:
        rounds = counted(history)
        points = np.concatenate([one.query.points for one in rounds])
        log_weights, chosen = log_weights_of(rounds), np.zeros(0, dtype=int)
        if ess := weights.effective_size(log_weights):
            # No more draws than the weights are worth, with copies side by side, so that ArviZ
            # sees them as autocorrelation and does not report a larger sample than there is.
            size = max(int(ess), _FEWEST_DRAWS)
            chosen = weights.resample_evenly(rng, weights.normalise(log_weights), size, points)
        uncut = np.concatenate([one.found.uncut - one.query.log_proposal for one in rounds])
        return Draws(
            points,
            log_weights,
            np.concatenate([one.found.log_target for one in rounds]),
            {
                name: np.concatenate([one.found.values[name] for one in rounds])
                for name in rounds[0].found.values
            },
            chosen,
            uncut_log_weights=np.where(np.isfinite(uncut), uncut, -np.inf),
        )

    def _first(self, size: int) -> Proposal:
        consensus = self.envelope.consensus
        parts = {
            "consensus": Mixture.of([consensus], max(5, len(consensus.mean) / 2)),
            "wide consensus": Mixture.of([consensus], 4).with_tails(4, widen=1.5),
            "pooled shards": self.envelope.pooled,
            "prior": self.envelope.prior,
        }
        search = self.budget.prior_draws / (size - self.budget.prior_draws)
        shares = tuning.FIRST | {"prior": tuning.FIRST["prior"] + search}
        return Proposal({name: (shares[name], part) for name, part in parts.items()})

    def _searching(self) -> Proposal:
        """For when hardly a draw has had any weight."""
        pooled = self.envelope.pooled
        parts = {"pooled shards": pooled, "wide": pooled.with_tails(4, widen=2.0)}
        parts["prior"] = self.envelope.prior
        return Proposal({name: (tuning.LOST[name], part) for name, part in parts.items()})

    def _fitted(
        self,
        rng: np.random.Generator,
        history: History,
        known: TrainingSet,
        wants_flow: bool = False,
    ) -> tuple[Proposal, Arrays]:
        given = known.points, known.weights
        mixture = mixture_of(rng, *given, tuning.MIXTURE_POINTS, MAX_COMPONENTS)
        found, learned = (
            fits.simple_fits(known, mixture),
            history[-1].query.learned if history else {},
        )
        shares, divergence = fits.stack(known, found)
        if (wants_flow or learned) and divergence > tuning.CLOSE_ENOUGH and given[0].shape[1] > 1:
            flow = found["flow"] = fits.flow(rng, known, learned.get("flow"))
            learned, shares = {"flow": flow.weights}, fits.stack(known, found)[0]
        parts: Parts = {n: (s, found[n]) for n, s in zip(found, shares, strict=True) if s > 0.02}
        return Proposal.defensive(parts, mixture, self.envelope), learned

    def _guided(
        self, rng: np.random.Generator, history: History, known: TrainingSet, size: int, pool: Pool
    ) -> tuple[Proposal, Arrays]:
        # Only here, as tables need no surrogate, and Optax is slow to import.
        from shardwise.inference.importance.surrogate import explore, fit_surrogate

        surrogate = fit_surrogate(rng, pool.density.prior.log_densities, history)
        if surrogate is None:
            return self._fitted(rng, (), known)
        # Half of the particles start again from real weights, which no false peak can lead away.
        count, stops = self.budget.exploration(size)
        particles = known.points[weights.resample(rng, known.weights, count)]
        if (earlier := history[-1].query.learned.get("particles")) is not None:
            particles[::2] = np.resize(earlier, particles[::2].shape)
        path = explore(rng, surrogate, particles, stops)
        components = max(len(path) // (tuning.POINTS_PER_AXIS * path.shape[1]), 1)
        components = min(components, MAX_COMPONENTS)
        source = Copula.fit(rng, path, components).with_tails(*tuning.SOURCE_TAILS)

        def preference(points: np.ndarray, log_source: np.ndarray) -> np.ndarray:
            return tuning.FLATTENING * surrogate(points) - log_source

        accepted = reject(rng, source, preference, size, self.budget.candidates(size))
        parts: Parts = {"surrogate": (1.0, accepted)} if accepted else {"mixture": (1.0, source)}
        learned = {
            "surrogate": surrogate.network.weights,
            "particles": rng.permutation(path[-count:]),
        }
        return Proposal.defensive(parts, source, self.envelope), learned
