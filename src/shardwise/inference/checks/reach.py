"""Look for posterior mass beyond where the draws end, by exact Markov steps from those draws.

Weights say nothing of a place that no proposal reached. But steps that keep the posterior
invariant leave a right sample as it is, and carry an incomplete one into what it lacks.

The walkers start where the posterior most exceeds a mixture fitted to the draws, and stay where it
does. Their steps are Crank-Nicolson ones with respect to that mixture, with several proposals each
(Calderhead 2014), so that few requests do. They need no gradient, so edges and cuts do no harm, and
directions in which the mixture fits do not slow them down.

Two things count against the draws: the mass that the walkers carry past their ends, and the mass
that fresh importance draws find in a tail, around the walkers, over what the draws have there. The
first works in any dimension, but is only a part of what is missing. The second is all of it.
"""

from dataclasses import dataclass

import numpy as np

from shardwise.core.draws import Draws
from shardwise.inference.bounds import Evaluate
from shardwise.inference.proposal import Proposal
from shardwise.inference.state import Missed
from shardwise.numerics import weights
from shardwise.numerics.mixture import Mixture, fit_components, mixture_of

WALKERS, PROPOSALS, STEPS, FRESH_DRAWS = 128, 3, 5, 768
FRONTIER = 0.04
"""The share of the mass that the walkers start in, and stand for."""
END, TAIL = 0.0005, 0.05
"""The draws end, along an axis, where the first share of them lies beyond."""
STRIDES = 0.2, 0.6
CLOSE_FIT = 3.0
"""If a step finds the posterior nowhere this many times the mixture, the search ends."""
_FITTED, _COMPONENTS = 4000, 8


def tail_error(ess: float) -> float:
    """The standard error of the share in a tail."""
    return float(np.sqrt(TAIL * (1 - TAIL) / ess))


@dataclass(frozen=True)
class _Tails:
    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, points: np.ndarray, shares: np.ndarray, size: float) -> "_Tails":
        levels = [size, 1 - size]
        return cls(*np.quantile(points, levels, axis=0, weights=shares, method="inverted_cdf"))

    def hold(self, points: np.ndarray) -> np.ndarray:
        """A column for each lower tail, and then for each upper one."""
        return np.concatenate([points < self.low, points > self.high], axis=-1)


def search(
    rng: np.random.Generator, draws: Draws, target_ess: int, evaluate: Evaluate
) -> Missed | None:
    """The tail in which the draws lack the most. None if the mixture fits everywhere."""
    live = draws.weights > 0
    points, shares, dimension = draws.points[live], draws.weights[live], draws.points.shape[1]
    shape = mixture_of(rng, points, shares, _FITTED, _COMPONENTS).with_tails(max(10, dimension))
    scores = draws.log_target[live] - shape.log_density(points)
    typical, level = np.quantile(scores, [0.5, 1 - FRONTIER], weights=shares, method="inverted_cdf")
    frontier = shares * (scores >= level)
    starts = weights.resample(rng, frontier, WALKERS)

    here, heights, path = points[starts], scores[starts], []
    for step in range(STEPS):
        offered = _proposals(rng, shape, here)
        flat = np.concatenate(offered)
        found = evaluate(f"reach-{step}", flat).log_target - shape.log_density(flat)
        offered = np.hstack([here[:, None], offered])
        found = np.column_stack([heights, found.reshape(WALKERS, -1)])
        if found.max() < typical + np.log(CLOSE_FIT):
            return None
        chances = np.where(found >= level, np.exp(found - found.max(axis=1, keepdims=True)), 0)
        chances /= chances.sum(axis=1, keepdims=True)
        taken = np.arange(WALKERS), _choose(rng, chances)
        here, heights = offered[taken], found[taken]
        path.append(here)
    ends, tails = (_Tails.of(points, shares, size) for size in (END, TAIL))
    after = np.tensordot(chances, ends.hold(offered), 2) / WALKERS
    carried = frontier.sum() * (after - ends.hold(points[starts]).mean(axis=0))

    def measure(name: str, around: Mixture, size: int) -> tuple[np.ndarray, np.ndarray]:
        """What each tail lacks, and the noise of that and of the draws."""
        fresh = Proposal({"walkers": (2, around), "draws": (1, shape)}).query(rng, size, ())
        heights, held = evaluate(name, fresh.points).log_target, tails.hold(fresh.points)
        inside = heights - shape.log_density(fresh.points) >= level
        own = weights.normalise(heights - fresh.log_proposal) * inside
        noise = 2 * np.sqrt(own**2 @ held) + tail_error(target_ess) / 2
        return own @ held - frontier @ tails.hold(points), noise

    visited = np.concatenate(path)
    around = _fitted(rng, visited, ends.hold(visited).any(axis=1))
    lacking, noise = measure("reach-around", around, FRESH_DRAWS)
    worst = np.argmax(lacking + carried)
    if lacking[worst] + carried[worst] > tail_error(target_ess) / 2:  # worth a closer look
        around = _fitted(rng, visited, tails.hold(visited)[:, worst])
        lacking, noise = measure("reach-again", around, 2 * FRESH_DRAWS)
    lacking = np.maximum(carried, lacking - noise)
    is_upper, axis = divmod(int(lacking.argmax()), dimension)
    return Missed(axis, bool(is_upper), float(lacking.max()), around)


def _fitted(rng: np.random.Generator, points: np.ndarray, favoured: np.ndarray) -> Mixture:
    """With half of the weight on the `favoured` points, and heavy tails."""
    shares = 1 / len(points) + favoured / max(favoured.sum(), 10)
    count = np.clip(len(points) // (10 * points.shape[1] + 40), 1, _COMPONENTS)
    return fit_components(rng, points, shares / shares.sum(), count).with_tails(4, widen=1.2)


def _proposals(rng: np.random.Generator, shape: Mixture, here: np.ndarray) -> np.ndarray:
    """By (walker, proposal, axis). With its own place, a walker's are exchangeable under `shape`.

    Each walker draws the Gaussian that it belongs to, among those that the Student t's are made of.
    """
    count, dimension = here.shape
    joint = shape.log_joint(here).T
    labels = _choose(rng, np.exp(joint - weights.log_sum_exp(joint, axis=1)[:, None]))
    stride = np.exp(rng.uniform(np.log(STRIDES[0]), np.log(STRIDES[1]), (count, 1, 1)))
    offered = np.empty((count, PROPOSALS, dimension))
    for label, (part, freedom) in enumerate(zip(shape.parts, shape.freedom, strict=True)):
        own = np.flatnonzero(labels == label)
        white = part.whiten(here[own])[:, None]
        squares = freedom + np.sum(white**2, axis=2, keepdims=True)
        noise = stride[own] * np.sqrt(squares / rng.chisquare(freedom + dimension, squares.shape))
        for size in (1, PROPOSALS):
            kept = np.sqrt(1 - stride[own] ** 2) * white
            white = kept + noise * rng.standard_normal((len(own), size, dimension))
        offered[own] = part.colour(white)
    return offered


def _choose(rng: np.random.Generator, chances: np.ndarray) -> np.ndarray:
    """A column for each row."""
    totals = chances.cumsum(axis=1)
    return np.sum(totals < rng.random((len(chances), 1)) * totals[:, -1:], axis=1)
