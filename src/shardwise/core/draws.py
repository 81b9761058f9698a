"""The draws that make up a result, from any refiner."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardwise.numerics import weights
from shardwise.types import Arrays


@dataclass(frozen=True)
class Draws:
    points: np.ndarray
    log_weights: np.ndarray
    log_target: np.ndarray
    values: Arrays
    """What `Density.log_likelihood` gave at each point."""
    chosen: np.ndarray
    """The equally weighted posterior, as indices, one chain after another."""
    chains: int = 1
    uncut_log_weights: np.ndarray | None = None
    """Without the cuts, if any point may lie beyond those."""
    error: float = 0.0
    """A bound on that of `log_target`, if a subsample or a rule of quadrature gave it."""

    @property
    def posterior(self) -> np.ndarray:
        return self.pick(self.points)

    def pick(self, values: np.ndarray) -> np.ndarray:
        """At `chosen`. Chains may choose every point, and may be too large to copy."""
        return (
            values if self.chains > 1 and len(self.chosen) == len(values) else values[self.chosen]
        )

    @cached_property
    def weights(self) -> np.ndarray:
        return weights.normalise(self.log_weights)
