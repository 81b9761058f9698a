"""Mass models: log p(m₁, q). Each has gwpopulation's parameters.

The peaks end at `heaviest`. With a `grid` of masses, which must be fine wherever the taper can lie,
the smooth factors of m₁ are interpolated on it. That is faster, if no parameter varies by sample.
"""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from shardwise.populations import shapes, splines
from shardwise.populations.shapes import Dataset, power_area
from shardwise.populations.tapered import Edge, Peak, Primary


def truncated_power_law(dataset: Dataset, alpha: Any, beta: Any, mmin: Any, mmax: Any) -> Array:
    """A power law with sharp edges (Fishbach & Holz 2017; Wysocki et al. 2019).

    p(m₁) ∝ m₁^(−α) between m_min and m_max,   p(q | m₁) ∝ q^β between m_min / m₁ and 1
    """
    mass, ratio = dataset["mass_1"], dataset["mass_ratio"]
    norm = -power_area(beta, jnp.minimum(jnp.log(mmin) - jnp.log(mass), -1e-6))
    inside = shapes.power_law(mass, -alpha, mmin, mmax) + beta * jnp.log(ratio) - jnp.log(norm)
    return jnp.where(mass * ratio > mmin, inside, -jnp.inf)


def power_law_peak(
    dataset: Dataset,
    alpha: Any,
    beta: Any,
    mmin: Any,
    mmax: Any,
    lam: Any,
    mpp: Any,
    sigpp: Any,
    delta_m: Any,
    *,
    heaviest: float | None = None,
    grid: np.ndarray | None = None,
) -> Array:
    """Power Law + Peak (Talbot & Thrane 2018).

    p(m₁) ∝ [(1 − λ) PL(m₁; −α, m_min, m_max) + λ N(m₁; μ, σ)] S(m₁)
    """
    edge, peaks = (mmin, delta_m), [(lam, mpp, sigpp)]
    return _with_peaks(alpha, mmax, peaks, edge, heaviest).masses(dataset, beta, edge, grid)


def multi_peak(
    dataset: Dataset,
    alpha: Any,
    beta: Any,
    mmin: Any,
    mmax: Any,
    lam: Any,
    lam_1: Any,
    mpp_1: Any,
    sigpp_1: Any,
    mpp_2: Any,
    sigpp_2: Any,
    delta_m: Any,
    *,
    heaviest: float | None = None,
    grid: np.ndarray | None = None,
) -> Array:
    """Multi Peak (Abbott et al. 2021, the GWTC-2 population).

    p(m₁) ∝ [(1 − λ) PL(m₁; −α, m_min, m_max) + λ λ₁ N(m₁; μ₁, σ₁) + λ (1 − λ₁) N(m₁; μ₂, σ₂)] S(m₁)
    """
    peaks = [(lam * lam_1, mpp_1, sigpp_1), (lam * (1 - lam_1), mpp_2, sigpp_2)]
    edge = mmin, delta_m
    return _with_peaks(alpha, mmax, peaks, edge, heaviest).masses(dataset, beta, edge, grid)


def broken_power_law(
    dataset: Dataset,
    alpha_1: Any,
    alpha_2: Any,
    beta: Any,
    mmin: Any,
    mmax: Any,
    break_fraction: Any,
    delta_m: Any,
    *,
    heaviest: float | None = None,
    grid: np.ndarray | None = None,
) -> Array:
    """Broken Power Law (Abbott et al. 2021, the GWTC-2 population).

    p(m₁) ∝ (m₁ / m_b)^(−α₁) S(m₁) below the break, and (m₁ / m_b)^(−α₂) S(m₁) from there to m_max,
    with the break at m_b = m_min + b (m_max − m_min)
    """
    knee, edge = mmin + break_fraction * (mmax - mmin), (mmin, delta_m)
    primary = _broken((alpha_1, alpha_2), knee, mmax, [], edge, heaviest)
    return primary.masses(dataset, beta, edge, grid)


def broken_power_law_two_peaks(
    dataset: Dataset,
    alpha_1: Any,
    alpha_2: Any,
    break_mass: Any,
    mpp_1: Any,
    sigpp_1: Any,
    mpp_2: Any,
    sigpp_2: Any,
    lam_0: Any,
    lam_1: Any,
    mlow_1: Any,
    delta_m_1: Any,
    beta: Any,
    mlow_2: Any,
    delta_m_2: Any,
    mmax: Any = 300.0,
    *,
    heaviest: float | None = None,
    grid: np.ndarray | None = None,
) -> Array:
    """Broken Power Law + 2 Peaks, the default of the GWTC-4.0 population (Abac et al. 2025).

    p(m₁) ∝ [λ₀ BPL(m₁; α₁, α₂, m_b) + λ₁ N(m₁; μ₁, σ₁) + (1 − λ₀ − λ₁) N(m₁; μ₂, σ₂)] S(m₁)

    Each mass has a taper of its own.
    """
    peaks = [(lam_1, mpp_1, sigpp_1), (1 - lam_0 - lam_1, mpp_2, sigpp_2)]
    primary = _broken((alpha_1, alpha_2), break_mass, mmax, peaks, (mlow_1, delta_m_1), heaviest)
    return primary.masses(dataset, beta, (mlow_2, delta_m_2), grid)


def power_law_spline(
    dataset: Dataset,
    alpha: Any,
    beta: Any,
    mmin: Any,
    mmax: Any,
    delta_m: Any,
    fmass: Any,
    *,
    lightest: float = 2.0,
    heaviest: float = 100.0,
    grid: np.ndarray | None = None,
) -> Array:
    """A power law modulated by a spline (Edelman et al. 2022).

    p(m₁) ∝ m₁^(−α) exp f(m₁) S(m₁),   for m₁ ≤ m_max

    f is the not-a-knot cubic through the heights `fmass`, at nodes that are evenly spaced in
    log m₁ from `lightest` to `heaviest`.
    """
    ends = np.log(lightest), np.log(heaviest)

    def continuum(log_mass: Array, alpha: Array, log_start: Array) -> Array:
        return jnp.exp(
            splines.cubic_spline(log_mass, fmass, *ends) - alpha * (log_mass - log_start)
        )

    joints = [mmin * (mmax / mmin) ** (at / 4) for at in (1, 2, 3)] + [mmax]
    numbers, edge = [alpha, jnp.log(mmin)], (mmin, delta_m)
    return Primary(continuum, numbers, joints, [], edge, heaviest).masses(dataset, beta, edge, grid)


def _with_peaks(alpha: Any, end: Any, peaks: list[Peak], edge: Edge, heaviest: Any) -> Primary:
    def continuum(log_mass: Array, height: Array, alpha: Array, log_start: Array) -> Array:
        return height * jnp.exp(alpha * (log_start - log_mass))

    height = _rest(peaks) / (edge[0] * power_area(-alpha, jnp.log(end / edge[0])))
    numbers = [height, alpha, jnp.log(edge[0])]
    return Primary(continuum, numbers, [end], peaks, edge, heaviest)


def _broken(
    alphas: tuple[Any, Any],
    knee: Any,
    end: Any,
    peaks: list[Peak],
    edge: Edge,
    heaviest: Any,
) -> Primary:
    def continuum(log_mass: Array, height: Array, first: Any, second: Any, log_knee: Any) -> Array:
        past = log_mass - log_knee
        return height * jnp.exp(-first * jnp.minimum(past, 0) - second * jnp.maximum(past, 0))

    below = -power_area(-alphas[0], jnp.log(edge[0] / knee))
    height = _rest(peaks) / (knee * (below + power_area(-alphas[1], jnp.log(end / knee))))
    numbers = [height, *alphas, jnp.log(knee)]
    return Primary(continuum, numbers, [knee, end], peaks, edge, heaviest)


def _rest(peaks: list[Peak]) -> Any:
    return 1 - sum(share for share, _, _ in peaks)
