"""Follow every separate region that shard chains visited, until its mass is known.

Importance sampling cannot see a mode that its proposal lacks, and refitting to noisy weights can
drop one. So where chains disagree, each region keeps a small proposal component of its own, a
scout. A scout adapts to its own draws alone, climbing to the local mode of the full posterior
however little weight it has at first.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardwise.core import weights
from shardwise.core.gaussian import Gaussian
from shardwise.core.mixture import Mixture

MAX_REGIONS = 32
_SEPARATE = 4.0  # in standard deviations of the difference, along any one axis
_SAME = 1.5
_SHARDS_PER_VISIT = 16


@dataclass(frozen=True)
class Scout:
    shape: Gaussian
    chains: int
    """How many shard chains led here."""
    best: float = -np.inf
    """The highest log-density that it has found."""
    settled: bool = False

    @property
    def component(self) -> Mixture:
        return Mixture.of([self.shape], max(5, len(self.shape.mean) / 2))


def group_chains(chains: np.ndarray, separation: float | None = None) -> list[list[int]]:
    """Group chains of shape (chain, draw, d) that overlap. The largest groups come first."""
    groups = _group(chains.mean(axis=1), chains.var(axis=1), separation or _SEPARATE)
    return sorted(groups, key=len, reverse=True)


def widely_visited(groups: list[list[int]], shard_of_chain: np.ndarray) -> list[list[int]]:
    """A mode of the whole posterior is one in many shards. The rest are single shards' quirks."""
    fewest = len(set(shard_of_chain)) // _SHARDS_PER_VISIT
    return [group for group in groups if len(set(shard_of_chain[group])) >= fewest]


def advance(
    scout: Scout,
    points: np.ndarray,
    log_target: np.ndarray,
    gradients: np.ndarray | None,
    local_mode: Callable[[], Gaussian | None] | None = None,
    highest: float = -np.inf,
) -> Scout:
    """Move a scout on, given its own draws of the last round.

    `local_mode` says where those lead. Its steps are long, so a scout that has one also stops once
    it gains little beside its distance from the `highest` density of the whole round.
    """
    finite = np.isfinite(log_target)
    if scout.settled or len(points) == 0:
        return scout
    if not finite.any():
        return replace(scout, settled=True)
    points, log_target = points[finite], log_target[finite]
    log_weights = log_target - scout.component.log_density(points)
    best = float(log_target.max())
    measured = weights.effective_size(log_weights) >= max(10, len(points) / 10)
    least_gain = max(0.5, (highest - best) / 20) if local_mode else 0.5
    if measured or best < scout.best + least_gain:
        return replace(scout, best=best, settled=True)
    if local_mode and (found := local_mode()):
        # It stays as wide as its step was long. At the mode's own width it would only crawl on.
        step = np.diag((found.mean - scout.shape.mean) ** 2) / 4
        shape = Gaussian.from_covariance(found.mean, found.covariance + step)
        return replace(scout, shape=shape, best=best)

    dimension = points.shape[1]
    wanted = min(len(points) / 2, max(20, 3 * dimension))
    tempered = weights.normalise(weights.tempering_power(log_weights, wanted) * log_weights)
    if gradients is not None:
        known = np.isfinite(gradients[finite]).all(axis=1)
        if known.sum() > 2 * dimension + 10:
            slopes = gradients[finite][known]
            shape = Gaussian.fit_to_gradients(points[known], slopes, np.sqrt(tempered[known]))
            return replace(scout, shape=shape, best=best)
    shape = Gaussian.fit(points, tempered) if len(points) >= 10 else scout.shape
    return replace(scout, shape=shape, best=best)


def merge_scouts(scouts: Sequence[Scout]) -> list[Scout]:
    """Keep the best of scouts that have arrived at the same place."""
    if not scouts:
        return []
    means = np.array([scout.shape.mean for scout in scouts])
    variances = np.array([np.diag(scout.shape.covariance) for scout in scouts])
    merged = []
    for group in _group(means, variances, _SAME):
        members = [scouts[index] for index in group]
        leader = max(members, key=lambda scout: scout.best)
        merged.append(replace(leader, chains=sum(scout.chains for scout in members)))
    return merged if len(merged) > 1 else []


def lone_modes(scouts: Sequence[Scout], points: np.ndarray, point_weights: np.ndarray) -> int:
    """Count the weighty modes that only one chain found, if there are several modes.

    As with species seen once, such modes suggest that others were never seen at all.
    """
    if not scouts:
        return 0
    nearest = np.argmax([scout.component.log_density(points) for scout in scouts], axis=0)
    mass = np.bincount(nearest, point_weights, len(scouts))
    weighty = np.flatnonzero(mass > 0.02)
    found = [Gaussian.fit(points[nearest == j], point_weights[nearest == j]) for j in weighty]
    means = np.array([part.mean for part in found])
    variances = np.array([np.diag(part.covariance) for part in found])
    modes = _group(means, variances, _SEPARATE)
    chains = [sum(scouts[weighty[index]].chains for index in mode) for mode in modes]
    return chains.count(1) if len(modes) > 1 else 0


def _group(means: np.ndarray, variances: np.ndarray, limit: float) -> list[list[int]]:
    """Narrow members lead, so that one wide member cannot join two separate groups."""
    variances = variances + 1e-300
    groups: list[list[int]] = []
    for index in np.argsort(np.log(variances).sum(axis=1), kind="stable"):
        leaders = [group[0] for group in groups]
        spread = np.sqrt(variances[leaders] + variances[index])
        distances = np.max(np.abs(means[leaders] - means[index]) / spread, axis=1)
        if leaders and distances.min() < limit:
            groups[int(distances.argmin())].append(int(index))
        else:
            groups.append([int(index)])
    return groups
