"""Predict the log-posterior from the likelihoods that earlier rounds have computed.

Weights that have collapsed say little, but every value behind them still says how high the
posterior is at one point. So a regression learns its shape from far fewer points than a fit to
weighted draws does. The prediction only shapes proposals: weights use the true likelihood.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardwise.core.gaussian import Gaussian
from shardwise.core.ripples import Ripples, fit_ripples
from shardwise.core.surface import COARSE, PLAIN, RICH, Surface, fit_surface

_FEWEST_POINTS = 200
_MOST_POINTS = 10_000
_DEPTH = 10.0  # errors count for less at points that lie this many nats below the best
_FAR_OUTSIDE = 2.0  # the excess beyond which the likelihood's values are too noisy to use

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

    def only(self, rows: np.ndarray) -> "Known":
        return Known(
            self.log_prior, self.points[rows], self.log_likelihood[rows], self.excess[rows]
        )


@dataclass(frozen=True)
class _Fit:
    surface: Surface
    ripples: Ripples
    root_misfit: Surface
    """Of √|misfit|, which is nearly Gaussian. The misfit is large where a likelihood is jagged."""

    def __call__(self, quantiles: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values, their standard errors, and the sd of the misfit near each."""
        misfit = (np.maximum(self.root_misfit(quantiles)[0], 0) / 0.82) ** 2
        values, errors = self.surface(quantiles)
        return values + self.ripples(quantiles), errors, misfit


@dataclass(frozen=True)
class Emulator:
    log_prior: LogDensity
    log_likelihood: _Fit
    margin: _Fit | None
    """Minus the excess, if the cuts matter."""
    spread: Gaussian
    """Of the highest points that it was fitted to."""
    top: float
    """The highest log-posterior among those."""
    tolerance: float
    """The error, in nats, up to which a prediction is taken as it is."""

    def __call__(self, points: np.ndarray) -> np.ndarray:
        """Relative to `top`."""
        values = self.log_prior(points)
        possible = np.flatnonzero(values > -np.inf)
        if len(possible) == 0:
            return values
        quantiles = prior_quantiles(points[possible])
        height, error, misfit = self.log_likelihood(quantiles)
        height += values[possible] - self.top
        # Polynomials have false peaks where there are no points, so ignorance counts as depth.
        height = np.where(height > 0, height / (1 + (error / self.tolerance) ** 2), height)
        values[possible] = height - 4 * np.maximum(error - self.tolerance, 0)
        # Where the fit is rough, some points lie well above it, and would get heavy weights.
        values[possible] += np.minimum(misfit + misfit**2 / 2, 3)
        if self.margin:
            # The edge is as soft as it is uncertain, and falls ever more slowly beyond.
            margin, error, misfit = self.margin(quantiles)
            softness = 1.5 * np.maximum(error / 2, np.minimum(misfit, 0.2))
            values[possible] -= 5 * np.log1p(np.logaddexp(0, -margin / softness - 1) / 5)
        return values


def fit_emulator(known: Known, *, rich: bool = False) -> Emulator | None:
    """None if too few points have a likelihood. A `rich` one takes three times as long."""
    heights = known.log_prior(known.points) + known.log_likelihood
    usable = np.flatnonzero(np.isfinite(heights) & (known.excess < np.inf))
    if len(usable) < _FEWEST_POINTS:
        return None
    # If hardly any point passes the cuts, those that come nearest stand in for them.
    excess = known.excess - max(0.0, np.sort(known.excess[usable])[_FEWEST_POINTS // 4])
    top = heights[usable[excess[usable] <= 0]].max()
    usable = usable[excess[usable] < _FAR_OUTSIDE]
    # Low points are thinned no more than high ones, as they are what rules out false peaks.
    count = min(len(usable), _MOST_POINTS * (2 if rich else 1))
    chosen = usable[np.argsort(-heights[usable])[np.arange(count) * len(usable) // count]]
    depth = np.maximum(top - heights[chosen], 0)
    reach = max(_DEPTH, depth[min(count // 4, 300)] / 2)
    weights = (1 + depth / reach + 2 * np.maximum(excess[chosen], 0)) ** -3

    # The likelihood is a function of the prior's quantiles, which end where the prior does.
    quantiles = prior_quantiles(known.points[chosen])
    high = np.flatnonzero(weights >= min(0.04, np.sort(weights)[-min(count, _FEWEST_POINTS)]))

    def fit(values: np.ndarray) -> _Fit:
        surface = fit_surface(quantiles, values, weights, RICH if rich else PLAIN)
        near = quantiles[high]
        residuals = values[high] - surface(near)[0]
        root_misfit = fit_surface(near, np.abs(residuals) ** 0.5, np.ones(len(high)), COARSE)
        return _Fit(surface, fit_ripples(near, residuals), root_misfit)

    cuts_matter = weights @ (known.excess[chosen] > 0) > 0.01 * weights.sum()
    return Emulator(
        known.log_prior,
        fit(known.log_likelihood[chosen]),
        fit(-known.excess[chosen]) if cuts_matter else None,
        Gaussian.fit(known.points[chosen], weights),
        top,
        reach / _DEPTH,
    )


def prior_quantiles(points: np.ndarray) -> np.ndarray:
    from scipy.special import ndtr  # slow to import, for the jobs that fit no emulator

    return ndtr(points)
