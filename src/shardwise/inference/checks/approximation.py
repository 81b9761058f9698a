"""Measure a log-density against a more exact one, at draws from the posterior.

If their difference has the standard deviation e over the posterior, no mean moves by more than
about e standard deviations.
"""

from dataclasses import dataclass

import numpy as np

_SPREAD, _LOWEST = 20, 4
_OF_MONTE_CARLO = 0.25
_AT_EXTREMES = 9.0
"""Times the limit. An error of third order is so much larger at the farthest of some thousands."""
_MOST_OFFSET = 1.0
"""It is added to the evidence. What a finer rule leaves of it is then far less."""
_MOST_AXES = 300


@dataclass(frozen=True)
class Error:
    spread: float
    largest: float
    """Both are about the `offset`."""
    offset: float

    def excess(self, target_ess: int) -> float:
        """Up to 1 it is negligible."""
        parts = self.spread, self.largest / _AT_EXTREMES
        return max(max(parts) / limit(target_ess), abs(self.offset) / _MOST_OFFSET)


def limit(target_ess: int) -> float:
    return float(_OF_MONTE_CARLO / target_ess**0.5)


def places(points: np.ndarray, log_target: np.ndarray | None = None) -> np.ndarray:
    """Of equally weighted draws: some from all heights, the lowest, and the ends of every axis."""
    order = np.arange(len(points)) if log_target is None else np.argsort(log_target)
    spread = order[(2 * np.arange(_SPREAD) + 1) * len(order) // (2 * _SPREAD)]
    own = points[:, :: -(-points.shape[1] // _MOST_AXES)]
    return np.concatenate([spread, np.unique([*order[:_LOWEST], *own.argmin(0), *own.argmax(0)])])


@np.errstate(invalid="ignore")
def error_of(approximate: np.ndarray, exact: np.ndarray) -> Error:
    """At those `places`."""
    gaps = exact - approximate
    if not np.isfinite(gaps).all():
        return Error(np.inf, np.inf, 0.0)
    offset = gaps[:_SPREAD].mean()
    return Error(gaps[:_SPREAD].std(ddof=1), np.abs(gaps - offset).max(), offset)
