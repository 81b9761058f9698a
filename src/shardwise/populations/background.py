"""The stochastic background of all the mergers that are too faint to detect."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from jax import Array
from numpy.typing import ArrayLike

from shardwise.populations.expansion import Expansion
from shardwise.populations.integration import LogRate, integral
from shardwise.populations.shapes import Dataset

_SUN = 4.925490947e-6  # GM/c³, in seconds
_MEGAPARSEC, _YEAR, _LIGHT = 3.0856775814913673e19, 3.15576e7, 299_792.458  # km, s and km/s
_MERGER, _RINGDOWN = (0.29740, 0.044810, 0.095560), (0.59411, 0.089794, 0.19111)
_WIDTH, _END = (0.50801, 0.077515, 0.022369), (0.84845, 0.12848, 0.27299)
"""Of the spectrum: π M f, as polynomials in the symmetric mass ratio (Ajith et al. 2008)."""


def stochastic_background(
    log_rate: LogRate,
    frequency: ArrayLike,
    *,
    mass_1: tuple[float, float],
    redshift: tuple[float, float] = (0, 10),
    nodes: Mapping[str, int] | None = None,
    **cosmology: Any,
) -> Array:
    """Ω_GW at each `frequency` in Hz, from a rate per Gpc³ and year in masses and redshift.

    Ω(f) = f / (ρ_c c²) ∫ dz dm₁ dq R(m₁, q, z) / [(1 + z) H(z)] dE/df_s,   at f_s = f (1 + z)

    That is Phinney's (2001), with the spectrum of black holes without spin. `cosmology` may give
    `H0`, `Om0` and `w0`.
    """
    if cosmology.keys() - {"H0", "Om0", "w0"}:
        raise ValueError("the cosmology of the stochastic background takes `H0`, `Om0` and `w0`")
    universe, seen = Expansion(**cosmology), np.asarray(frequency, float)[..., None, None, None]

    def weight(dataset: Dataset) -> Any:
        z = dataset["redshift"]
        energy = _spectrum(dataset["mass_1"], dataset["mass_ratio"], seen * (1 + z))
        return seen * energy / (1 + z) * (_MEGAPARSEC / universe.hubble(z))

    ranges = {"mass_1": mass_1, "mass_ratio": (0.0, 1.0), "redshift": redshift}
    total = integral(log_rate, weight, nodes=nodes, **ranges)
    # With G = c = 1 and all in seconds, the critical density is 3 H₀² / 8π.
    per_volume_and_time = (_LIGHT / (1000 * _MEGAPARSEC)) ** 3 / _YEAR
    return total * per_volume_and_time * 8 * np.pi / 3 * (_MEGAPARSEC / universe.H0) ** 2


def _spectrum(mass_1: np.ndarray, ratio: np.ndarray, f: np.ndarray) -> np.ndarray:
    """dE/df through inspiral, merger and ringdown, with the energy in seconds."""
    total, eta = _SUN * mass_1 * (1 + ratio), ratio / (1 + ratio) ** 2
    merger, ringdown, width, end = (
        np.polyval(one, eta) / (np.pi * total) for one in (_MERGER, _RINGDOWN, _WIDTH, _END)
    )
    ringing = (f / (1 + (2 * (f - ringdown) / width) ** 2)) ** 2 / (merger * ringdown ** (4 / 3))
    phases = f ** (-1 / 3), f ** (2 / 3) / merger, ringing
    shape = np.select([f < merger, f < ringdown, f < end], np.broadcast_arrays(*phases))
    return np.asarray(np.pi ** (2 / 3) / 3 * eta * total ** (5 / 3) * shape)
