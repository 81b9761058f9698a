"""Each group's mode and curvature, for all groups at once. Given the rest, they are independent."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

START = 0.1
"""Beside zero, where a function of an absolute value has no curvature to give."""
MOST_STEPS = 50
_NEAR, _RADIUS = 1e-3, 2.0

type Heights = Callable[[jax.Array], jax.Array]


class Peak(NamedTuple):
    """Of JAX's arrays or NumPy's."""

    centre: Any
    height: Any
    root: Any
    """By (effect, effect, ...): the lower Cholesky factor of the precision."""
    is_found: Any

    @property
    def log_volume(self) -> Any:
        return -sum(jnp.log(self.root[at, at]) for at in range(len(self.root)))

    def coloured(self, white: jax.Array) -> jax.Array:
        """The offset from the centre that a standard normal stands for."""
        return _solved_back(self.root, jnp.broadcast_to(white, self.centre.shape))


def with_gradient(heights: Heights, effects: jax.Array) -> tuple[jax.Array, jax.Array]:
    value, pull = jax.vjp(heights, effects)
    return value, pull(jnp.ones_like(value))[0]


def find(
    heights: Heights, start: jax.Array, *, is_gaussian: bool = False, most: Any = MOST_STEPS
) -> Peak:
    """By Newton's steps within a trust region. A group that has arrived moves no more."""
    if is_gaussian:
        height, step, root, rise, is_concave = _expansion(heights, start)
        height = jnp.where(is_concave | (height == -jnp.inf), height + rise / 2, jnp.nan)
        return Peak(start + step, height, root, jnp.isfinite(height))

    def advance(state: Any) -> Any:
        done, (at, height, step, _, is_found), radius = state
        length = jnp.sqrt(jnp.sum(step**2, axis=0))
        trial = at + step * jnp.minimum(radius / jnp.maximum(length, 1e-300), 1)
        found, onward, curved, rise, is_concave = _expansion(heights, trial)
        is_taken = (found >= height - 1e-9) & jnp.isfinite(rise) & ~is_found
        new = trial, found, onward, curved, is_concave & (rise < _NEAR)
        length = jnp.minimum(length, radius)
        kept = [jnp.where(is_taken, *two) for two in zip(new, state[1], strict=True)]
        return done + 1, kept, jnp.where(is_taken, jnp.maximum(radius, 2 * length), length / 4)

    def goes_on(state: Any) -> jax.Array:
        return (state[0] < most) & jnp.any(~state[1][4] & (state[2] > 1e-6))

    blank = jnp.zeros(start.shape[1:])
    unit = jnp.eye(len(start))[..., None, None] + blank
    first = 0, [start, blank - jnp.inf, 0 * start, unit, blank > 0], blank + _RADIUS
    at, height, step, root, is_found = lax.while_loop(goes_on, advance, first)[1]
    return Peak(jnp.where(is_found, at + step, at), height, root, is_found)


def _expansion(heights: Heights, at: jax.Array) -> tuple[jax.Array, ...]:
    """The height, Newton's step, the root, twice the rise that it promises, and if it is a peak."""
    (height, gradient), linear = jax.linearize(lambda z: with_gradient(heights, z), at)

    def row(unit: jax.Array) -> jax.Array:
        return -linear(jnp.broadcast_to(unit[:, None, None], at.shape))[1]

    units = jnp.eye(len(at))
    curvature = row(units[0])[None] if len(at) == 1 else lax.map(row, units)
    height, gradient, curvature = lax.optimization_barrier((height, gradient, curvature))
    root, is_concave = _cholesky(curvature)
    white = _solved(root, gradient)
    return height, _solved_back(root, white), root, jnp.sum(white**2, axis=0), is_concave


def _cholesky(matrix: jax.Array) -> tuple[jax.Array, Any]:
    """Over the first two axes, and whether it is positive definite. If not, it is made so."""
    columns, is_positive, size = [], jnp.array(True), len(matrix)
    for at in range(size):
        pivot = matrix[at, at]
        is_positive &= (is_sound := pivot > 1e-30)
        pivot = jnp.sqrt(jnp.where(is_sound, pivot, jnp.maximum(jnp.abs(pivot), 1)))
        place = jnp.arange(size).reshape(-1, *[1] * pivot.ndim)
        below = jnp.where(is_sound & (place > at), matrix[:, at] / pivot, 0)
        columns.append(jnp.where(place == at, pivot, below))
        matrix = matrix - below[:, None] * below[None]
    return jnp.stack(columns, axis=1), is_positive


def _solved(root: jax.Array, rest: jax.Array) -> jax.Array:
    found = []
    for at in range(len(root)):
        found.append(rest[at] / root[at, at])
        rest = rest - root[:, at] * found[-1]
    return jnp.stack(found)


def _solved_back(root: jax.Array, rest: jax.Array) -> jax.Array:
    """With the transpose."""
    return _solved(root.swapaxes(0, 1)[::-1, ::-1], rest[::-1])[::-1]


@np.errstate(all="ignore")
def rivals(found: Peak) -> dict[str, np.ndarray]:
    """Of NumPy's peaks by tile, from several starts at one point. The first start is the usual one.

    For each other peak: its distance and least width in units of the first, and its share.
    """
    root, centre = np.asarray(found.root), np.asarray(found.centre)
    diagonal = np.moveaxis(np.diagonal(root, axis1=1, axis2=2), -1, 1)
    offset = np.sum(root[..., :1] * (centre - centre[..., :1])[:, :, None], axis=1)
    distance, log_mass = np.linalg.norm(offset, axis=1), found.height - np.log(diagonal).sum(axis=1)
    share = 1 / (1 + np.exp(log_mass[..., :1] - log_mass))
    return {
        "distance": distance,
        "width": np.min(diagonal[..., :1] / diagonal, axis=1),
        "share": np.where(found.is_found & (distance > 1), share, 0),
    }
