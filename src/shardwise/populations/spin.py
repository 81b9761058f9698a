"""Spin models. N is a normal density, truncated to the column's range."""

from typing import Any

import jax.numpy as jnp
from jax import Array
from jax.scipy.special import gammaln

from shardwise.populations.shapes import (
    Dataset,
    by_node,
    normal_area,
    quadrature,
    truncated_normal,
)

_REACH = 6.0  # standard deviations


def beta_magnitudes(dataset: Dataset, mu_chi: Any, sigma_chi: Any) -> Array:
    """Wysocki et al. 2019.

    p(a₁, a₂) = Beta(a₁; α, β) Beta(a₂; α, β),   with mean `mu_chi` and variance `sigma_chi`
    """
    total = mu_chi * (1 - mu_chi) / sigma_chi - 1
    alpha, beta = mu_chi * total, (1 - mu_chi) * total
    first, second = (jnp.clip(dataset[name], 1e-30, 1 - 1e-15) for name in ("a_1", "a_2"))
    # No Beta distribution has a variance above μ(1 − μ).
    norm = jnp.where(total > 0, 2 * (gammaln(alpha) + gammaln(beta) - gammaln(total)), jnp.inf)
    rests = jnp.log1p(-first) + jnp.log1p(-second)
    return (alpha - 1) * jnp.log(first * second) + (beta - 1) * rests - norm


def normal_magnitudes(dataset: Dataset, mu_chi: Any, sigma_chi: Any) -> Array:
    """The default of GWTC-4.0 (Abac et al. 2025).

    p(a₁, a₂) = N(a₁; μ, σ) N(a₂; μ, σ).   Here `sigma_chi` is a width, not a variance.
    """
    return _normal_pair(dataset["a_1"], dataset["a_2"], mu_chi, sigma_chi, 0)


def independent_magnitudes(
    dataset: Dataset,
    mu_chi_1: Any,
    sigma_chi_1: Any,
    mu_chi_2: Any,
    sigma_chi_2: Any,
    amax_1: Any = 1.0,
    amax_2: Any = 1.0,
) -> Array:
    """Spins that are not identically distributed (Adamcewicz et al. 2024).

    p(a₁, a₂) = N(a₁; μ₁, σ₁) N(a₂; μ₂, σ₂),   each up to its `amax`
    """
    first = truncated_normal(dataset["a_1"], mu_chi_1, sigma_chi_1, 0, amax_1)
    return first + truncated_normal(dataset["a_2"], mu_chi_2, sigma_chi_2, 0, amax_2)


def two_gaussian_magnitudes(
    dataset: Dataset,
    mu_1_chi: Any,
    sigma_1_chi: Any,
    mu_2_chi: Any,
    sigma_2_chi: Any,
    lamb_chi_1: Any,
    lamb_chi_2: Any,
) -> Array:
    """As in pixelpop's `two_gaussian_spin`.

    p(aᵢ) = λᵢ N(aᵢ; μ₁, σ₁) + (1 − λᵢ) N(aᵢ; μ₂, σ₂)
    """

    def one(spin: Any, share: Any) -> Array:
        first = jnp.log(share) + truncated_normal(spin, mu_1_chi, sigma_1_chi, 0, 1)
        second = jnp.log1p(-share) + truncated_normal(spin, mu_2_chi, sigma_2_chi, 0, 1)
        return jnp.logaddexp(first, second)

    return one(dataset["a_1"], lamb_chi_1) + one(dataset["a_2"], lamb_chi_2)


def tilt_mixture(dataset: Dataset, xi_spin: Any, sigma_spin: Any, mu_spin: Any = 1.0) -> Array:
    """Isotropic and aligned tilts (Talbot & Thrane 2017).

    p(cos θ₁, cos θ₂) = (1 − ξ) / 4 + ξ N(cos θ₁; μ, σ) N(cos θ₂; μ, σ)
    """
    aligned = _normal_pair(dataset["cos_tilt_1"], dataset["cos_tilt_2"], mu_spin, sigma_spin, -1)
    return jnp.log((1 - xi_spin) / 4 + xi_spin * jnp.exp(aligned))


def independent_tilts(
    dataset: Dataset, xi_spin: Any, sigma_1: Any, sigma_2: Any, mu_1: Any = 1.0, mu_2: Any = 1.0
) -> Array:
    """As `tilt_mixture`, with a mean and a width for each body."""
    aligned = truncated_normal(dataset["cos_tilt_1"], mu_1, sigma_1, -1, 1)
    aligned += truncated_normal(dataset["cos_tilt_2"], mu_2, sigma_2, -1, 1)
    return jnp.log((1 - xi_spin) / 4 + xi_spin * jnp.exp(aligned))


def chi_eff(dataset: Dataset, mu_chi_eff: Any, sigma_chi_eff: Any) -> Array:
    """p(χ_eff) = N(χ_eff; μ, σ) (Miller, Callister & Farr 2020)."""
    return truncated_normal(dataset["chi_eff"], mu_chi_eff, sigma_chi_eff, -1, 1)


def skew_normal_chi_eff(
    dataset: Dataset, mu_chi_eff: Any, sigma_chi_eff: Any, skew_chi_eff: Any
) -> Array:
    """Banagiri et al. 2025, as in GWTC-4.0 (Abac et al. 2025).

    p(χ_eff) ∝ (1 ± ε) N(χ_eff; μ, σ (1 ± ε)),   with + below μ and − above
    """
    value, mean, sides, norm = dataset["chi_eff"], mu_chi_eff, [], 0
    for stretch, ends in ((1 + skew_chi_eff, (-1, mean)), (1 - skew_chi_eff, (mean, 1))):
        width = sigma_chi_eff * stretch
        sides.append(jnp.log(stretch) + truncated_normal(value, mean, width, -1, 1))
        norm += stretch * normal_area(mean, width, *ends) / normal_area(mean, width, -1, 1)
    return jnp.where(value <= mean, sides[0], sides[1]) - jnp.log(norm)


def chi_eff_chi_p(
    dataset: Dataset,
    mu_chi_eff: Any,
    sigma_chi_eff: Any,
    mu_chi_p: Any,
    sigma_chi_p: Any,
    spin_covariance: Any,
) -> Array:
    """Gaussian effective spins (Miller, Callister & Farr 2020; Abbott et al. 2021).

        p(χ_eff, χ_p) ∝ exp[−(x² − 2ρxy + y²) / 2(1 − ρ)]   on [−1, 1] × [0, 1]

    with x = (χ_eff − μ_eff) / σ_eff and y = (χ_p − μ_p) / σ_p. The 1 − ρ, where a bivariate normal
    has 1 − ρ², is gwpopulation's: the correlation is ρ, and the widths are σ / √(1 + ρ).
    """
    mean, rho = mu_chi_eff, spin_covariance
    width, width_p = sigma_chi_eff / jnp.sqrt(1 + rho), sigma_chi_p * jnp.sqrt(1 - rho)
    numbers = width, mu_chi_p, rho * sigma_chi_p / sigma_chi_eff, width_p

    def slices(offset: Any, width: Any, mean_p: Any, slope: Any, width_p: Any) -> Array:
        """Integrated over χ_p."""
        centre = mean_p + slope * offset
        squares = (offset / width) ** 2 + ((jnp.clip(centre, 0, 1) - centre) / width_p) ** 2
        return jnp.exp(-squares / 2) * normal_area(centre, width_p, 0, 1)

    low, high = jnp.maximum(-1 - mean, -_REACH * width), jnp.minimum(1 - mean, _REACH * width)
    (start, length), (nodes, weights) = by_node(low, high - low), quadrature(64)
    norm = jnp.sum(length * weights * slices(start + length * nodes, *by_node(*numbers)), -1)
    offset = dataset["chi_eff"] - mean
    across = dataset["chi_p"] - mu_chi_p - numbers[2] * offset
    return offset**2 * (-0.5 / width**2) + across**2 * (-0.5 / width_p**2) - jnp.log(norm)


def _normal_pair(first: Any, second: Any, mean: Any, width: Any, low: float) -> Array:
    """Two values, each from N between `low` and 1, in half of the operations."""
    gap = jnp.clip(mean, low, 1) - mean
    distance = ((first + second) / 2 - mean) ** 2 + (first - second) ** 2 / 4
    norm = 2 * jnp.log(normal_area(mean, width, low, 1)) - (gap / width) ** 2
    return distance * (-1 / width**2) - norm
