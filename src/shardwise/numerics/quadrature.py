"""A ladder of rules for integrals of functions that are roughly a standard normal density.

Level 0 is exact for a normal density times a cubic. The others are trapezoid rules in t, where
z = c sinh(t / c), cut to a ball. They converge geometrically for a smooth function (Trefethen &
Weideman 2014), and each reaches further than the last. Shifted at random, one also gives draws.
"""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

_LADDER = [(3, 1.3, 8), (5, 1.0, 6), (8, 0.7, 5), (13, 0.5, 4.5), (24, 0.33, 4), (50, 0.22, 4)]
_LADDER += [(150, 0.15, 6), (300, 0.08, 6)]
"""From level 1 on: the nodes on each side of zero, their spacing in t, and c."""
MOST_NODES = 2500


@dataclass(frozen=True)
class Rule:
    steps: np.ndarray
    """By (node, axis), in t."""
    spacing: float
    bend: float
    """c."""

    @property
    def nodes(self) -> np.ndarray:
        return bent(self.steps, self.bend)[0]

    @property
    def log_cell(self) -> float:
        """Of a node's weight with respect to dt. It is scaled to be exact for a normal density."""
        own = bent(self.steps, self.bend)[1].sum(axis=1)
        normal = np.log(np.exp(own - np.sum(self.nodes**2, axis=1) / 2).sum())
        return float(self.steps.shape[1] / 2 * np.log(2 * np.pi) - normal)

    def resolves(self, distance: np.ndarray, width: np.ndarray) -> np.ndarray:
        """Whether it integrates a second peak, so far from zero and so wide."""
        gap = self.spacing * np.hypot(1, distance / self.bend)
        return (distance + 3 * width < np.abs(self.nodes).max()) & (gap < 1.5 * width)


def bent(steps: Any, bend: Any) -> tuple[Any, Any]:
    """z, and the logarithm of dz / dt."""
    xp = steps.__array_namespace__()
    up = xp.exp(steps / bend)
    return bend * (up - 1 / up) / 2, xp.log((up + 1 / up) / 2)


@cache
def ladder(dimension: int) -> list[Rule]:
    """As far as the nodes are not too many."""
    axes, bend = np.vstack([np.eye(dimension), -np.eye(dimension)]), 1e3
    rules = [Rule(axes * bend * np.arcsinh(dimension**0.5 / bend), np.inf, bend)]
    for side, spacing, bend in _LADDER:
        if (2 * side + 1) ** dimension > 4 * MOST_NODES:
            break
        grid = np.indices([2 * side + 1] * dimension).reshape(dimension, -1).T - side
        inside = grid[np.linalg.norm(grid, axis=1) < side + 0.5]
        if len(inside) <= MOST_NODES:
            rules.append(Rule(spacing * inside, spacing, bend))
    return rules
