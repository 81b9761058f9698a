"""Find the neck of a funnel, and measure the mass in it that the draws lack.

A neck goes on, ever narrower, past where any proposal or chain can follow, and may hold several
percent of the mass while every diagnostic looks healthy. But at a fixed value of its scale the
other parameters are nearly normal, so each slice across it can be weighed on its own.
"""

import numpy as np

from shardwise.inference.bounds import Evaluate
from shardwise.numerics import weights
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import Mixture

_DEPTHS = np.array([0, 0.25, 0.5, 1, 1.5, 2.25, 3])
"""Of the slices beyond the draws' 5% quantile. A scale's axis is its logarithm."""
_FITS, _DRAWS, _LEAST_ESS = 4, 200, 10
_END = 0.002


def find(points: np.ndarray, log_target: np.ndarray, *, faint: bool) -> tuple[int, int] | None:
    """The axis along which equally weighted draws run into a neck, and its direction, −1 or 1.

    With `faint`, weaker signs are enough.
    """
    end, fewest, tail = (0.15, 50, 0.15) if faint else (0.03, 500, 0.3)
    # Copies of one heavy draw, which a neck is apt to hold, count once.
    top = np.unique(log_target, return_index=True)[1][-max(10, len(points) // 200) :]
    # The density is still climbing, which it is not against a hard bound.
    if len(points) < fewest or np.mean(log_target[top]) - log_target[top[0]] < 0.3:
        return None
    # The densest draws lie at one end of an axis, where in a regular posterior they are central.
    below = np.mean(points < np.median(points[top], axis=0), axis=0)
    from_end = np.minimum(below, 1 - below)
    for axis in np.argsort(from_end, kind="stable")[: np.sum(from_end < end)]:
        # That end is a long tail. For a log-scale, the data then allow scales near zero.
        q10, q25, q75, q90 = np.percentile(points[:, axis], [10, 25, 75, 90])
        if (q25 - q10 if below[axis] < 0.5 else q90 - q75) > tail:
            return int(axis), -1 if below[axis] < 0.5 else 1
    return None


def missing_share(
    rng: np.random.Generator, points: np.ndarray, axis: int, side: int, evaluate: Evaluate
) -> float | None:
    """Of the posterior, beyond where the draws end. None if the slices could not be weighed."""
    along, others = side * points[:, axis], np.delete(points, axis, axis=1)
    *inner, start, end = np.quantile(along, [0.6, 0.75, 0.87, 0.95, 1 - _END])
    places = np.append(inner, start + _DEPTHS)
    if not others.size or not np.all(np.diff(places) > 0):
        return None
    first = Gaussian.fit(others[along >= inner[1]])
    log_masses = _slices(rng, first, axis, side * places, evaluate)
    # Once a slice is negligible, so are those beyond it, however poorly they were weighed.
    negligible = np.flatnonzero(log_masses < np.nanmax(log_masses, initial=-np.inf) - 8)
    count = negligible[0] + 1 if len(negligible) else len(places)
    if np.isnan(log_masses[:count]).any():
        return None
    grid = np.linspace(places[0], places[count - 1], 2000)
    density = np.exp(np.interp(grid, places[:count], log_masses[:count] - np.nanmax(log_masses)))
    # The draws are taken to be right between their 60% and 95% quantiles.
    beyond = 0.35 * density[grid > end].sum() / density[grid < start].sum()
    return float(max(beyond - _END, 0) / (1 + beyond))


def follower(points: np.ndarray, axis: int, axes: list[str]) -> str | None:
    """The site whose spread follows `axis` most closely, if one does."""
    sites, follows = np.array(axes), {}
    some = points[:: max(len(points) // 1000, 1)]
    for name in dict.fromkeys(axes).keys() - {axes[axis]}:
        own = some[:, sites == name]
        spread = np.log(own.var(axis=1) if own.shape[1] > 1 else own[:, 0] ** 2 + 1e-300)
        follows[name] = abs(np.nan_to_num(np.corrcoef(spread, some[:, axis])[0, 1]))
    site = max(sorted(follows), key=follows.__getitem__, default="")
    return site if follows.get(site, 0) > 0.3 else None


def _slices(
    rng: np.random.Generator, first: Gaussian, axis: int, places: np.ndarray, evaluate: Evaluate
) -> np.ndarray:
    """The log of the marginal density at each place, by importance sampling. NaN if that failed."""
    dimension, shapes = len(first.mean), [first] * len(places)
    for fit in range(_FITS):
        is_last = fit == _FITS - 1
        size = max(_DRAWS * is_last, 2 * dimension + 20)
        parts = [Mixture.of([shape], max(30, 4 * dimension)) for shape in shapes]
        drawn = np.array([part.sample(rng, size) for part in parts])
        whole = np.insert(np.concatenate(drawn), axis, places.repeat(size), axis=1)
        found = evaluate(f"neck-{axis}-{fit}", whole, 0 if is_last else len(whole))
        if not is_last:
            slopes = np.delete(found.gradients, axis, axis=1).reshape(drawn.shape)
            shapes = list(map(_refitted, shapes, drawn, slopes))
    log_weights = found.log_target.reshape(len(places), -1)
    log_weights = log_weights - [one.log_density(x) for one, x in zip(parts, drawn, strict=True)]
    return np.array(
        [
            weights.log_mean(one)[0] if weights.effective_size(one) >= _LEAST_ESS else np.nan
            for one in log_weights
        ]
    )


def _refitted(shape: Gaussian, points: np.ndarray, slopes: np.ndarray) -> Gaussian:
    known = np.isfinite(slopes).all(axis=1)
    if known.sum() <= points.shape[1] + 5:
        return shape
    return Gaussian.fit_to_gradients(points[known], slopes[known], np.ones(known.sum()))
