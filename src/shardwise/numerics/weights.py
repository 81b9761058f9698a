"""Importance weights: effective sample size, Pareto k, tempering and resampling."""

import numpy as np

BOUNDED = 10.0
"""Weights up to this many times their mean need no light tail."""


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


def least_effective_size(log_weights: np.ndarray, columns: np.ndarray) -> float:
    """Over columns, how many independent draws would be as precise (Owen 2013).

    That is for its mean, or for the share in either of its 5% tails.
    """
    shares, overall = normalise(log_weights), effective_size(log_weights)
    if overall == 0:
        return 0.0
    costs = _costs(shares[shares > 0], columns[shares > 0])
    least = float(1 / costs.max()) if costs.any() else overall
    # A handful of draws cannot show their own variance, and would seem precise.
    return least if overall >= 100 else min(least, overall)


def noisiest(log_weights: np.ndarray, columns: np.ndarray) -> int:
    """The column in which the heavy draws lie furthest out."""
    shares = normalise(log_weights)
    return int(np.argmax(_costs(shares[shares > 0], columns[shares > 0])))


def _costs(shares: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """For each column, one over its least effective size."""
    even = np.searchsorted(np.cumsum(shares), (np.arange(4000) + 0.5) / 4000)
    low, high = np.sort(columns[even], axis=0)[[200, -201]]
    costs = [shares**2 @ squared_scores(shares, columns)]
    for tail in (columns < low, columns > high):
        mass = shares @ tail
        variance = (1 - 2 * mass) * (shares**2 @ tail) + mass**2 * np.sum(shares**2)
        costs.append(variance / (0.05 * 0.95))
    return np.max(costs, axis=0)


def squared_scores(shares: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Each value's squared distance from its column's mean, in variances. Zero for a constant."""
    offsets = np.nan_to_num(columns - columns[shares.argmax()]).clip(-1e100, 1e100)
    squares = (offsets - shares @ offsets) ** 2
    return squares / np.maximum(shares @ squares, 1e-300)


def pareto_k(log_weights: np.ndarray) -> float:
    """Shape of the weights' upper tail (Vehtari et al. 2024). Infinite with too few weights.

    A test holds it equal to ArviZ's, whose import would add seconds to every run.
    """
    count = np.isfinite(log_weights).sum()
    size = int(min(count / 5, 3 * np.sqrt(count)))
    if size < 10:
        return np.inf
    top = np.exp(np.sort(log_weights)[-size - 1 :] - log_weights.max())
    excess = top[1:] - top[0]
    shape = fit_pareto(excess[None])[0].item()
    # The fit fails if a few draws hold everything, or if the largest weights are equal.
    return float(shape) if np.isfinite(shape) else np.inf


@np.errstate(all="ignore")
def fit_pareto(excess: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The shape and scale of each rising row, as columns (Zhang & Stephens 2009)."""
    size = excess.shape[1]
    count, quartile = 30 + int(np.sqrt(size)), excess[:, [int(size / 4 + 0.5) - 1]]
    rates = 1 / excess[:, -1:] + (1 - np.sqrt(count / (np.arange(count) + 0.5))) / (3 * quartile)
    # The mean of log(1 − rate × excess). Products of four spare most of the logarithms.
    fours = np.pad(excess.T, ((0, -size % 4), (0, 0))).reshape(4, -1, len(excess))
    shapes = np.stack([np.log((1 - r * fours).prod(0)).sum(0) for r in rates.T.copy()], 1) / size
    fits = size * (np.log(-rates / shapes) - shapes - 1)
    fits = np.exp(fits - fits.max(axis=1, keepdims=True))
    rate = np.sum(fits * rates, axis=1, keepdims=True) / fits.sum(axis=1, keepdims=True)
    shape = np.log1p(-rate * excess).mean(axis=1, keepdims=True)
    # A weak prior, worth ten draws, pulls the shape toward 0.5.
    return (size * shape + 5) / (size + 10), -shape / rate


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


def resample_evenly(
    rng: np.random.Generator, weights: np.ndarray, size: int, points: np.ndarray
) -> np.ndarray:
    """The same in the order of a k-d tree, so that a draw which is dropped has a neighbour kept.

    That takes out much of the noise which resampling adds (Gerber, Chopin & Whiteley 2019).
    """
    from scipy.spatial import KDTree  # slow to import

    live = np.flatnonzero(weights)
    order = live[KDTree(points[live].argsort(axis=0).argsort(axis=0), leafsize=1).indices]
    return np.sort(order[resample(rng, weights[order], size)])
