"""Look for modes that no chain started in, by restarting every other chain from far away.

Annealing would do this too, but it drives chains out of narrow modes and into wide ones.
"""

import numpy as np

from shardwise.inference.hmc.metric import Metric

_NEAREST, _FARTHEST = 3.0, 50.0  # of a restart from a known point, in units of the local width


def restarts(
    rng: np.random.Generator, starts: np.ndarray, known: np.ndarray, metric: Metric, count: int
) -> np.ndarray:
    """Points around `known` ones, and if the first `starts` were spread out, as spread as those."""
    noise = rng.standard_normal((count, starts.shape[1]))
    reach = np.exp(rng.uniform(np.log(_NEAREST), np.log(_FARTHEST), (count, 1)))
    around = known[rng.integers(len(known), size=count)] + reach * metric.colour(noise)
    as_started = starts.mean(axis=0) + starts.std(axis=0) * noise
    return np.where(
        (rng.random((count, 1)) < 0.5) & np.ptp(starts, axis=0).all(), as_started, around
    )


def are_sound(log_density: np.ndarray, runs: np.ndarray, typical: float) -> np.ndarray:
    """Which chains, with their latest `runs` of positions, still move and are not far too low."""
    high_enough = log_density > typical - 20 - 3 * runs.shape[2]
    return high_enough & (np.ptp(runs[:, runs.shape[1] // 2 :], axis=1) > 0).all(axis=1)


def most_apart(found: np.ndarray, taken: np.ndarray, metric: Metric, count: int) -> np.ndarray:
    """`count` of the points `found`, each as far as can be from those `taken` before it."""
    white, nearest, chosen = metric.whiten(found), np.full(len(found), np.inf), []
    for point in metric.whiten(taken):
        nearest = np.minimum(nearest, np.sum((white - point) ** 2, axis=1))
    for _ in range(count):
        chosen.append(int(nearest.argmax()))
        nearest = np.minimum(nearest, np.sum((white - white[chosen[-1]]) ** 2, axis=1))
    return found[chosen]
