"""Correlate two columns and leave their own distributions as they are (Adamcewicz & Thrane 2022).

p(x, y) = p(x) p(y) c(u, v),   where u and v are the quantiles of x and y
"""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import erf

from shardwise.populations.shapes import Dataset

_MASSES, _RATIOS = 96, 64


def frank_copula(u: Any, v: Any, kappa: Any) -> Array:
    """log c(u, v). With κ above 0 the two rise together, and at 0 they are independent.

    c = κ (1 − e^−κ) e^−κ(u + v) / [1 − e^−κ − (1 − e^−κu)(1 − e^−κv)]²
    """
    # A negative κ mirrors v. The denominator is then a sum of positive terms, which none cancel.
    size, v = jnp.maximum(jnp.abs(kappa), 1e-2), jnp.where(kappa < 0, 1 - v, v)
    first, second = jnp.exp(-size * u), jnp.exp(-size * v)
    below = first * (1 - second) + (second - jnp.exp(-size))
    return jnp.log(-size * jnp.expm1(-size)) - size * (u + v) - jnp.log(below * below)


def normal_quantile(x: Any, mean: Any, width: Any, low: Any, high: Any) -> Array:
    """The share of a truncated normal that lies below `x`."""
    start, here, end = (erf((one - mean) / (width * 2**0.5)) for one in (low, x, high))
    return (here - start) / (end - start)


def mass_ratio_quantile(
    dataset: Dataset, masses: Callable[[Dataset], Any], lightest: float = 2, heaviest: float = 100
) -> Array:
    """The share of all mergers with a lower mass ratio, where `masses` gives log p(m₁, q)."""
    edges = np.linspace(0, 1, _RATIOS + 1)
    mass = np.geomspace(lightest, heaviest, 2 * _MASSES + 1)[1::2].repeat(_RATIOS)
    ratio = np.tile(edges[1:] - 0.5 / _RATIOS, _MASSES)
    grid = {"mass_1": mass, "mass_ratio": ratio, "mass_2": mass * ratio}
    cells = mass * jnp.exp(masses({name: jnp.asarray(one) for name, one in grid.items()}))
    return quantile(dataset["mass_ratio"], edges, cells.reshape(_MASSES, _RATIOS).sum(axis=0))


def quantile(x: Any, edges: np.ndarray, shares: Any) -> Array:
    """Under a histogram."""
    below = jnp.append(0, jnp.cumsum(shares))
    return jnp.interp(x, edges, below / below[-1])
