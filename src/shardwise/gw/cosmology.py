"""Distances and volumes, tabulated once so that no shard job imports Astropy."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from shardwise.errors import InputError, suggest

_LAL = "Planck15_LAL"
type Volume = tuple[np.ndarray, np.ndarray]
"""A grid from 0 to `z_max`, and dV_c/dz / z² on it, in Gpc³ over the whole sky."""


@dataclass(frozen=True)
class Cosmology:
    """Splines in log z, from z = 10⁻⁶ to 1,000. Distances are luminosity distances in Gpc."""

    _log_distance: Any
    _log_redshift: Any
    _log_volume: Any

    def distance(self, redshift: np.ndarray) -> np.ndarray:
        return np.exp(self._log_distance(np.log(redshift)))

    def distance_slope(self, redshift: np.ndarray) -> np.ndarray:
        """d(distance) / dz."""
        return self.distance(redshift) / redshift * self._log_distance(np.log(redshift), 1)

    def redshift(self, distance: np.ndarray) -> np.ndarray:
        return np.exp(self._log_redshift(np.log(distance)))

    def volume_slope(self, redshift: np.ndarray) -> np.ndarray:
        """dV_c / dz over the whole sky."""
        return np.exp(self._log_volume(np.log(redshift)))


@cache
def cosmology(name: str | tuple[float, float]) -> Cosmology:
    """One of Astropy's by name, LAL's form of Planck15, or a flat one from (H₀, Ωₘ)."""
    import astropy.cosmology as library
    from scipy.interpolate import CubicSpline

    known = {one.lower(): one for one in library.available}
    if not isinstance(name, str):
        model = library.FlatLambdaCDM(*name)
    elif name.lower() == _LAL.lower():
        model = library.FlatLambdaCDM(67.9, 0.3065)
    elif name.lower() in known:
        model = getattr(library, known[name.lower()])
    else:
        hint = suggest(name, [*known.values(), _LAL])
        raise InputError(f"`gw.cosmology`: there is no cosmology '{name}'. {hint}")
    log_z = np.linspace(np.log(1e-6), np.log(1e3), 250)
    distance = np.log(model.luminosity_distance(np.exp(log_z)).to_value("Gpc"))
    per_steradian = model.differential_comoving_volume(np.exp(log_z)).to_value("Gpc3 / sr")
    volume = np.log(4 * np.pi * per_steradian)
    return Cosmology(
        CubicSpline(log_z, distance), CubicSpline(distance, log_z), CubicSpline(log_z, volume)
    )


def volume_table(z_max: float, name: str = "Planck15") -> Volume:
    redshifts = np.expm1(np.linspace(0, np.log1p(z_max), 400))
    redshifts[-1] = z_max
    positive = np.maximum(redshifts, 1e-6)
    return redshifts, cosmology(name).volume_slope(positive) / positive**2


def volume_slope(volume: Volume, redshift: np.ndarray) -> np.ndarray:
    """dV_c/dz from a table."""
    return redshift**2 * np.exp(np.interp(redshift, volume[0], np.log(volume[1])))
