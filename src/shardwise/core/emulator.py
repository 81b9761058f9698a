"""Predict the log-posterior from the likelihoods that earlier rounds have computed.

Weights that have collapsed say little, but every value behind them still says how high the
posterior is at one point. So a regression learns its shape from far fewer points than a fit to
weighted draws does. The prediction only shapes proposals: weights use the true likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from shardwise.core.surface import Surface, fit_surface

_FEWEST_POINTS = 200
_MOST_POINTS = 10_000
_DEPTH = 10.0  # errors count for less at points that lie this many nats below the best
_FAR_OUTSIDE = 1.5  # the excess beyond which the likelihood's values are too noisy to use

type LogDensity = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Known:
    """What was computed, in a space where the prior is a standard normal cut by constraints."""

    log_prior: LogDensity
    points: np.ndarray
    log_likelihood: np.ndarray
    """Before any cut."""
    excess: np.ndarray
    """The logarithm of the factor by which a point fails the cuts. Negative if it passes."""


@dataclass(frozen=True)
class Emulator:
    log_prior: LogDensity
    log_likelihood: Surface
    excess: Surface | None
    points: np.ndarray
    weights: np.ndarray
    """Of the points that it was fitted to: nearly one for the highest."""
    tolerance: float
    """The error, in nats, up to which a prediction is taken as it is."""

    def __call__(self, points: np.ndarray) -> np.ndarray:
        values = self.log_prior(points)
        possible = np.flatnonzero(values > -np.inf)
        if len(possible) == 0:
            return values
        quantiles = ndtr(points[possible])
        height, error = self.log_likelihood(quantiles)
        # Polynomials have false peaks where there are no points, so ignorance counts as depth.
        values[possible] += height - 4 * np.maximum(error - self.tolerance, 0)
        if self.excess:
            # The edge is as soft as it is uncertain, and falls ever more slowly beyond.
            excess, error = self.excess(quantiles)
            values[possible] -= 10 * np.log1p(np.logaddexp(0, excess / error / 1.5 - 1) / 10)
        return values


def fit_emulator(known: Known) -> Emulator | None:
    """None if too few points have a likelihood."""
    heights = known.log_prior(known.points) + known.log_likelihood
    usable = np.flatnonzero(np.isfinite(heights) & (known.excess < np.inf))
    if len(usable) < _FEWEST_POINTS:
        return None
    # If hardly any point passes the cuts, those that come nearest stand in for them.
    excess = known.excess[usable]
    excess = excess - max(0.0, np.sort(excess)[_FEWEST_POINTS // 4])
    depth = np.maximum(heights[usable][excess <= 0].max() - heights[usable], 0)
    depth = np.where(excess < _FAR_OUTSIDE, depth, np.inf)
    order = np.argsort(depth, kind="stable")[: min(_MOST_POINTS, np.isfinite(depth).sum())]
    chosen, depth = usable[order], depth[order]
    reach = max(_DEPTH, depth[min(len(depth) // 4, 300)] / 2)
    weights = (1 + depth / reach + 2 * np.maximum(excess[order], 0)) ** -4

    # The likelihood is a function of the prior's quantiles, which end where the prior does.
    quantiles = ndtr(known.points[chosen])
    log_likelihood = fit_surface(quantiles, known.log_likelihood[chosen], weights)
    cuts_matter = weights @ (known.excess[chosen] > 0) > 0.01 * weights.sum()
    cuts = fit_surface(quantiles, known.excess[chosen], weights) if cuts_matter else None
    return Emulator(
        known.log_prior, log_likelihood, cuts, known.points[chosen], weights, reach / _DEPTH
    )
