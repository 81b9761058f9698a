"""Sequential Monte Carlo, for a prior that is a standard normal cut by constraints.

Particles pass from the prior to the posterior through tempered likelihoods, and between those
each takes Metropolis steps (Del Moral, Doucet & Jasra 2006). The steps are Crank–Nicolson ones
about a Student t fit to all particles (Grumitt, Karamanis & Seljak 2024). They need no gradient,
and evaluate many points at once, which is where a Monte Carlo likelihood is fastest.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardwise.numerics import weights
from shardwise.numerics.gaussian import Gaussian

PARTICLES, _STEPS = 256, 4
_KEPT = 0.5  # of the particles, as an effective number, by each rise in temperature
_FREEDOM, _ACCEPTANCE = 8.0, 0.3
_MOST_STAGES = 60
_PRIOR_TRIES = 16

type AtPoints = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class State:
    points: np.ndarray
    log_likelihood: np.ndarray
    power: float = 0.0
    """Of the likelihood. At 1 the particles follow the posterior."""
    stride: float = 0.8
    stage: int = 0


def start(
    rng: np.random.Generator, log_prior: AtPoints, log_likelihood: AtPoints, dimension: int
) -> State:
    """From the prior. If no point of many has a likelihood, all of the state's are −inf."""
    points, values = np.zeros((0, dimension)), np.zeros(0)
    for _ in range(_PRIOR_TRIES):
        more = np.zeros((0, dimension))
        while len(more) < PARTICLES:
            candidates = rng.standard_normal((16 * PARTICLES, dimension))
            more = np.concatenate([more, candidates[np.isfinite(log_prior(candidates))]])
        points = np.concatenate([points, more[:PARTICLES]])
        values = np.append(values, _finite(log_likelihood(more[:PARTICLES])))
        if np.isfinite(values).sum() >= PARTICLES / 2:
            break
    return State(points, values)


def step(
    rng: np.random.Generator, log_prior: AtPoints, log_likelihood: AtPoints, state: State
) -> State:
    """Raise the power as far as the particles allow, resample them, and move them."""
    left, alive = 1 - state.power, np.isfinite(state.log_likelihood).sum()
    share = weights.tempering_power(left * state.log_likelihood, _KEPT * alive)
    share = share if state.stage < _MOST_STAGES else 1.0
    power = 1.0 if share == 1 else state.power + share * left
    shares = weights.normalise(share * left * state.log_likelihood)
    fit = Gaussian.fit(state.points, shares)
    chosen = weights.resample(rng, shares, PARTICLES)
    points, values, stride = state.points[chosen], state.log_likelihood[chosen], state.stride
    freedom = _FREEDOM + points.shape[1]

    def spread(points: np.ndarray) -> np.ndarray:
        return _FREEDOM + np.sum(fit.whiten(points) ** 2, axis=1)

    def over_student(points: np.ndarray, values: np.ndarray) -> np.ndarray:
        return log_prior(points) + power * values + freedom / 2 * np.log(spread(points))

    for _ in range(_STEPS):
        scale = np.sqrt(spread(points) / rng.chisquare(freedom, PARTICLES))[:, None]
        noise = scale * rng.standard_normal(points.shape)
        moved = fit.colour(np.sqrt(1 - stride**2) * fit.whiten(points) + stride * noise)
        found, possible = np.full(PARTICLES, -np.inf), np.isfinite(log_prior(moved))
        if possible.any():
            found[possible] = _finite(log_likelihood(moved[possible]))
        gain = over_student(moved, found) - over_student(points, values)
        take = np.log(rng.random(PARTICLES)) < gain
        points, values = np.where(take[:, None], moved, points), np.where(take, found, values)
        stride = min(stride * np.exp(take.mean() - _ACCEPTANCE), 1.0)
    return State(points, values, power, stride, state.stage + 1)


def _finite(values: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(values), values, -np.inf)
