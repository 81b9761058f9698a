"""Leave-one-out by Pareto-smoothed importance sampling (Vehtari, Gelman & Gabry 2017)."""

import numpy as np

from shardwise.numerics.weights import log_sum_exp
from shardwise.types import Arrays

_FEWEST_IN_TAIL = 5


@np.errstate(all="ignore")
def psis_loo(log_likelihood: np.ndarray) -> Arrays:
    """From (observation, draw): `elpd`, `lppd` and `pareto_k` of each observation.

    Leaving one out weights each draw by 1/L. The largest weights are replaced by the quantiles of
    a generalised Pareto distribution that is fitted to them. A test holds this equal to ArviZ's.
    """
    draws = log_likelihood.shape[1]
    size = int(min(draws / 5, 3 * np.sqrt(draws)))
    ordered = np.sort(log_likelihood, axis=1).astype(float)
    weights = np.exp(ordered[:, :1] - ordered)
    lppd = log_sum_exp(ordered, axis=1) - np.log(draws)
    tail, cutoff = weights[:, :size][:, ::-1], weights[:, size : size + 1]
    shape, scale = _fit(tail - cutoff) if size >= _FEWEST_IN_TAIL else np.full((2, 1, 1), np.nan)
    chances = np.log1p(-(np.arange(size) + 0.5) / max(size, 1))
    smoothed = np.minimum(cutoff + scale * np.expm1(-shape * chances) / shape, 1)
    smoothed = np.where(np.isfinite(smoothed), smoothed, tail)
    # An unchanged weight times its likelihood is the same for every draw.
    log_ratios = np.log(smoothed) + ordered[:, :size][:, ::-1] - ordered[:, :1]
    above = np.logaddexp(np.log(draws - size), log_sum_exp(log_ratios, axis=1))
    elpd = ordered[:, 0] + above - np.log(smoothed.sum(axis=1) + weights[:, size:].sum(axis=1))
    # Equal weights have no tail to fit, and need none.
    unfitted = np.where(cutoff[:, 0] > 0.5, 0.0, np.inf)
    pareto_k = np.where(np.isfinite(shape[:, 0]), shape[:, 0], unfitted)
    return {"elpd": elpd, "lppd": lppd, "pareto_k": pareto_k}


def largest_reliable_k(draws: int) -> float:
    return float(min(1 - 1 / np.log10(max(draws, 11)), 0.7))


def _fit(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale of each rising row, as columns (Zhang & Stephens 2009)."""
    size = excess.shape[1]
    count, quartile = 30 + int(np.sqrt(size)), excess[:, [int(size / 4 + 0.5) - 1]]
    rates = 1 / excess[:, -1:] + (1 - np.sqrt(count / (np.arange(count) + 0.5))) / (3 * quartile)
    shapes = np.stack([np.log1p(-rate[:, None] * excess).mean(axis=1) for rate in rates.T], 1)
    fits = size * (np.log(-rates / shapes) - shapes - 1)
    fits = np.exp(fits - fits.max(axis=1, keepdims=True))
    rate = np.sum(fits * rates, axis=1, keepdims=True) / fits.sum(axis=1, keepdims=True)
    shape = np.log1p(-rate * excess).mean(axis=1, keepdims=True)
    # A weak prior, worth ten draws, pulls the shape toward 0.5.
    return (size * shape + 5) / (size + 10), -shape / rate
