"""Follow every separate region that shard chains visited, until its mass is known.

Importance sampling cannot see a mode that its proposal lacks, and refitting to noisy weights can
drop one. So where chains disagree, each region keeps a small proposal component of its own.
That adapts to its own draws alone, climbing to the local mode of the full posterior
however little weight it has at first.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from shardwise.inference import tuning
from shardwise.numerics import weights
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import Mixture, fit_mixture


@dataclass(frozen=True)
class Region:
    shape: Gaussian
    chains: int
    """How many shard chains led here."""
    best: float = -np.inf
    """The highest log-density that it has found."""
    settled: bool = False

    @property
    def component(self) -> Mixture:
        return Mixture.of([self.shape], max(5, len(self.shape.mean) / 2))


def group_chains(chains: np.ndarray) -> list[list[int]]:
    """Group chains of shape (chain, draw, d) that overlap. The largest groups come first."""
    groups = _group(chains.mean(axis=1), chains.var(axis=1), tuning.SEPARATE)
    return sorted(groups, key=len, reverse=True)


def advance(
    region: Region,
    points: np.ndarray,
    log_target: np.ndarray,
    gradients: np.ndarray,
) -> Region:
    """Move a region's component on, given its own draws of the last round."""
    finite = np.isfinite(log_target)
    if region.settled or len(points) == 0:
        return region
    if not finite.any():
        return replace(region, settled=True)
    points, log_target = points[finite], log_target[finite]
    log_weights = log_target - region.component.log_density(points)
    best = float(log_target.max())
    measured = weights.effective_size(log_weights) >= max(10, len(points) / 10)
    if measured or best < region.best + tuning.LEAST_GAIN:
        return replace(region, best=best, settled=True)

    dimension = points.shape[1]
    wanted = min(len(points) / 2, max(20, 3 * dimension))
    tempered = weights.normalise(weights.tempering_power(log_weights, wanted) * log_weights)
    known = np.isfinite(gradients[finite]).all(axis=1)
    if known.sum() > 2 * dimension + 10:
        slopes = gradients[finite][known]
        shape = Gaussian.fit_to_gradients(points[known], slopes, np.sqrt(tempered[known]))
        return replace(region, shape=shape, best=best)
    shape = Gaussian.fit(points, tempered) if len(points) >= 10 else region.shape
    return replace(region, shape=shape, best=best)


def merge(regions: Sequence[Region]) -> list[Region]:
    """Keep the best of regions that have arrived at the same place."""
    if not regions:
        return []
    means = np.array([region.shape.mean for region in regions])
    variances = np.array([np.diag(region.shape.covariance) for region in regions])
    merged = []
    for group in _group(means, variances, tuning.SAME):
        members = [regions[index] for index in group]
        leader = max(members, key=lambda region: region.best)
        merged.append(replace(leader, chains=sum(region.chains for region in members)))
    return merged if len(merged) > 1 else []


def nearest(regions: Sequence[Region], points: np.ndarray) -> np.ndarray:
    return np.argmax([region.component.log_density(points) for region in regions], axis=0)


def parting_axis(points: np.ndarray) -> int:
    """The axis along which the points leave the widest gap, for their spread."""
    ordered = np.quantile(points, np.linspace(0.01, 0.99, 99), axis=0)
    return int(np.argmax(np.diff(ordered, axis=0).max(axis=0) / (np.ptp(ordered, axis=0) + 1e-300)))


def lone_modes(regions: Sequence[Region], points: np.ndarray, point_weights: np.ndarray) -> int:
    """Count the weighty modes that only one chain found, if there are several modes.

    As with species seen once, such modes suggest that others were never seen at all.
    """
    if not regions:
        return 0
    owner = nearest(regions, points)
    mass = np.bincount(owner, point_weights, len(regions))
    weighty = np.flatnonzero(mass > tuning.WEIGHTY)
    found = [Gaussian.fit(points[owner == j], point_weights[owner == j]) for j in weighty]
    means = np.array([part.mean for part in found])
    variances = np.array([np.diag(part.covariance) for part in found])
    modes = _group(means, variances, tuning.SEPARATE)
    chains = [sum(regions[weighty[index]].chains for index in mode) for mode in modes]
    return chains.count(1) if len(modes) > 1 else 0


def unvisited_modes(points: np.ndarray, pooled: Mixture) -> int:
    """Of several modes among equally weighted points, count those that no shard's draws came near.

    Such a mode was found by luck, and so others may not have been.
    """
    points = np.unique(points, axis=0)
    if len(points) < 100:
        return 0
    rng = np.random.default_rng(0)
    points = rng.permutation(points)[:4000]
    found = fit_mixture(rng, points, np.ones(len(points)))
    joined = _are_near(found, found)
    for _ in range(5):  # neighbours of neighbours are one mode, as along a ridge
        joined = joined @ joined
    modes = [mode for mode in np.unique(joined, axis=0) if found.shares @ mode > tuning.WEIGHTY]
    visited = _are_near(found, pooled).any(axis=1)
    return sum(not visited[mode].any() for mode in modes) if len(modes) > 1 else 0


def _are_near(one: Mixture, other: Mixture) -> np.ndarray:
    variances = np.sum(one.roots**2, axis=2)[:, None] + np.sum(other.roots**2, axis=2)
    return np.all((one.means[:, None] - other.means) ** 2 < tuning.SEPARATE**2 * variances, axis=2)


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
