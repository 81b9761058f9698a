"""Smooth curves on evenly spaced knots. Beyond their ends they stay level."""

from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from shardwise.populations.shapes import polynomial

_B_SPLINE = np.array([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6
"""From four neighbouring coefficients to those of the cubic between two knots."""


def cubic_spline(x: Any, heights: Any, low: float, high: float) -> Array:
    """The not-a-knot cubic through `heights`, the first at `low` and the last at `high`."""
    return _pieces(x, _through(len(heights)) @ jnp.asarray(heights), low, high)


def b_spline(x: Any, coefficients: Any, low: float, high: float) -> Array:
    """A sum of cubic B-splines. There are three more of them than intervals between knots."""
    own = jnp.asarray(coefficients)
    neighbours = jnp.stack([own[at : len(own) - 3 + at] for at in range(4)])
    return _pieces(x, _B_SPLINE @ neighbours, low, high)


def cell_of(x: Any, cells: int, low: Any, high: Any) -> tuple[Array, Array]:
    """Which of so many even cells holds `x`, and how far along it."""
    place = jnp.clip((x - low) * (cells / (high - low)), 0, cells)
    cell = jnp.minimum(jnp.floor(place), cells - 1)
    return cell.astype(np.uint32), place - cell


def _pieces(x: Any, coefficients: Array, low: float, high: float) -> Array:
    """`coefficients` are by power and interval."""
    cell, along = cell_of(x, coefficients.shape[1], low, high)
    return polynomial(along, [row[cell] for row in coefficients])


@cache
def _through(count: int) -> np.ndarray:
    from scipy.interpolate import CubicSpline  # slow to import

    return CubicSpline(np.arange(count), np.eye(count)).c[::-1]
