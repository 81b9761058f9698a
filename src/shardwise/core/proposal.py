"""Build each round's proposal: a blend of fitted components, heavy tails and the shards' draws."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from shardwise.core import weights
from shardwise.core.gaussian import Gaussian
from shardwise.core.mixture import Mixture, fit_mixture
from shardwise.core.regions import Scout
from shardwise.core.rounds import Round
from shardwise.core.training import TrainingSet, training_set

# A flow costs seconds to train, and is skipped if simpler fits are this close (KL, in nats).
_CLOSE_ENOUGH = 0.1
_MIXTURE_POINTS = 10_000


class Component(Protocol):
    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray: ...

    def log_density(self, points: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Proposal:
    parts: dict[str, tuple[float, Component]]
    """Each component with its share. The shares need not sum to one."""
    flow_arrays: dict[str, np.ndarray] = field(default_factory=dict)
    """The latest flow, for the next round's training to start from."""
    scale_error: float = 0.0
    """The relative error of its normalisation."""

    @property
    def shares(self) -> dict[str, float]:
        total = sum(share for share, _ in self.parts.values())
        return {name: share / total for name, (share, _) in self.parts.items()}

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.sample_by_part(rng, size)[0]

    def sample_by_part(self, rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Draws in random order, and the position in `parts` of the component behind each."""
        counts = rng.multinomial(size, list(self.shares.values()))
        pieces = [
            component.sample(rng, count)
            for (_, component), count in zip(self.parts.values(), counts, strict=True)
            if count
        ]
        order = rng.permutation(size)
        return np.concatenate(pieces)[order], np.repeat(np.arange(len(counts)), counts)[order]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        terms = [
            np.log(share) + self.parts[name][1].log_density(points)
            for name, share in self.shares.items()
        ]
        return weights.log_sum_exp(np.array(terms), axis=0)


@dataclass(frozen=True)
class Seed:
    """What the shard stage knows. Every proposal keeps some of it, so no region is ever shut."""

    pooled: Mixture
    prior: Mixture


def scout_name(index: int) -> str:
    return f"scout {index}"


def first_proposal(consensus: Gaussian, seed: Seed, scouts: Sequence[Scout]) -> Proposal:
    freedom = max(5, len(consensus.mean) / 2)
    parts: dict[str, tuple[float, Component]] = {
        "consensus": (0.4, Mixture.of([consensus], freedom)),
        "wide consensus": (0.15, Mixture.of([consensus], 4).with_tails(4, widen=1.5)),
        "pooled shards": (0.35, seed.pooled),
        "prior": (0.1, seed.prior),
    }
    return Proposal(parts | scout_parts(scouts))


def next_proposal(
    rng: np.random.Generator,
    history: Sequence[Round],
    seed: Seed,
    scouts: Sequence[Scout],
    earlier_flow: dict[str, np.ndarray] | None = None,
) -> Proposal:
    training = training_set(rng, history)
    if training is None:  # hardly a draw had any weight, so search widely
        wide = seed.pooled.with_tails(4, widen=2.0)
        return Proposal(
            {"pooled shards": (0.3, seed.pooled), "wide": (0.3, wide), "prior": (0.4, seed.prior)}
            | scout_parts(scouts)
        )
    chosen, counts = np.unique(
        weights.resample(rng, training.weights, _MIXTURE_POINTS), return_counts=True
    )
    mixture = fit_mixture(rng, training.points[chosen], counts, training.held_out[chosen])
    fits, flow_arrays = _simple_fits(training, mixture), earlier_flow or {}
    wants_flow = training.points.shape[1] > 1 and not training.tempered
    if wants_flow and _stack(training, fits)[1] > _CLOSE_ENOUGH:
        from shardwise.core.flow import fit_flow  # JAX is slow to import

        given = training.points, training.weights, training.held_out, training.gradients
        flow = fits["flow"] = fit_flow(rng, *given, start=flow_arrays)
        flow_arrays = flow.to_arrays()
    # Tempered weights are no judge of the fits, so then the next round tries them all.
    shares = np.full(len(fits), 1 / len(fits)) if training.tempered else _stack(training, fits)[0]
    parts: dict[str, tuple[float, Component]] = {
        name: (0.87 * share, fit)
        for (name, fit), share in zip(fits.items(), shares, strict=True)
        if share > 0.02
    }
    parts["heavy tails"] = (0.1, mixture.with_tails(4, widen=1.1))
    parts["pooled shards"] = (0.02, seed.pooled)
    parts["prior"] = (0.01, seed.prior)
    return Proposal(parts | scout_parts(scouts), flow_arrays)


def _simple_fits(training: TrainingSet, mixture: Mixture) -> dict[str, Component]:
    dimension = training.points.shape[1]
    freedom = max(8, dimension) if training.tempered else max(50, 10 * dimension)
    # Tempered weights lean toward the last proposal, and cannot show what lies outside it.
    widen = 1.2 if training.tempered and training.gradients is None else 1.0
    fits: dict[str, Component] = {"mixture": mixture.with_tails(freedom, widen)}
    if training.gradients is not None:
        known = np.isfinite(training.gradients).all(axis=1) & ~training.held_out
        if known.sum() > 2 * dimension + 10:
            fit = Gaussian.fit_to_gradients(
                training.points[known], training.gradients[known], training.weights[known]
            )
            fits["gradient fit"] = Mixture.of([fit], freedom)
    return fits


def _stack(training: TrainingSet, fits: dict[str, Component]) -> tuple[np.ndarray, float]:
    """The shares that best predict held-out draws, and that blend's KL divergence."""
    test = training.held_out
    test_weights = training.weights[test] / training.weights[test].sum()
    log_densities = np.array([fit.log_density(training.points[test]) for fit in fits.values()])
    shares = np.full(len(fits), 1 / len(fits))
    for _ in range(30):
        log_joint = np.log(shares + 1e-300)[:, None] + log_densities
        log_blend = weights.log_sum_exp(log_joint, axis=0)
        shares = np.exp(log_joint - log_blend) @ test_weights
    return shares, float(test_weights @ (training.log_posterior[test] - log_blend))


def scout_parts(scouts: Sequence[Scout]) -> dict[str, tuple[float, Component]]:
    return {
        scout_name(index): ((0.08 if scout.settled else 0.6) / len(scouts), scout.component)
        for index, scout in enumerate(scouts)
    }
