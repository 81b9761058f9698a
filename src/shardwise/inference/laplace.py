"""Find a posterior's modes from several starts at once, and a normal density about each."""

import numpy as np

from shardwise.core.pool import Pool
from shardwise.numerics.gaussian import Gaussian

_MOST_STEPS, _NEAR, _LONGEST = 300, 0.02, 2.0
_MOST_FITS, _SAME = 12, 0.3


def modes(pool: Pool, starts: np.ndarray) -> tuple[list[Gaussian], np.ndarray]:
    """By BFGS: where each start ends, with a rough shape, and its height."""
    count, dimension = starts.shape
    found = pool.evaluate(starts, None, count)
    at, height, slope = starts.copy(), found.log_target, np.nan_to_num(found.gradients)
    inverse = np.eye(dimension) / (1 + np.abs(slope))[:, None]
    share, small = np.ones(count), np.zeros(count, int)
    for _ in range(_MOST_STEPS):
        step = np.einsum("cij,cj->ci", inverse, slope)
        # The curvature has to be learned along every axis before its promise counts.
        live = np.flatnonzero((small <= min(dimension, 10)) & (share > 1e-6) & (height > -np.inf))
        if not len(live):
            break
        longest = np.abs(step).max(axis=1) / (_LONGEST + np.abs(at).max(axis=1)) + 1e-300
        step = (step * (share * np.minimum(1, 1 / longest))[:, None])[live]
        found = pool.evaluate(at[live] + step, None, len(live))
        for own, moved, value, new in zip(
            live, step, found.log_target, found.gradients, strict=True
        ):
            if is_sound := np.isfinite([value, *new]).all():
                small[own] = (small[own] + 1) * (abs(value - height[own]) < _NEAR)
            if not (is_sound and value >= height[own]):
                share[own] /= 4
                continue
            inverse[own] = _updated(inverse[own], moved, slope[own] - new)
            at[own], height[own], slope[own] = at[own] + moved, value, new
            share[own] = min(4 * share[own], 1)
    return list(map(Gaussian.from_covariance, at, inverse)), height


def _updated(inverse: np.ndarray, step: np.ndarray, change: np.ndarray) -> np.ndarray:
    if (curvature := step @ change) <= 1e-12 * np.abs(step) @ np.abs(change):
        return 2 * inverse  # it is convex there, so steps may be longer
    left = np.eye(len(step)) - np.outer(step, change) / curvature
    return left @ inverse @ left.T + np.outer(step, step) / curvature


def fitted(rng: np.random.Generator, pool: Pool, shape: Gaussian) -> Gaussian:
    """The normal density whose slopes match the posterior's at its own draws, from a rough one."""
    dimension = len(shape.mean)
    white = np.linalg.qr(rng.standard_normal((-(-(dimension + 6) // 4) * 4, dimension)))[0]
    white = np.vstack([white, -white]) * len(white) ** 0.5
    best, bound = shape, -np.inf
    for _ in range(_MOST_FITS):
        found = pool.evaluate(points := shape.colour(white), None, len(white))
        own = found.log_target.mean() + shape.log_determinant
        if not (own > bound and np.isfinite(found.gradients).all()):
            if bound > -np.inf and distance(best, shape) < _SAME:
                break
            root = (shape.root + best.root) / 2 if bound > -np.inf else shape.root / 4
            shape = Gaussian((shape.mean + best.mean) / 2, root)
            continue
        best, bound = shape, own
        shape = Gaussian.fit_to_gradients(points, found.gradients, np.ones(len(points)))
        if distance(best, shape) < _SAME:
            return shape
    return best if bound > -np.inf else shape


def distance(one: Gaussian, other: Gaussian) -> float:
    """The larger of their shift, in standard deviations, and the logarithm of any stretch."""
    stretches = np.linalg.svd(one.inverse_root @ other.root, compute_uv=False)
    return float(max(np.abs(one.whiten(other.mean)).max(), np.abs(np.log(stretches)).max()))


def about_modes(rng: np.random.Generator, pool: Pool, rough: list[Gaussian]) -> list[Gaussian]:
    """A fitted shape for each rough one. Those that lie within an earlier fit share it."""
    found: list[Gaussian] = []
    for one in rough:
        near = (fit for fit in found if np.abs(fit.whiten(one.mean)).max() < 3)
        found.append(next(near, None) or fitted(rng, pool, one))
    return found
