"""The cosmology of a fit: `gw.cosmology`, or a flat one without radiation that has parameters.

    H(z) = H₀ [Ωₘ (1 + z)³ + (1 − Ωₘ) (1 + z)^3(1 + w₀)]^½
    d_GW(z) = d_L(z) [Ξ₀ + (1 − Ξ₀) / (1 + z)ⁿ]        (Belgacem et al. 2018)

Samples are then weighed in the detector frame: by the mass m₁ (1 + z) and the distance d_GW.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
import numpy as np

from shardwise.errors import InputError
from shardwise.models.gw.cosmology import LIGHT, Volume, cosmology, cumulative, todays
from shardwise.types import Arrays, Parameters

if TYPE_CHECKING:
    from shardwise.models.gw.prior.joint_prior import JointPrior

LIMITS = {"H0": (5, 1000), "Om0": (0, 1), "w0": (-10, 1), "Xi0": (0.01, 100), "n": (0, 100)}
_LOG_Z = np.linspace(np.log(1e-7), np.log(1e4), 640)
_LOG_DISTANCE = np.linspace(np.log(1e-4), np.log(1e3), 800)  # in Gpc


def parameters_among(names: Collection[str], taken: Collection[str]) -> list[str]:
    """An `n` is the cosmology's only beside `Xi0`.

    A `w0` that a component has `taken` is the cosmology's only beside `H0` or `Om0`.
    """
    if "Xi0" in names and "n" not in names:
        raise InputError("`Xi0` needs the exponent `n` of its propagation. Give `n` a prior.")
    others = [] if "Xi0" in names else ["n"]
    if "H0" not in names and "Om0" not in names and "w0" in taken:
        others.append("w0")
    return [name for name in LIMITS if name in names and name not in others]


@dataclass(frozen=True)
class Universe:
    name: str
    """Of the cosmology in which the samples are stored."""
    volume: Volume
    given: list[str]
    """The parameters that have a prior or a value."""
    free: list[str]

    @classmethod
    def of(cls, name: str, volume: Volume, prior: "JointPrior", taken: Collection[str]) -> Self:
        given = parameters_among([*prior.shapes, *prior.scalars.fixed], taken)
        for one in (one for one in given if prior.shapes.get(one)):
            raise InputError(f"`{one}` sets the cosmology, and must be one number. Or rename it.")
        return cls(name, volume, given, [one for one in given if one in prior.shapes])

    @property
    def is_fitted(self) -> bool:
        return bool(self.given)

    @property
    def notes(self) -> list[str]:
        if not self.is_fitted:
            return []
        held = [f"{n} = {one:g}" for n, one in self._defaults().items() if n in ("H0", "Om0", "w0")]
        rest = f", with {', '.join(held)}" if held else ""
        return [
            f"The cosmology is flat and without radiation, set by {', '.join(self.given)}{rest}."
        ]

    def log_volume(self, point: Parameters, z: Any) -> Any:
        """Of dV_c/dz / (1 + z), in Gpc³ over the whole sky."""
        if self.is_fitted:
            return jnp.interp(
                jnp.log(z), _LOG_Z, self._tables(point)[1] - 2 * _LOG_Z
            ) + 2 * jnp.log(z)
        return jnp.interp(z, self.volume[0], np.log(self.volume[1])) + jnp.log(z**2 / (1 + z))

    def detected(self, samples: Arrays) -> tuple[Arrays, np.ndarray]:
        """In the detector frame, with the log of the Jacobian that their `prior` then needs."""
        own, z = cosmology(self.name), samples["redshift"]
        changed = {"mass_1": samples["mass_1"] * (1 + z), "redshift": own.distance(z)}
        return samples | changed, np.log((1 + z) * own.distance_slope(z))

    def sources(self, point: Parameters, samples: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """Back from `detected`, which holds distances under `redshift`.

        With the log of what turns their rate into a density in the detector frame.
        """
        log_distances, log_volume, log_jacobian = self._tables(point)
        log_z = jnp.interp(_LOG_DISTANCE, log_distances, _LOG_Z)
        measure = jnp.interp(log_z, _LOG_Z, log_volume - log_jacobian) - 2 * _LOG_DISTANCE
        place = jnp.log(distance := samples["redshift"])
        z = distance * jnp.interp(place, _LOG_DISTANCE, jnp.exp(log_z - _LOG_DISTANCE))
        changed = {"mass_1": samples["mass_1"] / (1 + z), "redshift": z}
        return samples | changed, jnp.interp(place, _LOG_DISTANCE, measure) + 2 * place

    def _defaults(self) -> dict[str, float]:
        hubble, matter = todays(self.name)
        every = {"H0": hubble, "Om0": matter, "w0": -1.0, "Xi0": 1.0, "n": 0.0}
        return {name: value for name, value in every.items() if name not in self.given}

    def _tables(self, point: Parameters) -> tuple[Any, Any, Any]:
        """On `_LOG_Z`, the logs of d_GW, of dV_c/dz / (1 + z), and of (1 + z) d(d_GW)/dz."""
        p = self._defaults() | {name: point[name] for name in self.given}
        z = np.exp(np.linspace(_LOG_Z[0], _LOG_Z[-1], 2 * len(_LOG_Z) - 1))
        dark = (1 - p["Om0"]) * jnp.exp(3 * p["w0"] * np.log1p(z))
        step = LIGHT / p["H0"] * (1 + z) ** -1.5 / jnp.sqrt(p["Om0"] + dark)
        comoving, step, z = cumulative(step * z, _LOG_Z[1] - _LOG_Z[0]), step[::2], z[::2]
        fading = (1 - p["Xi0"]) * jnp.exp(-p["n"] * np.log1p(z))
        stretch = p["Xi0"] + fading
        slope = stretch * (comoving + (1 + z) * step) - p["n"] * fading * comoving
        # Where the distance does not rise with the redshift, neither gives the other.
        slope = jnp.where(slope.min() > 0, slope, jnp.nan)
        volume = 4 * np.pi * comoving**2 * step / (1 + z)
        return jnp.log((1 + z) * comoving * stretch), jnp.log(volume), jnp.log((1 + z) * slope)
