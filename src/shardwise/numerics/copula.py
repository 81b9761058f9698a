"""A mixture behind a map that makes each axis normal, so that no component is spent on skew."""

from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Self

import numpy as np

from shardwise.numerics.mixture import Mixture, fit_components

_KNOTS = np.linspace(-2.3, 2.3, 12)
_FAR = 1e6  # the map's last knot, which no draw passes


@dataclass(frozen=True)
class Copula:
    mixture: Mixture
    normal: np.ndarray
    knots: np.ndarray
    """(axis, knot): the places that map to `normal`. Between them the map is linear."""

    @classmethod
    def fit(cls, rng: np.random.Generator, points: np.ndarray, components: int) -> Self:
        inner = np.quantile(points, list(map(NormalDist().cdf, _KNOTS)), axis=0)
        # Tied points must not make the map jump.
        inner += 1e-3 * np.outer(_KNOTS, points.std(axis=0) + 1e-6)
        slopes = np.diff(inner, axis=0)[[0, -1]] / (_KNOTS[1] - _KNOTS[0])
        knots = np.vstack([inner[0] - _FAR * slopes[0], inner, inner[-1] + _FAR * slopes[1]]).T
        normal = np.array([_KNOTS[0] - _FAR, *_KNOTS, _KNOTS[-1] + _FAR])
        scores = np.transpose(
            [np.interp(*axis, normal) for axis in zip(points.T, knots, strict=True)]
        )
        equal = np.full(len(points), 1 / len(points))
        return cls(fit_components(rng, scores, equal, components), normal, knots)

    def with_tails(self, freedom: float, widen: float = 1.0) -> Self:
        return replace(self, mixture=self.mixture.with_tails(freedom, widen))

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        axes = zip(self.mixture.sample(rng, size).T, self.knots, strict=True)
        return np.transpose([np.interp(scores, self.normal, knots) for scores, knots in axes])

    def log_density(self, points: np.ndarray) -> np.ndarray:
        scores, log_slope = [], np.zeros(len(points))
        for values, knots in zip(np.ascontiguousarray(points.T), self.knots, strict=True):
            slopes, piece = np.diff(self.normal) / np.diff(knots), knots[1:-1].searchsorted(values)
            inner = np.maximum(piece, 1)  # the outer knots are too far to measure from
            scores.append(self.normal[inner] + slopes[piece] * (values - knots[inner]))
            log_slope += np.log(slopes)[piece]
        return self.mixture.log_density(np.transpose(scores)) + log_slope
