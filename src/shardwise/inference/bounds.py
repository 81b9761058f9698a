"""Keep refinement to one period of an angle, and away from values that rounding has ruined."""

from dataclasses import dataclass, field, replace
from typing import Protocol, Self

import numpy as np

from shardwise.core.pool import Evaluated
from shardwise.core.space import Space

_LARGE = 15.0, 745.0
"""Coordinates whose exponential can swamp the other terms of a sum, and is still a number."""
_NEAR, _MOST_NEAR = 0.9, 0.002
_FAR, _MOST_AXES = 5.0, 4
_PLACES, _WINDOW = np.arange(5, 50, 0.25), 12
_ROUGH = 2.0
"""The size of fourth differences that noise of a quarter of a nat gives."""


class Evaluate(Protocol):
    """The full posterior at the points of a check. `name` is unique within a round."""

    def __call__(self, name: str, points: np.ndarray, gradients: int = 0) -> Evaluated: ...


@dataclass(frozen=True)
class Limit:
    axis: int
    value: float
    """Rounding takes over from here on, away from zero."""


@dataclass(frozen=True)
class Bounds:
    angles: list[int] = field(default_factory=list)
    """The axes along which the density repeats every 2π."""
    centres: np.ndarray = field(default_factory=lambda: np.zeros(0))
    """Of the period that is kept of each."""
    limits: list[Limit] = field(default_factory=list)

    def contain(self, points: np.ndarray) -> np.ndarray:
        low, high = self.box(points.shape[-1])
        return np.all((points >= low) & (points <= high), axis=-1)

    def box(self, dimension: int) -> tuple[np.ndarray, np.ndarray]:
        """The least and the greatest value along each axis."""
        low, high = np.full(dimension, -np.inf), np.full(dimension, np.inf)
        low[self.angles], high[self.angles] = self.centres - np.pi, self.centres + np.pi
        for limit in self.limits:
            if limit.value > 0:
                high[limit.axis] = min(high[limit.axis], limit.value)
            else:
                low[limit.axis] = max(low[limit.axis], limit.value)
        return low, high

    def reached_by(self, posterior: np.ndarray) -> list[Limit]:
        """The limits that these draws press against."""
        return [
            limit
            for limit in self.limits
            if np.mean(posterior[:, limit.axis] / limit.value > _NEAR) > _MOST_NEAR
        ]

    def wrapped(self, points: np.ndarray) -> np.ndarray:
        if not self.angles:
            return points
        moved, first = points.copy(), self.centres - np.pi
        moved[..., self.angles] = first + (points[..., self.angles] - first) % (2 * np.pi)
        return moved

    def applied(self, points: np.ndarray, found: Evaluated) -> Evaluated:
        return replace(found, log_prior=np.where(self.contain(points), found.log_prior, -np.inf))

    def before_rounding(self, evaluate: Evaluate, peak: np.ndarray, usual: np.ndarray) -> Self:
        """With a limit along any axis on which the way out to `peak` leads through noise.

        A negative binomial of size e⁴⁰, say, is a difference of terms that have no digit left
        for it, and can come out thousands of nats above the real mode.
        """
        size, distance = np.abs(peak), np.abs(peak - usual)
        suspects = np.flatnonzero((size > _LARGE[0]) & (size < _LARGE[1]) & (distance > _FAR))
        axes = suspects[np.argsort(-distance[suspects])][:_MOST_AXES]
        if not len(axes):
            return self
        places = np.sign(peak[axes])[:, None] * _PLACES
        points = np.tile(usual, (len(axes), len(_PLACES), 1))
        for own, axis, along in zip(points, axes, places, strict=True):
            own[:, axis] = along
        heights = evaluate("rounding", np.concatenate(points)).uncut.reshape(len(axes), -1)
        limits = [
            Limit(int(axis), float(along[first]))
            for axis, along, first in zip(axes, places, map(_onset, heights), strict=True)
            if first is not None
        ]
        return replace(self, limits=self.limits + limits)


@np.errstate(invalid="ignore", over="ignore")
def _onset(heights: np.ndarray) -> int | None:
    """Where rounding error begins to matter, among evenly spaced values of a logarithm.

    It is told from any real feature by two marks: it jitters, and it has grown exponentially.
    """
    windows = np.lib.stride_tricks.sliding_window_view(np.diff(heights, 4), _WINDOW)
    size = np.sqrt(np.mean(windows**2, axis=1))
    jitters = np.sum(windows[:, 1:] * windows[:, :-1] < 0, axis=1) >= 3
    for at in range(2 * _WINDOW, len(size)):
        three = [at - 2 * _WINDOW, at - _WINDOW, at]
        first, second, last = size[three]
        if last > _ROUGH and last > 4 * second > 16 * first > 0 and jitters[three[1:]].all():
            return at + _WINDOW
    return None


def of_angles(evaluate: Evaluate, space: Space, points: np.ndarray) -> Bounds:
    """Find the sites with a flat prior that the model reads only as angles.

    NumPyro's `CircularReparam` makes those. Every period is the same, so one stands for all.
    `points` are roughly from the posterior.
    """
    sites = np.array(space.axes)
    flat = list(dict.fromkeys(sites[np.array(space.prior_precision) == 0]))
    if not flat or not len(points):
        return Bounds()
    some = points[np.linspace(0, len(points) - 1, 3).astype(int)]
    # The elements of a site turn by different amounts, so that no difference of two stays fixed.
    turns = np.array([np.cumsum(sites == name) * (sites == name) for name in flat])
    shifts = np.vstack([np.zeros(len(sites)), 2 * np.pi * turns, turns])
    found = evaluate("angles", np.concatenate(shifts[:, None] + some)).uncut.reshape(-1, len(some))
    with np.errstate(invalid="ignore"):
        is_same = np.all(np.abs(found[1:] - found[0]) < 1e-6 + 1e-10 * np.abs(found[0]), axis=1)
    repeats, is_constant = is_same.reshape(2, -1)
    angles = np.flatnonzero(np.isin(sites, np.array(flat)[repeats & ~is_constant]))
    return Bounds(angles.tolist(), np.angle(np.exp(1j * points[:, angles]).mean(axis=0)))
