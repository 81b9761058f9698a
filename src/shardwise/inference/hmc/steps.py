"""The two kinds of step. Both are Metropolis-corrected with the target's exact values."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from shardwise.inference.flows.flow import Flow
from shardwise.inference.hmc.metric import Metric
from shardwise.numerics.mixture import Mixture
from shardwise.types import Arrays

_DIVERGENT_ENERGY = 1000.0

type Gradients = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Target:
    values: Callable[[np.ndarray], Arrays]
    """At rows of points: `log_density`, and anything else to keep with the draws."""
    gradients: Gradients
    quick_gradients: Gradients | None = None
    """In single precision. An error in a gradient lowers the acceptance, and biases nothing."""
    with_wall: Callable[[float], "Target"] | None = None
    """The same with another stiffness, if a soft wall stands for a cut. `values` has `excess`."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Points:
    """With a row per chain."""

    position: np.ndarray
    values: Arrays
    gradient: Any = None

    @property
    def log_density(self) -> np.ndarray:
        return self.values["log_density"]

    def where(self, take: np.ndarray, others: "Points") -> "Points":
        def choose(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            return np.where(take.reshape(-1, *[1] * (old.ndim - 1)), new, old)

        return jax.tree.map(choose, others, self)


@np.errstate(all="ignore")
def hamiltonian(
    rng: np.random.Generator,
    target: Target,
    here: Points,
    metric: Metric,
    step_size: np.ndarray,
    leapfrogs: int,
) -> tuple[Points, np.ndarray, np.ndarray]:
    """Also gives each chain's chance of acceptance, and whether it diverged."""
    # Varied sizes avoid resonances, and now and then fit a narrow place.
    size = (step_size * np.exp(0.1 - rng.random(len(step_size)) ** 4))[:, None]
    first = rng.standard_normal(here.position.shape)
    position, momentum = here.position, first + size / 2 * metric.pull(here.gradient)
    for left in reversed(range(leapfrogs)):
        position = position + size * metric.colour(momentum)
        gradient = finite(target.gradients(position))
        momentum += size / (1 if left else 2) * metric.pull(gradient)
    there = Points(position, target.values(position), gradient)
    kinetic = (np.vecdot(momentum, momentum) - np.vecdot(first, first)) / 2
    log_ratio = np.nan_to_num(there.log_density - here.log_density - kinetic, nan=-np.inf)
    inside = np.isfinite(there.log_density)  # leaving the support is a plain rejection
    chance = np.where(inside, np.exp(np.minimum(log_ratio, 0)), 0)
    diverging = ~(kinetic < _DIVERGENT_ENERGY) | (inside & (log_ratio < -_DIVERGENT_ENERGY))
    diverging &= log_ratio < -_DIVERGENT_ENERGY
    return here.where(rng.random(len(chance)) < chance, there), chance, diverging


def finite(gradients: np.ndarray) -> np.ndarray:
    is_sound = np.isfinite(gradients)
    return gradients if is_sound.all() else np.where(is_sound, gradients, 0.0)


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
) -> tuple[list[Points], np.ndarray, np.ndarray, np.ndarray]:
    """Independent proposals. Gives the chains after each step, which have no gradients, and for
    each proposal its log importance weight, whether it was taken and whether it was the flow's.
    """
    count = len(here.position)
    points, by_flow = jumps.sample(rng, steps * count)
    offered = Points(points, target.values(points))
    log_proposal = jumps.log_density(np.concatenate([here.position, points]))
    log_weights = offered.log_density - log_proposal[count:]
    log_weights = np.where(log_weights < np.inf, log_weights, -np.inf)
    current, path, taken = here.log_density - log_proposal[:count], [], []
    here = replace(here, gradient=None)
    for own in np.arange(len(points)).reshape(steps, count):
        taken.append(np.log(rng.random(count)) < log_weights[own] - current)
        current = np.where(taken[-1], log_weights[own], current)
        here = here.where(taken[-1], jax.tree.map(lambda leaf: leaf[own], offered))  # noqa: B023
        path.append(here)
    return path, log_weights, np.concatenate(taken), by_flow
