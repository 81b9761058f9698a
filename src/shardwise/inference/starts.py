"""Where the chains of a shard, or of an independent fit, start."""

from collections.abc import Callable

import numpy as np

from shardwise.core.space import Space

_START_ATTEMPTS = 200
_HOPELESS = 1e6
"""A start whose log-density is this many times that of the origin is too far out to return."""


def find_starts(
    rng: np.random.Generator,
    log_density: Callable[[np.ndarray], np.ndarray],
    space: Space,
    chains: int,
    best_of: int = 1,
    given: list[float | None] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """A point for each chain, and its log-density, which is −inf if no finite one was found.

    `log_density` takes one point per chain. Alternate chains start near the prior's centre, which
    is safe under a vague prior, and anywhere in it, which finds distant modes, unless the axes
    are so many that it would take them too long to return. Along those with a `given` value, all
    start there.
    """
    mean, wide = np.array(space.prior_mean), space.prior_spread
    spread = np.where(
        np.arange(chains)[:, None] % 2 * (not space.is_large), wide, np.minimum(wide, 1.0)
    )
    fixed = np.array(given or [None] * len(mean), float)
    mean, spread = np.where(np.isnan(fixed), mean, fixed), spread * np.isnan(fixed)
    best = np.tile(mean, (chains, 1))
    best_value, found = np.full(chains, -np.inf), np.zeros(chains, dtype=int)
    for attempt in range(_START_ATTEMPTS * best_of):
        stretch = np.exp(rng.uniform(-3, 3)) if attempt > 20 * best_of else 1.0
        points = mean + stretch * spread * rng.standard_normal(spread.shape)
        values = log_density(points)
        usable = np.isfinite(values) & (found < best_of)
        better = usable & (values > best_value)
        best[better], best_value[better] = points[better], values[better]
        found += usable
        if found.min() >= best_of:
            break
    origin = np.broadcast_to(np.nan_to_num(fixed), best.shape)
    at_origin = log_density(origin.copy())
    is_lost = np.isfinite(at_origin) & (best_value < at_origin - _HOPELESS * (1 + abs(at_origin)))
    if is_lost.any() and not space.is_large:
        points = origin + _moderate(log_density, origin, at_origin, np.minimum(spread, 1.0), rng)
        values = log_density(points)
        better = is_lost & (values > best_value)
        best[better], best_value[better] = points[better], values[better]
    return best, best_value


def _moderate(
    log_density: Callable[[np.ndarray], np.ndarray],
    origin: np.ndarray,
    at_origin: np.ndarray,
    spread: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Random steps, shortened along each axis until they no more than double the log-density.

    The slope of a covariate in the billions has to start a billion times nearer zero than the rest.
    """
    steps = spread * rng.standard_normal(spread.shape)
    for axis, along in enumerate(np.eye(steps.shape[1])):
        for _ in range(30):
            change = np.abs(log_density(origin + along * steps) - at_origin)
            too_long = np.isfinite(at_origin) & ~(change < 1 + np.abs(at_origin))
            if not too_long.any():
                break
            steps[too_long, axis] /= 10
    return steps
