"""Mixtures of multivariate Student t distributions, and their fit to weighted points."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.weights import log_sum_exp, resample

NEARLY_GAUSSIAN = 1000.0
MAX_COMPONENTS = 32
_CACHED = 2**15  # numbers
_EM_STEPS = 25
_EM_TOLERANCE = 3e-3  # nats per point


@dataclass(frozen=True)
class Mixture:
    shares: np.ndarray
    means: np.ndarray
    roots: np.ndarray
    freedom: np.ndarray

    @classmethod
    def of(
        cls, parts: Sequence[Gaussian], freedom: float, shares: np.ndarray | None = None
    ) -> Self:
        shares = np.ones(len(parts)) if shares is None else shares
        return cls(
            shares / shares.sum(),
            np.array([part.mean for part in parts]),
            np.array([part.root for part in parts]),
            np.full(len(parts), float(freedom)),
        )

    @property
    def parts(self) -> list[Gaussian]:
        return [Gaussian(mean, root) for mean, root in zip(self.means, self.roots, strict=True)]

    def with_tails(self, freedom: float, widen: float = 1.0) -> Self:
        degrees = np.full(len(self.shares), float(freedom))
        return type(self)(self.shares, self.means, self.roots * widen, degrees)

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        labels = rng.choice(len(self.shares), size, p=self.shares)
        freedom = self.freedom[labels]
        points = rng.standard_normal((size, self.means.shape[1]))
        points *= np.sqrt(freedom / rng.chisquare(freedom))[:, None]
        for index, part in enumerate(self.parts):
            own = np.flatnonzero(labels == index)
            points[own] = part.colour(points[own])
        return points

    def log_joint(self, points: np.ndarray) -> np.ndarray:
        """Log of share times density, with a row per component."""
        (count, dimension), (stacked, offsets, constants) = self.means.shape, self._whitening
        distances, rows = np.empty((count, len(points))), max(_CACHED // (count * dimension), 64)
        for start in range(0, len(points), rows):
            white = (points[start : start + rows] - self.means[0]) @ stacked
            white -= offsets
            white = white.reshape(-1, count, dimension)
            distances[:, start : start + rows] = np.vecdot(white, white).T
        freedom = self.freedom[:, None]
        return constants[:, None] - (freedom + dimension) / 2 * np.log1p(distances / freedom)

    @cached_property
    def _whitening(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For all components in one matrix product, and their log-densities at their centres."""
        dimension, inverses = self.means.shape[1], [part.inverse_root for part in self.parts]
        constants = [
            math.lgamma((freedom + dimension) / 2)
            - math.lgamma(freedom / 2)
            - dimension / 2 * math.log(freedom * math.pi)
            - part.log_determinant
            for part, freedom in zip(self.parts, self.freedom, strict=True)
        ]
        offsets = np.matvec(inverses, self.means - self.means[0]).ravel()
        return np.vstack(inverses).T, offsets, np.log(self.shares) + constants

    def log_density(self, points: np.ndarray) -> np.ndarray:
        return log_sum_exp(self.log_joint(points), axis=0)


def fit_mixture(
    rng: np.random.Generator,
    points: np.ndarray,
    weights: np.ndarray,
    limit: int = MAX_COMPONENTS,
) -> Mixture:
    """Fit by expectation-maximisation, doubling the components while held-out points gain.

    Every fifth point is held out.
    """
    held_out = np.arange(len(points)) % 5 == 0
    train, train_weights = points[~held_out], weights[~held_out] / weights[~held_out].sum()
    test, test_weights = points[held_out], weights[held_out] / weights[held_out].sum()
    most = min(limit, 1 / np.sum(train_weights**2) / (5 * (points.shape[1] + 2)))
    best = Mixture.of([Gaussian.fit(train, train_weights)], NEARLY_GAUSSIAN)
    best_score = test_weights @ best.log_density(test)
    size, failures = 2, 0
    # Two components can be no better than one on four symmetric modes, so look one step further.
    while size <= most and failures < 2:
        candidate = fit_components(rng, train, train_weights, size)
        score = test_weights @ candidate.log_density(test)
        if score > best_score + 0.01:
            best, best_score, failures = candidate, score, 0
        else:
            failures += 1
        size *= 2
    return best


def mixture_of(
    rng: np.random.Generator, points: np.ndarray, shares: np.ndarray, size: int, components: int
) -> Mixture:
    """Fitted to `size` resampled points, which costs less than fitting to all."""
    chosen, counts = np.unique(resample(rng, shares, size), return_counts=True)
    return fit_mixture(rng, points[chosen], counts, components)


def fit_components(
    rng: np.random.Generator, points: np.ndarray, weights: np.ndarray, size: int
) -> Mixture:
    """By expectation-maximisation, with `weights` that sum to one."""
    membership, score = _first_membership(rng, points, weights, size), -np.inf
    for _ in range(_EM_STEPS):
        mixture = _maximise(points, membership * weights)
        log_joint = mixture.log_joint(points)
        log_density = log_sum_exp(log_joint, axis=0)
        membership, before, score = np.exp(log_joint - log_density), score, weights @ log_density
        if score - before < _EM_TOLERANCE:
            break
    return mixture


def _first_membership(
    rng: np.random.Generator, points: np.ndarray, weights: np.ndarray, size: int
) -> np.ndarray:
    """k-means++ seeding. Axes are scaled but not rotated: whitening would hide distant modes."""
    frame = Gaussian.fit(points, weights)
    scaled = (points - frame.mean) / np.linalg.norm(frame.root, axis=1)
    distances, chance = [], weights
    for _ in range(size):
        centre = scaled[rng.choice(len(points), p=chance / chance.sum())]
        distances.append(np.sum((scaled - centre) ** 2, axis=1))
        chance = weights * (np.min(distances, axis=0) + 1e-300)
    return (np.argmin(distances, axis=0) == np.arange(size)[:, None]).astype(float)


def _maximise(points: np.ndarray, weights: np.ndarray) -> Mixture:
    weights = weights[weights.sum(axis=1) > 1e-8]
    shares = weights.sum(axis=1)
    members = weights > 1e-4 * weights.sum(axis=0)
    members |= ~members.any(axis=1, keepdims=True)
    parts = [Gaussian.fit(points[own], row[own]) for row, own in zip(weights, members, strict=True)]
    typical = sum(share * part.covariance for share, part in zip(shares, parts, strict=True))
    counts = shares**2 / np.sum(weights**2, axis=1)
    # A component that rests on few points leans on the typical shape, so that it cannot collapse.
    leans = (points.shape[1] + 2) / (counts + points.shape[1] + 2)
    steadied = [
        Gaussian.from_covariance(part.mean, (1 - lean) * part.covariance + lean * typical)
        for part, lean in zip(parts, leans, strict=True)
    ]
    return Mixture.of(steadied, NEARLY_GAUSSIAN, shares)
