"""Fine structure along single variables, which polynomials cannot follow.

A Monte Carlo likelihood has it wherever a parameter moves a sharp edge across the samples.
"""

from dataclasses import dataclass

import numpy as np

_POINTS_PER_BIN = 25


@dataclass(frozen=True)
class Ripples:
    curves: dict[int, tuple[np.ndarray, np.ndarray]]
    """For each variable that has any, nodes and the values there."""

    def __call__(self, points: np.ndarray) -> np.ndarray:
        total = np.zeros(len(points))
        for axis, curve in self.curves.items():
            total += np.interp(points[:, axis], *curve)
        return total


def fit_ripples(points: np.ndarray, residuals: np.ndarray) -> Ripples:
    """Means in bins of equal count, along each variable where they differ by more than chance."""
    bins, curves = len(points) // _POINTS_PER_BIN, {}
    if bins < 20:
        return Ripples({})
    groups = np.argsort(points, axis=0)[: bins * _POINTS_PER_BIN].T.reshape(
        -1, bins, _POINTS_PER_BIN
    )
    # The strongest goes first, so that a variable which merely follows it is not blamed.
    for axis in np.argsort(-residuals[groups].mean(axis=2).var(axis=1)):
        members = residuals[groups[axis]]
        means, noise = members.mean(axis=1), members.var(axis=1, ddof=1).mean() / _POINTS_PER_BIN
        if means.var() > 2 * noise:
            curve = points[groups[axis], axis].mean(axis=1), means * (1 - noise / means.var())
            residuals = residuals - np.interp(points[:, axis], *curve)
            curves[int(axis)] = curve
    return Ripples(curves)
