"""A subsample that is corrected to the value, gradient and curvature of all the data.

What is left of its error is of third order in the distance from the mode, and so shrinks as the
data grow and the posterior narrows.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from shardwise.core.pool import Answer, Pool, Request
from shardwise.inference import laplace
from shardwise.inference.bounds import Evaluate
from shardwise.numerics.gaussian import Gaussian

_MOST_ANCHORS, _NEAR, _REACH = 4, 2.0, 6


class Corrected(Pool):
    """`part` with a quadratic added, which is fitted to its gaps at `about` and one step from it.

    Far away the quadratic grows no more, so that it cannot outweigh the subsample there.
    """

    def __init__(self, part: Pool, share: float, about: Gaussian, value: float, slopes: Any):
        super().__init__(part.density)
        self._part, self._about, self._inverse = part, about, about.inverse_root
        white, dimension = slopes @ about.root, len(about.mean)
        self._value, self._slope = value, white[0]
        self._curvature = (white[1:] - white[0] + (white[1:] - white[0]).T) / 2
        self._radius = (dimension**0.5 + _REACH) / share**0.5
        self._name = f"statistics/{next(iter(part.density.terms))}/log_likelihood"

    def map(self, request: Request) -> Iterator[Answer]:
        [(found, meta)] = self._part.map(request)
        white = (request.arrays["points"] - self._about.mean) @ self._inverse.T
        length = np.maximum(np.linalg.norm(white, axis=1, keepdims=True), 1e-300)
        way, shrink = white / length, np.minimum(self._radius / length, 1)
        slope = self._slope + shrink * white @ self._curvature
        if self._name in found:
            rise = np.sum(shrink * white * (self._slope + slope), axis=1) / 2
            found[self._name] = found[self._name] + self._value + rise
        if "gradients" in found:
            slope = shrink * (slope - (shrink < 1) * way * np.sum(way * slope, 1, keepdims=True))
            found["gradients"] = (
                found["gradients"] + (slope @ self._inverse)[: len(found["gradients"])]
            )
        yield found, meta


@np.errstate(all="ignore")
def corrected(
    rng: np.random.Generator, part: Pool, share: float, evaluate: Evaluate, guess: Gaussian
) -> tuple[Pool, Gaussian, float] | None:
    """With the posterior's shape, and the largest error at one standard deviation from the mode.

    `evaluate` is of all the data. None if no mode holds still.
    """
    for anchor in range(_MOST_ANCHORS):
        points = guess.colour(np.eye(len(guess.mean) + 1)[:, 1:])
        whole, own = (
            evaluate(f"anchor-{anchor}", points, len(points)),
            part.evaluate(points, None, len(points)),
        )
        value, slopes = whole.uncut[0] - own.uncut[0], whole.gradients - own.gradients
        if not np.isfinite([value, *slopes.ravel()]).all():
            return None
        pool = Corrected(part, share, guess, value, slopes)
        shape = laplace.fitted(rng, pool, guess)
        if laplace.distance(shape, guess) < _NEAR:
            return pool, shape, float(np.abs(pool.evaluate(points).uncut - whole.uncut).max())
        guess = shape
    return None
