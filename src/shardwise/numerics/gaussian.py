"""Gaussian summaries of draws, which stay positive definite however poor the draws are."""

from dataclasses import dataclass
from typing import Self

import numpy as np


@dataclass(frozen=True)
class Gaussian:
    mean: np.ndarray
    root: np.ndarray
    """The lower Cholesky factor of the covariance."""

    @classmethod
    def from_covariance(cls, mean: np.ndarray, covariance: np.ndarray) -> Self:
        # Work on correlations, so that parameters of very different scales do not matter.
        floor = (1e-12 * np.maximum(np.abs(mean), 1e-100)) ** 2
        scale = np.sqrt(np.maximum(np.diag(covariance), floor))
        values, vectors = np.linalg.eigh(covariance / np.outer(scale, scale))
        correlation = (vectors * np.maximum(values, 1e-12)) @ vectors.T
        return cls(mean, scale[:, None] * np.linalg.cholesky(correlation))

    @classmethod
    def fit(cls, points: np.ndarray, weights: np.ndarray | None = None) -> Self:
        """Match the moments. With fewer points than dimensions, correlations are shrunk."""
        weights = np.ones(len(points)) if weights is None else weights
        weights = weights / weights.sum()
        mean = weights @ points
        centred = points - mean
        covariance = (centred.T * weights) @ centred
        shortage = max(0.0, 1 - 1 / np.sum(weights**2) / (2 * len(mean)))
        covariance += shortage * (np.diag(np.diag(covariance)) - covariance)
        return cls.from_covariance(mean, covariance)

    @classmethod
    def fit_to_gradients(
        cls, points: np.ndarray, gradients: np.ndarray, weights: np.ndarray
    ) -> Self:
        """The Gaussian whose log-density's gradient best matches `gradients`.

        This is a Newton step with curvature averaged over the points. It is exact for a Gaussian
        target from any d + 1 points, even where their importance weights have collapsed.
        """
        weights = weights / weights.sum()
        frame = cls.fit(points, weights)
        white, slopes = frame.whiten(points), gradients @ frame.root
        mean_slope = weights @ slopes
        weighted = white.T * weights
        fitted = np.linalg.lstsq(weighted @ white, weighted @ (slopes - mean_slope), rcond=1e-8)[0]
        values, vectors = np.linalg.eigh(-(fitted + fitted.T) / 2)
        # Where the target is flat or convex, widen by a bounded factor and let a round tell more.
        covariance = (vectors / np.maximum(np.abs(values), 0.04)) @ vectors.T
        mean = frame.colour(covariance @ mean_slope)
        return cls.from_covariance(mean, frame.root @ covariance @ frame.root.T)

    @property
    def covariance(self) -> np.ndarray:
        return self.root @ self.root.T

    @property
    def inverse_root(self) -> np.ndarray:
        scale = np.linalg.norm(self.root, axis=1)
        return np.linalg.inv(self.root / scale[:, None]) / scale

    @property
    def precision(self) -> np.ndarray:
        inverse = self.inverse_root
        return inverse.T @ inverse

    @property
    def log_determinant(self) -> float:
        """Of the root: the log of the volume by which `colour` stretches."""
        return float(np.log(np.diag(self.root)).sum())

    def whiten(self, points: np.ndarray) -> np.ndarray:
        return (points - self.mean) @ self.inverse_root.T

    def colour(self, white: np.ndarray) -> np.ndarray:
        return self.mean + white @ self.root.T


def inverse(matrix: np.ndarray) -> np.ndarray:
    """Invert a covariance or precision matrix of any scaling."""
    return Gaussian.from_covariance(np.zeros(len(matrix)), matrix).precision
