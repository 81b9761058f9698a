"""Proposals for a likelihood that is emulated: a mixture or flow, screened by the emulator."""

from collections.abc import Sequence

import numpy as np

from shardwise.core import weights
from shardwise.core.emulator import Emulator, LogDensity, prior_quantiles
from shardwise.core.gaussian import Gaussian
from shardwise.core.mixture import Mixture, fit_mixture
from shardwise.core.proposal import Component, Proposal, Seed, scout_parts
from shardwise.core.regions import Scout
from shardwise.core.screening import screen
from shardwise.core.training import TrainingSet

_CLIMB_DRAWS, _CLIMB_STEPS, _CLIMB_ESS = 15_000, 5, 1000
_MOST_COMPONENTS = 8
_CANDIDATES_ONCE_LANDED = 250_000  # more reach further into the tails
_SCREENS = ("emulator", "mixture and emulator")


def covering_proposal(
    rng: np.random.Generator,
    consensus: Gaussian,
    seed: Seed,
    scouts: Sequence[Scout],
    log_prior: LogDensity,
    size: int,
) -> Proposal | None:
    """The first round is for the emulator to learn from, so it should surround the posterior.

    None of it is spent where the prior is zero. Returns None if nearly all of it would be.
    """
    pooled = Gaussian.fit(seed.pooled.sample(rng, 5000))
    between = Gaussian.from_covariance(
        (consensus.mean + pooled.mean) / 2, (3 * consensus.covariance + pooled.covariance) / 4
    )
    source = Mixture.blend(
        [
            (0.25, Mixture.of([consensus], 6)),
            (0.45, Mixture.of([between], 10)),
            (0.27, seed.pooled),
            (0.03, seed.prior),
        ]
    )

    def inside(points: np.ndarray, _: np.ndarray) -> np.ndarray:
        return np.where(log_prior(points) > -np.inf, 0, -np.inf)

    screened = screen(rng, source, inside, size, 30)
    if screened is None:
        return None
    parts = {"consensus and shards": (1.0, screened)} | scout_parts(scouts)
    return Proposal(parts, scale_error=screened.scale_error)


def guided_proposal(
    rng: np.random.Generator,
    emulator: Emulator,
    seed: Seed,
    scouts: Sequence[Scout],
    size: int,
    landed: TrainingSet | None,
) -> Proposal | None:
    """Until a round has `landed` on the posterior, it spreads wider than the emulator, to learn.

    After that, half of the candidates come from a fit to real weights, which a false peak cannot
    lead away.
    """
    if landed:
        favour = _favour_tails(landed)

    def aim(points: np.ndarray) -> np.ndarray:
        return emulator(points) + favour(points) if landed else 0.75 * emulator(points)

    climbed = climb(rng, aim, emulator.spread)
    sources = [climbed]
    if landed:
        shares = landed.weights * np.exp(favour(landed.points))
        sources.append(_fit_to(rng, landed.points, shares / shares.sum(), _MOST_COMPONENTS))

    def preference(points: np.ndarray, log_source: np.ndarray) -> np.ndarray:
        return aim(points) - log_source

    # Each screen must cover its share of the batch, whatever chance makes that.
    each = min(size, size // len(sources) + 100)
    per_draw = max(30, _CANDIDATES_ONCE_LANDED // each) if landed else 30
    screens = [screen(rng, one.with_tails(6, 1.2), preference, each, per_draw) for one in sources]
    kept = [one for one in screens if one]
    if len(kept) < len(sources):
        return None
    parts: dict[str, tuple[float, Component]] = {
        name: (0.9 / len(kept), one) for name, one in zip(_SCREENS, kept, strict=False)
    }
    parts["heavy tails"] = (0.07, climbed.with_tails(4, widen=1.1))
    parts["pooled shards"] = (0.02, seed.pooled)
    parts["prior"] = (0.01, seed.prior)
    scale_error = float(np.linalg.norm([one.scale_error for one in kept])) / len(kept)
    return Proposal(parts | scout_parts(scouts), scale_error=scale_error)


def corrected_proposal(
    rng: np.random.Generator,
    emulator: Emulator,
    fitted: Proposal,
    scouts: Sequence[Scout],
    size: int,
) -> Proposal:
    """For a posterior that the emulator cannot follow alone: it only improves a `fitted` proposal.

    False peaks get no draws that way, because the candidates come from real weights.
    """
    screened = screen(rng, fitted, lambda x, log_source: 0.7 * (emulator(x) - log_source), size, 15)
    parts = {name: (0.2 * share, fitted.parts[name][1]) for name, share in fitted.shares.items()}
    if screened is None:
        return Proposal(fitted.parts | scout_parts(scouts), fitted.flow_arrays)
    parts = {"emulator": (0.8, screened), **parts, **scout_parts(scouts)}
    return Proposal(parts, fitted.flow_arrays, screened.scale_error)


def climb(
    rng: np.random.Generator, aim: LogDensity, start: Gaussian, components: int = _MOST_COMPONENTS
) -> Mixture:
    """Fit a mixture to an emulator, by rounds of importance sampling that cost no likelihoods."""
    mixture = Mixture.of([start], 8)
    for _ in range(_CLIMB_STEPS):
        points = mixture.sample(rng, _CLIMB_DRAWS)
        log_weights = aim(points) - mixture.log_density(points)
        alive = np.isfinite(log_weights).sum()
        if alive < 100:
            break
        step = weights.tempering_power(log_weights, min(_CLIMB_ESS, alive / 2))
        shares = weights.normalise(step * log_weights)
        mixture = _fit_to(rng, points, shares, components).with_tails(8)
        if step == 1:
            break
    return mixture


def _favour_tails(landed: TrainingSet) -> LogDensity:
    """A heavy weight costs most where a parameter is far from its mean, so draw more there."""
    known = prior_quantiles(landed.points)
    mean = landed.weights @ known
    variance = landed.weights @ (known - mean) ** 2 + 1e-300

    def favour(points: np.ndarray) -> np.ndarray:
        squares = np.max((prior_quantiles(points) - mean) ** 2 / variance, axis=1)
        return np.minimum(np.log(np.hypot(1, squares / 5)), 3)

    return favour


def _fit_to(
    rng: np.random.Generator, points: np.ndarray, shares: np.ndarray, components: int
) -> Mixture:
    chosen, counts = np.unique(weights.resample(rng, shares, 4 * _CLIMB_ESS), return_counts=True)
    held_out = np.arange(len(chosen)) % 5 == 0
    return fit_mixture(rng, points[chosen], counts, held_out, components)
