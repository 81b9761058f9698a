"""Log-densities of one column, from which the models are built. Any argument may vary by sample."""

import math
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from numpy.polynomial import Chebyshev, Polynomial

type Dataset = dict[str, Any]

FOOT = 0.024
"""This near to an end of its range, the taper is within 1e-17 of 0 or 1."""


def power_law(x: Any, index: Any, low: Any, high: Any) -> Array:
    """p(x) ∝ x^index between `low` and `high`."""
    area = -high * power_area(index, jnp.log(jnp.maximum(low / high, 1e-100)))
    log_norm = jnp.log(area) + index * jnp.log(high)
    return jnp.where((x >= low) & (x <= high), index * jnp.log(x) - log_norm, -jnp.inf)


def truncated_normal(x: Any, mean: Any, width: Any, low: Any, high: Any) -> Array:
    """It stays exact however far outside the range the mean lies."""
    top = jnp.clip(mean, low, high)
    distance, gap = jnp.abs(x - top), jnp.abs(top - mean)
    fall = distance * (distance + 2 * gap) * (-0.5 / width**2)
    inside = (x >= low) & (x <= high)
    return jnp.where(inside, fall - jnp.log(normal_area(mean, width, low, high)), -jnp.inf)


def normal_area(mean: Any, width: Any, low: Any, high: Any) -> Array:
    """Between `low` and `high`, under a normal curve whose highest value there is 1."""
    scale, apart = 1 / (math.sqrt(2) * width), jnp.abs(mean - (low + high) / 2)
    near, far = (apart - (high - low) / 2) * scale, (apart + (high - low) / 2) * scale
    past = jnp.maximum(near, 0)
    tails = [_erfcx(jnp.abs(z)) * jnp.exp((past - z) * (past + z)) for z in (near, far)]
    return math.sqrt(math.pi / 2) * width * (jnp.where(near > 0, tails[0], 2 - tails[0]) - tails[1])


def power_area(index: Any, log_high: Any) -> Array:
    """The integral of x^index from 1 to exp(`log_high`)."""
    u = (index + 1) * log_high
    is_small = jnp.abs(u) < 0.02
    series = log_high * (1 + u * (1 / 2 + u * (1 / 6 + u * (1 / 24 + u / 120))))
    return jnp.where(is_small, series, (jnp.exp(u) - 1) / jnp.where(index == -1, 1, index + 1))


def taper(mass: Any, start: Any, width: Any) -> Array:
    """log S(m), which rises smoothly from S = 0 at `start` to 1 at `start + width`."""
    return jnp.where(mass > start, jnp.log(rise(share_of_taper(mass, start, width))), -jnp.inf)


def share_of_taper(mass: Any, start: Any, width: Any) -> Array:
    return jnp.clip((mass - start) / jnp.maximum(width, 1e-6), FOOT, 1 - FOOT)


def rise(x: Any) -> Any:
    """S, at a share `x` of the taper's range."""
    return 1 / (1 + x.__array_namespace__().exp((1 - 2 * x) / (x * (1 - x))))


def polynomial(x: Any, coefficients: Any) -> Any:
    """With the lowest power first."""
    total = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


@cache
def quadrature(count: int) -> tuple[np.ndarray, np.ndarray]:
    """Gauss and Legendre's nodes and weights on [0, 1]."""
    nodes, weights = np.polynomial.legendre.leggauss(count)
    return (nodes + 1) / 2, weights / 2


def by_node(*values: Any) -> list[Array]:
    """With a new last axis, for the nodes of a quadrature."""
    return [jnp.asarray(one, float)[..., None] for one in values]


def _erfcx(z: Array) -> Array:
    """exp(z²) erfc(z) for z ≥ 0, to 1e-10, without a branch or an exponential."""
    inverse = 1 / (z + 3)
    return polynomial(1 - 6 * inverse, _erfcx_coefficients()) * inverse


@cache
def _erfcx_coefficients() -> list[float]:
    from scipy.special import erfcx

    fit = Chebyshev.interpolate(lambda t: erfcx(6 / (1 - t) - 3) * 6 / (1 - t), 15)
    return fit.convert(kind=Polynomial).coef.tolist()
