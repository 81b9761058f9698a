"""The density of χ_eff and χ_p under uniform, isotropic spins, at a given mass ratio.

One spin has components z along the orbit's axis and ρ across it, with the density
f(z, ρ) = ρ / 2(z² + ρ²) in the unit half-disc. Then χ_eff = (z₁ + q z₂) / (1 + q) and
χ_p = max(ρ₁, k ρ₂), with k = q (3 + 4q) / (4 + 3q). Everything but one integral over z₂ is closed
in form. Callister 2021 gives the same density by other means.
"""

from collections.abc import Callable

import numpy as np

from shardwise.types import Arrays

# Tanh-sinh quadrature on [0, 1], which tolerates the logarithms and narrow peaks at a piece's ends.
_T = np.linspace(-2.8, 2.8, 33)
_NODES = 1 / (1 + np.exp(-np.pi * np.sinh(_T)))
_WEIGHTS = np.pi * np.cosh(_T) * _NODES * (1 - _NODES) * (_T[1] - _T[0])
_SAMPLES_AT_ONCE = 512


def effective_spins(samples: Arrays) -> Arrays:
    q = samples["mass_ratio"]
    along = [samples[f"a_{i}"] * samples[f"cos_tilt_{i}"] for i in (1, 2)]
    across = [samples[f"a_{i}"] * np.sqrt(1 - samples[f"cos_tilt_{i}"] ** 2) for i in (1, 2)]
    return {
        "chi_eff": (along[0] + q * along[1]) / (1 + q),
        "chi_p": np.maximum(across[0], _lever(q) * across[1]),
    }


def isotropic_density(
    q: np.ndarray, chi_eff: np.ndarray | None, chi_p: np.ndarray | None
) -> np.ndarray:
    """p(χ_eff, χ_p | q), or that of one alone if the other is None."""
    if chi_eff is None:
        assert chi_p is not None
        return np.maximum(_of_chi_p(_lever(q), chi_p), 1e-30)
    pieces = []
    for start in range(0, len(q), _SAMPLES_AT_ONCE):
        part = (slice(start, start + _SAMPLES_AT_ONCE), None, None)
        pieces.append(_density(q[part], chi_eff[part], None if chi_p is None else chi_p[part]))
    return np.maximum(np.concatenate(pieces), 1e-30)


def _of_chi_p(lever: np.ndarray, chi_p: np.ndarray) -> np.ndarray:
    """Over all z, the density of ρ is arccos ρ."""
    across = np.minimum([chi_p, chi_p / lever], 1)
    density = np.arccos(across)
    below = across * density + 1 - np.sqrt(1 - across**2)
    return density[0] * below[1] + below[0] * density[1] / lever


def _density(q: np.ndarray, chi_eff: np.ndarray, chi_p: np.ndarray | None) -> np.ndarray:
    total = (1 + q) * chi_eff
    if chi_p is None:
        return _integrate(lambda z1, z2: _below(z1, 1.0) * _below(z2, 1.0), q, total, [])
    first = np.maximum(chi_p, 1e-6)
    second = first / _lever(q)

    def integrand(z1: np.ndarray, z2: np.ndarray) -> np.ndarray:
        return _at(z1, first) * _below(z2, second) + _below(z1, first) * _at(z2, second) / _lever(q)

    rim_1, rim_2 = (np.sqrt(np.maximum(1 - across**2, 0)) for across in (first, second))
    return _integrate(
        integrand, q, total, [(total - rim_1) / q, (total + rim_1) / q, -rim_2, rim_2]
    )


def _integrate(
    integrand: Callable[[np.ndarray, np.ndarray], np.ndarray],
    q: np.ndarray,
    total: np.ndarray,
    kinks: list[np.ndarray],
) -> np.ndarray:
    """Along z₁ + q z₂ = `total`, in pieces that end wherever the integrand is not smooth."""
    low, high = np.maximum((total - 1) / q, -1), np.minimum((total + 1) / q, 1)
    ends = np.concatenate([low, high, np.zeros_like(q), total / q, *kinks], axis=1)
    ends = np.sort(np.clip(ends, low, high), axis=1)
    lengths = np.diff(ends, axis=1)
    z2 = ends[:, :-1] + lengths * _NODES
    return np.sum((1 + q) * lengths * _WEIGHTS * integrand(total - q * z2, z2), axis=(1, 2))


def _at(along: np.ndarray, across: np.ndarray) -> np.ndarray:
    square = along**2 + across**2
    return np.where(square < 1, across / (2 * square), 0)


def _below(along: np.ndarray, across: np.ndarray | float) -> np.ndarray:
    """The integral of `_at` from 0 to `across`."""
    square = np.clip(along**2, 1e-60, 1)
    return np.log(np.minimum(square + across**2, 1) / square) / 4


def _lever(q: np.ndarray) -> np.ndarray:
    return q * (3 + 4 * q) / (4 + 3 * q)
