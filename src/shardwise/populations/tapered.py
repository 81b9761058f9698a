"""What the mass models with a smooth lower edge share (Talbot & Thrane 2018).

    p(m₁) ∝ [continuum(m₁) for m₁ ≤ m_max  +  Σ λₖ N(m₁; μₖ, σₖ)] S(m₁)
    p(q | m₁) = q^β S(m₁ q) / ∫ q^β S(m₁ q) dq

S rises from 0 to 1 between m_min and m_min + δ.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from shardwise.populations import shapes
from shardwise.populations.shapes import FOOT, Dataset, by_node, quadrature, rise

_DEGREE = 12
_CELLS = 64

type Peak = tuple[Any, Any, Any]
"""Share, mean and width."""
type Edge = tuple[Any, Any]
"""Where S starts, and over what range it rises."""


@dataclass(frozen=True)
class Primary:
    """`continuum(log_mass, *numbers)` is smooth between `joints`, and ends at the last."""

    continuum: Callable[..., Any]
    numbers: Sequence[Any]
    joints: Sequence[Any]
    peaks: Sequence[Peak]
    edge: Edge
    heaviest: Any
    """Where the peaks end. By default at 100 M☉, or with the continuum if that is later."""

    def masses(self, dataset: Dataset, beta: Any, second: Edge, grid: np.ndarray | None) -> Array:
        """log p(m₁, q), where the lighter mass has the `second` edge."""
        mass, ratio, start = dataset["mass_1"], dataset["mass_ratio"], self.edge[0]
        heaviest = jnp.maximum(self.joints[-1], 100.0) if self.heaviest is None else self.heaviest
        density = jnp.where(
            mass <= self.joints[-1], self.continuum(jnp.log(mass), *self.numbers), 0
        )
        norm = self._continuum_left()
        for share, mean, sigma in self.peaks:
            own = mean, jnp.maximum(sigma, 1e-6), start, heaviest
            density += share * jnp.exp(shapes.truncated_normal(mass, *own))
            norm += share * _left_by_taper(*by_node(*own, self.edge[1]))

        def smooth(mass: Any) -> Array:
            return rise(shapes.share_of_taper(mass, *self.edge)) / _ratio_area(mass, beta, *second)

        if grid is None:
            inside = jnp.log(smooth(mass))
        else:  # the cell that holds the start is judged by its part above that
            nodes = jnp.maximum(grid, (start + np.append(grid[1:], grid[-1])) / 2)
            inside = jnp.interp(
                jnp.log(mass), np.log(grid), jnp.log(smooth(jnp.maximum(nodes, start * 1.0003)))
            )
        inside += jnp.log(density) - jnp.log(norm) + beta * jnp.log(ratio)
        inside += shapes.taper(mass * ratio, *second)
        is_inside = mass <= heaviest if second is self.edge else (mass <= heaviest) & (mass > start)
        return jnp.where(is_inside, inside, -jnp.inf)

    def _continuum_left(self) -> Array:
        (start, width), end = self.edge, self.joints[-1]
        ends = jnp.broadcast_arrays(start, jnp.minimum(start + width, end), *self.joints)
        (nodes, weights), log_ends = quadrature(32), jnp.log(jnp.sort(jnp.stack(ends, -1)))
        low, lengths = log_ends[..., :-1, None], jnp.diff(log_ends)[..., None]
        log_masses = low + lengths * nodes
        masses = jnp.exp(log_masses)
        tapered = rise(shapes.share_of_taper(masses, *by_node(*by_node(*self.edge))))
        heights = self.continuum(log_masses, *by_node(*by_node(*self.numbers)))
        return jnp.sum(lengths * weights * masses * tapered * heights, (-2, -1))


def _left_by_taper(mean: Any, sigma: Any, start: Any, end: Any, width: Any) -> Array:
    """Of a peak, however narrow. By parts, it is the peak's mass above a place, averaged by dS."""
    marks = np.linspace(0, 1, 2 * _CELLS + 1)
    places = jnp.minimum(start + width * marks[1::2], end)
    top = jnp.exp(shapes.truncated_normal(jnp.clip(mean, places, end), mean, sigma, start, end))
    above = top * shapes.normal_area(mean, sigma, places, end)
    return jnp.sum(np.diff(rise(marks[::2].clip(FOOT, 1 - FOOT))) * above, -1)


def mass_ratio(dataset: Dataset, beta: Any, mmin: Any, delta_m: Any = 0.0) -> Array:
    """log p(q | m₁): a power law in q, with the taper on the lighter mass."""
    mass, ratio = dataset["mass_1"], dataset["mass_ratio"]
    norm = jnp.log(_ratio_area(mass, beta, mmin, delta_m))
    return beta * jnp.log(ratio) + shapes.taper(mass * ratio, mmin, delta_m) - norm


def _ratio_area(mass: Any, beta: Any, mmin: Any, delta_m: Any) -> Array:
    """∫ q^β S(m₁ q) dq"""
    width = jnp.maximum(delta_m, 1e-6)
    x, top = shapes.share_of_taper(mass, mmin, width), mmin + width * (1 - FOOT)
    if np.broadcast_shapes(*map(jnp.shape, (beta, mmin, width))):
        mean = _taper_area(*by_node(x, beta, width / mmin))
    else:  # a polynomial in x, fitted once for all samples
        places, fit = _chebyshev()
        coefficients = fit @ _taper_area(places[:, None], beta, width / mmin)
        mean = shapes.polynomial(2 * x - 1, list(coefficients))
    log_top = jnp.minimum(jnp.log(top) - jnp.log(mass), 0)
    within = width * x * x * mean * rise(x) * jnp.maximum(1 / mass, 1 / top)
    return within * jnp.exp((beta + 1) * log_top) - shapes.power_area(beta, log_top)


def _taper_area(x: Any, beta: Any, spread: Any) -> Array:
    """∫ m^β S dt from 0 to `x`, over x² and the integrand at `x`, for m = 1 + `spread` t."""
    nodes, weights = quadrature(24)
    t = jnp.maximum(x * (1 - nodes**2), FOOT / 2)
    relative = ((1 + spread * t) / (1 + spread * x)) ** beta * rise(t) / rise(x)
    return jnp.sum(2 * nodes * weights * relative / x, -1)


@cache
def _chebyshev() -> tuple[np.ndarray, np.ndarray]:
    """Places in the taper, and the matrix from values there to a polynomial in 2x − 1."""
    nodes = np.polynomial.chebyshev.chebpts1(_DEGREE + 1) * (1 - 2 * FOOT)
    return (nodes + 1) / 2, np.linalg.inv(np.vander(nodes, increasing=True))
