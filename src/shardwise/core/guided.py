"""Proposals for models whose likelihood is emulated: a mixture, screened by the emulator."""

from collections.abc import Sequence

import numpy as np

from shardwise.core import weights
from shardwise.core.emulator import Emulator, LogDensity
from shardwise.core.gaussian import Gaussian
from shardwise.core.mixture import Mixture, fit_mixture
from shardwise.core.proposal import Component, Proposal, Seed, scout_parts
from shardwise.core.regions import Scout
from shardwise.core.screening import screen

_CLIMB_DRAWS, _CLIMB_STEPS, _CLIMB_ESS = 15_000, 5, 1000
_MOST_COMPONENTS = 8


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

    def inside(points: np.ndarray) -> np.ndarray:
        return np.where(log_prior(points) > -np.inf, source.log_density(points), -np.inf)

    screened = screen(rng, source, inside, size)
    if screened is None:
        return None
    parts = {"consensus and shards": (1.0, screened)} | scout_parts(scouts)
    return Proposal(parts, scale_error=screened.scale_error)


def guided_proposal(
    rng: np.random.Generator,
    emulator: Emulator,
    seed: Seed,
    scouts: Sequence[Scout],
    power: float,
    size: int,
) -> Proposal | None:
    """It aims at the emulated posterior to a `power` below one, to allow for its errors."""

    def guess(points: np.ndarray) -> np.ndarray:
        return power * emulator(points)

    mixture = _climb(rng, Gaussian.fit(emulator.points, emulator.weights), guess)
    screened = screen(rng, mixture.with_tails(6, widen=1.1), guess, size)
    if screened is None:
        return None
    parts: dict[str, tuple[float, Component]] = {
        "emulator": (0.9, screened),
        "heavy tails": (0.07, mixture.with_tails(4, widen=1.1)),
        "pooled shards": (0.02, seed.pooled),
        "prior": (0.01, seed.prior),
    }
    return Proposal(parts | scout_parts(scouts), scale_error=screened.scale_error)


def _climb(rng: np.random.Generator, start: Gaussian, guess: LogDensity) -> Mixture:
    """Fit a mixture to the guess, by rounds of importance sampling that cost no likelihoods."""
    mixture = Mixture.of([start], 8)
    for _ in range(_CLIMB_STEPS):
        points = mixture.sample(rng, _CLIMB_DRAWS)
        log_weights = guess(points) - mixture.log_density(points)
        alive = np.isfinite(log_weights).sum()
        if alive < 100:
            break
        power = weights.tempering_power(log_weights, min(_CLIMB_ESS, alive / 2))
        picked = weights.resample(rng, weights.normalise(power * log_weights), 4 * _CLIMB_ESS)
        chosen, counts = np.unique(picked, return_counts=True)
        held_out = np.arange(len(chosen)) % 5 == 0
        fit = fit_mixture(rng, points[chosen], counts, held_out, _MOST_COMPONENTS)
        mixture = fit.with_tails(8)
        if power == 1:
            break
    return mixture
