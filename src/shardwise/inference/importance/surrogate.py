"""Draw from a surrogate of the posterior, which is learned from the likelihoods computed so far.

Weights that have collapsed say little, but every value behind them still says how high the
posterior is at one point. The surrogate only shapes proposals: weights use the true likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from shardwise.inference import tuning
from shardwise.inference.importance.regression import Network, fit_network
from shardwise.inference.state import History

_AXES_PER_STEP, _STRIDE = 4, 0.55
_CHANCE_OF_ZERO = 0.125
"""That of a low point which fails a cut by as much."""

type LogDensity = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Surrogate:
    log_prior: LogDensity
    network: Network
    """From the prior's quantiles, to the compressed log-likelihood and the excess over the cuts."""

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """The log-posterior, up to a constant."""
        values = self.log_prior(points)
        possible = np.flatnonzero(values > -np.inf)
        if len(possible):
            height, excess = self.network(ndtr(points[possible])).T
            height = tuning.DEPTH * np.sinh(np.clip(height / 2, -20, 20))
            # The cut is as soft as it is uncertain, and falls ever more slowly beyond.
            cut = 5 * np.log1p(np.logaddexp(0, excess / tuning.CUT_SOFTNESS - 1) / 5)
            values[possible] += height - cut
        return values


def fit_surrogate(
    rng: np.random.Generator, log_prior: LogDensity, history: History
) -> Surrogate | None:
    """None if too few points have a likelihood."""
    points = np.concatenate([one.query.points for one in history])
    heights = np.concatenate([one.found.values["log_likelihood"] for one in history])
    excess = np.concatenate([one.found.excess for one in history])
    usable = np.concatenate([np.isfinite(one.found.uncut) for one in history]) & (excess < np.inf)
    is_possible = np.concatenate([np.isfinite(one.found.log_prior) for one in history])
    zeros = points[is_possible & (heights == -np.inf)]
    if usable.sum() < tuning.FEWEST_KNOWN:
        return None
    # If hardly any point passes the cuts, those that come nearest stand in for them.
    excess -= max(0.0, np.sort(excess[usable])[tuning.FEWEST_KNOWN // 4])
    usable &= excess < tuning.FAR_OUTSIDE
    points, heights, excess = points[usable], heights[usable], excess[usable]
    depth = (heights[excess <= 0].max() - heights) / tuning.DEPTH
    # While few points are high, "low" is judged against the best tenth.
    reach = max(1.0, np.quantile(depth, 0.1))
    chances = (1 + np.maximum(depth, 0) / reach + 2 * np.maximum(excess, 0)) ** -1.5
    targets = np.column_stack([-2 * np.arcsinh(depth), np.maximum(excess, -1)])
    # A likelihood can rise right up to an edge, as an upper limit's does to the largest value, and
    # would seem to rise on beyond it. So a zero counts as failing a cut, no higher than the best.
    is_ceiling = np.repeat([[False, False], [True, False]], [len(points), len(zeros)], axis=0)
    points = np.vstack([points, zeros])
    targets = np.vstack([targets, np.tile([0.0, 1.0], (len(zeros), 1))])
    chances = np.append(chances, np.full(len(zeros), _CHANCE_OF_ZERO))
    start = history[-1].query.learned.get("surrogate")
    steps = int(np.clip(len(points) * tuning.STEPS_PER_POINT, *tuning.TRAINING_STEPS))
    network = fit_network(rng, ndtr(points), targets, chances, steps, start, is_ceiling)
    return Surrogate(log_prior, network)


def explore(
    rng: np.random.Generator, surrogate: Surrogate, particles: np.ndarray, stops: int
) -> np.ndarray:
    """Move particles over the surrogate, which costs no likelihoods. Returns where they stop.

    The steps are Metropolis ones by differential evolution, each along a few axes (ter Braak 2006).
    """
    heights, path = surrogate(particles), []
    count, dimension = particles.shape
    for step in range(1, (stops + 1) * tuning.EXPLORING_STEPS + 1):
        along = rng.random(particles.shape) < _AXES_PER_STEP / dimension
        apart = particles[rng.permutation(count)] - particles[rng.permutation(count)]
        moved = particles + _STRIDE * along * apart
        found = surrogate(moved)
        with np.errstate(invalid="ignore"):
            take = np.log(rng.random(count)) < tuning.FLATTENING * (found - heights)
        particles, heights = (
            np.where(take[:, None], moved, particles),
            np.where(take, found, heights),
        )
        if step % tuning.EXPLORING_STEPS == 0 and step > tuning.EXPLORING_STEPS:
            path.append(particles)
    return np.concatenate(path) if path else particles
