"""Independent proposals, which cross between modes. They are Metropolis-corrected."""

from dataclasses import dataclass

import jax
import numpy as np

from shardwise.inference.flows.flow import Flow
from shardwise.inference.hmc.target import Points, Target
from shardwise.numerics.mixture import Mixture


@dataclass(frozen=True)
class Jumps:
    """The mixture covers separate modes, which a flow can only join by bridges."""

    mixture: Mixture
    flow: Flow | None = None
    flow_share: float = 0.0

    def sample(self, rng: np.random.Generator, size: int) -> tuple[np.ndarray, np.ndarray]:
        """Points, and which of them came from the flow."""
        points, by_flow = self.mixture.sample(rng, size), rng.random(size) < self.flow_share
        if self.flow and by_flow.any():
            points[by_flow] = self.flow.sample(rng, int(by_flow.sum()))
        return points, by_flow

    def log_density(self, points: np.ndarray) -> np.ndarray:
        own = np.log1p(-self.flow_share) + self.mixture.log_density(points)
        if self.flow is None:
            return own
        return np.logaddexp(own, np.log(self.flow_share) + self.flow.log_density(points))


@np.errstate(all="ignore")
def jump(
    rng: np.random.Generator, target: Target, here: Points, jumps: Jumps, steps: int
) -> tuple[Points, np.ndarray, np.ndarray, np.ndarray]:
    """The chains' path by (chain, step), and for each proposal its log importance weight, whether
    it was taken and whether it was the flow's.
    """
    count = len(here.position)
    points, by_flow = jumps.sample(rng, steps * count)
    offered = Points(points, target.values(points))
    log_proposal = jumps.log_density(np.concatenate([here.position, points]))
    log_weights = offered.log_density - log_proposal[count:]
    log_weights = np.where(log_weights < np.inf, log_weights, -np.inf)
    # Places among the chains' points and the proposals, which follow those.
    every = np.append(here.log_density - log_proposal[:count], log_weights)
    now, places = np.arange(count), []
    for own in count + np.arange(len(points)).reshape(steps, count):
        now = np.where(np.log(rng.random(count)) < every[own] - every[now], own, now)
        places.append(now)
    taken = np.ravel(places) == count + np.arange(len(points))
    path = jax.tree.map(lambda *two: np.concatenate(two)[np.transpose(places)], here, offered)
    return path, log_weights, taken, by_flow
