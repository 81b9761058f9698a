"""A merger rate that is a power law in 1 + z (Fishbach, Holz & Farr 2018).

p(z) ∝ dV_c/dz (1 + z)^(λ − 1),   for z ≤ z_max
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from shardwise.gw.components.base import Component
from shardwise.models.base import Parameters
from shardwise.storage import Arrays


class PowerLawRedshift(Component):
    columns = ("redshift",)
    priors: ClassVar = {"lamb": (-10, 10)}
    limits: ClassVar = {"lamb": (-30, 30)}

    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        redshift = samples["redshift"]
        inside = redshift <= self.domain.redshifts[-1]
        constant = np.where(inside, self._log_volume(redshift), -np.inf)
        return constant, {"log_1pz": np.log1p(redshift)}

    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, jax.Array]:
        # Gauss–Legendre quadrature in log(1 + z), where the integrand is smooth.
        nodes, weights = np.polynomial.legendre.leggauss(48)
        half = np.log1p(self.domain.redshifts[-1]) / 2
        log_1pz = half * (nodes + 1)
        log_weights = np.log(half * weights) + self._log_volume(np.expm1(log_1pz))
        terms = log_weights[:, None] + jnp.outer(log_1pz, parameters["lamb"])
        return {
            "power": (parameters["lamb"] - 1).astype(dtype),
            "log_norm": logsumexp(terms, axis=0).astype(dtype),
        }

    def factor(self, prepared: Any, features: Any) -> tuple[jax.Array, float]:
        return prepared["power"] * features["log_1pz"] - prepared["log_norm"], 1.0

    def _log_volume(self, redshift: np.ndarray) -> np.ndarray:
        """In units of its value at small z, which keeps float32 logarithms small and exact."""
        shape = self.domain.volume_over_z2 / self.domain.volume_over_z2[0]
        return 2 * np.log(redshift) + np.interp(redshift, self.domain.redshifts, np.log(shape))
