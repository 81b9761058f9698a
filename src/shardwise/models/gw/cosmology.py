"""Distances and volumes, tabulated once."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from shardwise.errors import InputError, suggest
from shardwise.numerics.simpson import cumulative

_LAL = "Planck15_LAL"
_WITHOUT_ASTROPY = {"planck15": (67.74, 0.3075), _LAL.lower(): (67.9, 0.3065)}
LIGHT = 299.792458  # in km/s, times Gpc/Mpc
_LOG_Z = np.linspace(np.log(1e-9), np.log(1e5), 2**16)
type Volume = tuple[np.ndarray, np.ndarray]
"""A grid from 0 to `z_max`, and dV_c/dz / z² on it, in Gpc³ over the whole sky."""


@dataclass(frozen=True)
class Cosmology:
    """A flat one, as tables over `_LOG_Z`. Distances are luminosity distances in Gpc."""

    _log_comoving: np.ndarray
    _log_step: np.ndarray
    """Of the comoving distance's derivative, c / H(z)."""

    def distance(self, redshift: np.ndarray) -> np.ndarray:
        return (1 + redshift) * _at(redshift, self._log_comoving)

    def distance_slope(self, redshift: np.ndarray) -> np.ndarray:
        """d(distance) / dz."""
        return _at(redshift, self._log_comoving) + (1 + redshift) * _at(redshift, self._log_step)

    def redshift(self, distance: np.ndarray) -> np.ndarray:
        log_distances = self._log_comoving + np.logaddexp(0, _LOG_Z)
        return np.exp(np.interp(np.log(distance), log_distances, _LOG_Z))

    def volume_slope(self, redshift: np.ndarray) -> np.ndarray:
        """dV_c / dz over the whole sky."""
        return 4 * np.pi * _at(redshift, 2 * self._log_comoving + self._log_step)


@cache
def cosmology(name: str | tuple[float, float]) -> Cosmology:
    """One of Astropy's by name, LAL's form of Planck15, or a flat one from (H₀, Ωₘ)."""
    redshifts = np.exp(np.linspace(_LOG_Z[0], _LOG_Z[-1], 2 * len(_LOG_Z) - 1))
    step = LIGHT / _hubble(name, redshifts)
    comoving = cumulative(step * redshifts, _LOG_Z[1] - _LOG_Z[0])
    return Cosmology(np.log(comoving), np.log(step[::2]))


def todays(name: str | tuple[float, float]) -> tuple[float, float]:
    """H₀ and Ωₘ."""
    if not isinstance(name, str):
        return name
    if name.lower() in _WITHOUT_ASTROPY:
        return _WITHOUT_ASTROPY[name.lower()]
    return _of_astropy(name).H0.value, _of_astropy(name).Om0


def _hubble(name: str | tuple[float, float], redshift: np.ndarray) -> np.ndarray:
    """H(z), in km/s/Mpc."""
    today, matter = todays(name)
    if not isinstance(name, str) or name.lower() == _LAL.lower():
        return today * np.sqrt(matter * (1 + redshift) ** 3 + 1 - matter)
    if name.lower() == "planck15":
        growth = np.append(1, 1 + redshift)
        # Photons, two massless neutrinos, and one of 0.06 eV (Komatsu et al. 2011).
        massive = (1 + (0.3173 * 357.91212 / growth) ** 1.83) ** (1 / 1.83)
        radiation = 5.3892633e-05 * (1 + 0.22710732 * 3.046 / 3 * (2 + massive)) * growth**4
        return today * np.sqrt(matter * (growth**3 - 1) + radiation - radiation[0] + 1)[1:]
    return _of_astropy(name).H(redshift).value


def _of_astropy(name: str) -> Any:
    import astropy.cosmology as library  # which takes seconds

    known = {one.lower(): one for one in library.available}
    if name.lower() not in known:
        hint = suggest(name, [*known.values(), _LAL])
        raise InputError(f"`gw.cosmology`: there is no cosmology '{name}'. {hint}")
    return getattr(library, known[name.lower()])


def _at(redshift: np.ndarray, logarithms: np.ndarray) -> np.ndarray:
    return np.exp(np.interp(np.log(redshift), _LOG_Z, logarithms))


def volume_table(z_max: float, name: str = "Planck15") -> Volume:
    redshifts = np.expm1(np.linspace(0, np.log1p(z_max), 400))
    redshifts[-1] = z_max
    positive = np.maximum(redshifts, 1e-6)
    return redshifts, cosmology(name).volume_slope(positive) / positive**2


def volume_slope(volume: Volume, redshift: np.ndarray) -> np.ndarray:
    """dV_c/dz from a table."""
    return redshift**2 * np.exp(np.interp(redshift, volume[0], np.log(volume[1])))
