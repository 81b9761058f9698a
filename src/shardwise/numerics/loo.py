"""Leave-one-out by Pareto-smoothed importance sampling (Vehtari, Gelman & Gabry 2017)."""

import numpy as np

from shardwise.numerics.weights import fit_pareto, log_sum_exp
from shardwise.types import Arrays

_FEWEST_IN_TAIL = 5
_ROWS_AT_ONCE = 128  # whose values stay in the processor's cache


def psis_loo(log_likelihood: np.ndarray) -> Arrays:
    """From (observation, draw): `elpd`, `lppd` and `pareto_k` of each observation.

    Leaving one out weights each draw by 1/L. The largest weights are replaced by the quantiles of
    a generalised Pareto distribution that is fitted to them. A test holds this equal to ArviZ's.
    """
    starts = range(0, len(log_likelihood), _ROWS_AT_ONCE)
    parts = [_psis_loo(log_likelihood[at : at + _ROWS_AT_ONCE]) for at in starts]
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@np.errstate(all="ignore")
def _psis_loo(log_likelihood: np.ndarray) -> Arrays:
    draws = log_likelihood.shape[1]
    size = int(min(draws / 5, 3 * np.sqrt(draws)))
    ordered = np.array(log_likelihood, float, order="C")  # but only as far as the tail goes
    ordered.partition(size)
    ordered[:, :size].sort()
    weights, peak = np.exp(ordered[:, :1] - ordered), ordered.max(axis=1)
    lppd = peak + np.log(np.exp(ordered - peak[:, None], dtype=np.float32).mean(axis=1))
    tail, cutoff = weights[:, :size][:, ::-1], weights[:, size : size + 1]
    can_fit = size >= _FEWEST_IN_TAIL
    shape, scale = fit_pareto(tail - cutoff) if can_fit else np.full((2, 1, 1), np.nan)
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
