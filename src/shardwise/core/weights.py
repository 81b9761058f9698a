"""Importance weights: effective sample size, Pareto k, tempering and resampling."""

import numpy as np

_NEARLY_EQUAL = 10.0  # no weight is more than this many times the mean


def log_sum_exp(values: np.ndarray, axis: int | None = None) -> np.ndarray:
    peak = np.max(values, axis=axis, keepdims=True, initial=-np.inf)
    peak = np.where(np.isfinite(peak), peak, 0.0)
    with np.errstate(divide="ignore"):
        return np.log(np.exp(values - peak).sum(axis=axis)) + np.squeeze(peak, axis=axis)


def normalise(log_weights: np.ndarray) -> np.ndarray:
    """Weights that sum to one, or zeros if no draw has any weight."""
    total = log_sum_exp(log_weights)
    return np.exp(log_weights - total) if np.isfinite(total) else np.zeros(len(log_weights))


def effective_size(log_weights: np.ndarray) -> float:
    """Kish's effective sample size, (Σw)² / Σw²."""
    squares = np.sum(normalise(log_weights) ** 2)
    return float(1 / squares) if squares > 0 else 0.0


def log_mean(log_weights: np.ndarray) -> tuple[float, float]:
    """The log of the mean weight, which estimates the log-evidence, and its standard error."""
    size, effective = len(log_weights), effective_size(log_weights)
    if effective == 0:
        return -np.inf, np.inf
    error = np.sqrt(max(1 / effective - 1 / size, 0.0))
    return float(log_sum_exp(log_weights) - np.log(size)), float(error)


def pareto_k(log_weights: np.ndarray) -> float:
    """Shape of the weights' upper tail (Vehtari et al. 2024). Infinite with too few weights."""
    finite = log_weights[np.isfinite(log_weights)]
    if len(finite) < 50:
        return np.inf
    if finite.max() - log_mean(finite)[0] < np.log(_NEARLY_EQUAL):
        # The fit is blind to scale, and reads ripples of a few percent on nearly equal weights as
        # a heavy tail. Log-normal noise drowns ripples, and leaves the shape of a real power-law
        # tail as it is (Breiman's lemma).
        finite = finite + np.random.default_rng(0).normal(0, 0.3, len(finite))
    return _tail_shape(finite)


def _tail_shape(log_weights: np.ndarray) -> float:
    """The generalised Pareto fit of Zhang & Stephens 2009.

    A test holds this equal to ArviZ's, whose import would add two seconds to every round.
    """
    size = int(min(len(log_weights) / 5, 3 * np.sqrt(len(log_weights))))
    top = np.exp(np.sort(log_weights)[-size - 1 :] - log_weights.max())
    excess = top[1:] - top[0]
    quartile = excess[int(size / 4 + 0.5) - 1]
    if quartile < 1e-300:  # a few draws hold everything
        return np.inf
    count = 30 + int(np.sqrt(size))
    rates = 1 / excess[-1] + (1 - np.sqrt(count / (np.arange(count) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-np.outer(rates, excess)).mean(axis=1)
    rate = normalise(size * (np.log(-rates / shapes) - shapes - 1)) @ rates
    # A weak prior, worth ten draws, pulls the estimate toward 0.5.
    return float((np.log1p(-rate * excess).sum() + 5) / (size + 10))


def tempering_power(log_weights: np.ndarray, wanted: float) -> float:
    """The largest power, up to 1, of the weights that leaves an effective size of `wanted`."""
    if effective_size(log_weights) >= wanted:
        return 1.0
    low, high = -60.0, 0.0  # bounds on the log of the power
    for _ in range(30):
        middle = (low + high) / 2
        if effective_size(np.exp(middle) * log_weights) >= wanted:
            low = middle
        else:
            high = middle
    return float(np.exp(low))


def resample(rng: np.random.Generator, weights: np.ndarray, size: int) -> np.ndarray:
    """Systematic resampling. The indices ascend, so copies of one draw are neighbours."""
    cumulative = np.cumsum(weights)
    marks = (rng.random() + np.arange(size)) / size * cumulative[-1]
    return np.minimum(np.searchsorted(cumulative, marks, side="right"), np.flatnonzero(weights)[-1])
