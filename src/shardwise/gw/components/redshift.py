"""What the redshift models share: p(z) ∝ dV_c/dz ψ(z) / (1 + z) up to z_max, for a rate ψ."""

from abc import abstractmethod
from typing import Any

import jax.numpy as jnp
import numpy as np

from shardwise.gw.components.base import Component, cast
from shardwise.gw.cosmology import volume_slope
from shardwise.model.density import Parameters
from shardwise.storage import Arrays


class Redshift(Component):
    columns = ("redshift",)

    @abstractmethod
    def rate(self, p: Parameters, log_1pz: Any) -> tuple[Any, Any]:
        """(a, b) such that ψ is proportional to exp(a) b."""

    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        redshift = samples["redshift"]
        log_1pz = np.log1p(redshift)
        inside = redshift <= self.domain.volume[0][-1]
        return np.where(inside, self._log_volume(redshift) - log_1pz, -np.inf), {"log_1pz": log_1pz}

    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, Any]:
        # Gauss–Legendre quadrature in log(1 + z), where the integrand is smooth.
        nodes, weights = np.polynomial.legendre.leggauss(48)
        half = np.log1p(self.domain.volume[0][-1]) / 2
        log_1pz = half * (nodes + 1)
        weights = half * weights * np.exp(self._log_volume(np.expm1(log_1pz)))
        own = {name: parameters[name] for name in self.priors}
        exponent, plain = self.rate(own, log_1pz[:, None])
        norm = jnp.sum(weights[:, None] * jnp.exp(exponent) * plain, axis=0)
        return cast(own | {"log_norm": jnp.log(norm)}, dtype)

    def factor(self, prepared: Any, features: Any) -> tuple[Any, Any]:
        exponent, plain = self.rate(prepared, features["log_1pz"])
        return exponent - prepared["log_norm"], plain

    def _log_volume(self, redshift: np.ndarray) -> np.ndarray:
        """In units of its value at small z, which keeps float32 logarithms small and exact."""
        return np.log(volume_slope(self.domain.volume, redshift) / self.domain.volume[1][0])
