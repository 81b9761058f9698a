"""A flat cosmology without radiation, whose parameters may be sampled.

H(z) = H₀ [Ωₘ (1 + z)³ + (1 − Ωₘ) (1 + z)^3(1 + w₀)]^½
d_GW(z) = d_L(z) [Ξ₀ + (1 − Ξ₀) / (1 + z)ⁿ]        (Belgacem et al. 2018)
"""

from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from shardwise.numerics.simpson import cumulative
from shardwise.populations.shapes import Dataset

_LIGHT = 299.792458  # in km/s, times Gpc/Mpc
_LOG_Z = np.linspace(np.log(1e-7), np.log(1e4), 640)
_LOG_DISTANCE = np.linspace(np.log(1e-4), np.log(1e3), 800)  # in Gpc


@dataclass(frozen=True)
class Expansion:
    """The defaults are those of Planck15."""

    H0: Any = 67.74
    Om0: Any = 0.3075
    w0: Any = -1.0
    Xi0: Any = 1.0
    n: Any = 0.0

    def hubble(self, z: np.ndarray) -> Any:
        """H(z), in km/s/Mpc."""
        dark = (1 - self.Om0) * jnp.exp(3 * self.w0 * np.log1p(z))
        return self.H0 * (1 + z) ** 1.5 * jnp.sqrt(self.Om0 + dark)

    def log_volume(self, z: Any) -> Any:
        """Of dV_c/dz / (1 + z), in Gpc³ over the whole sky."""
        return jnp.interp(jnp.log(z), _LOG_Z, self._tables()[1] - 2 * _LOG_Z) + 2 * jnp.log(z)

    def sources(self, samples: Dataset) -> tuple[Dataset, Any]:
        """From detector-frame `mass_1`, and distances in Gpc under `redshift`.

        With the log of what turns their rate into a density in those two.
        """
        log_distances, log_volume, log_jacobian = self._tables()
        log_z = jnp.interp(_LOG_DISTANCE, log_distances, _LOG_Z)
        measure = jnp.interp(log_z, _LOG_Z, log_volume - log_jacobian) - 2 * _LOG_DISTANCE
        place = jnp.log(distance := samples["redshift"])
        z = distance * jnp.interp(place, _LOG_DISTANCE, jnp.exp(log_z - _LOG_DISTANCE))
        changed = {"mass_1": samples["mass_1"] / (1 + z), "redshift": z}
        return samples | changed, jnp.interp(place, _LOG_DISTANCE, measure) + 2 * place

    def _tables(self) -> tuple[Any, Any, Any]:
        """On `_LOG_Z`, the logs of d_GW, of dV_c/dz / (1 + z), and of (1 + z) d(d_GW)/dz."""
        z = np.exp(np.linspace(_LOG_Z[0], _LOG_Z[-1], 2 * len(_LOG_Z) - 1))
        step = _LIGHT / self.hubble(z)
        comoving, step, z = cumulative(step * z, _LOG_Z[1] - _LOG_Z[0]), step[::2], z[::2]
        fading = (1 - self.Xi0) * jnp.exp(-self.n * np.log1p(z))
        stretch = self.Xi0 + fading
        slope = stretch * (comoving + (1 + z) * step) - self.n * fading * comoving
        # Where the distance does not rise with the redshift, neither gives the other.
        slope = jnp.where(slope.min() > 0, slope, jnp.nan)
        volume = 4 * np.pi * comoving**2 * step / (1 + z)
        return jnp.log((1 + z) * comoving * stretch), jnp.log(volume), jnp.log((1 + z) * slope)
