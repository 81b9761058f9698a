"""Gaussian effective spins (Miller, Callister & Farr 2020; Abbott et al. 2021).

    p(χ_eff, χ_p) ∝ exp[−(x² − 2ρxy + y²) / 2(1 − ρ)]   on [−1, 1] × [0, 1]

with x = (χ_eff − μ_eff) / σ_eff and y = (χ_p − μ_p) / σ_p. The 1 − ρ, where a bivariate normal
has 1 − ρ², is gwpopulation's: the correlation is ρ, and the standard deviations are σ / √(1 + ρ).
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.gw.components.base import Component, Range, cast, normal_area
from shardwise.model.density import Parameters
from shardwise.storage import Arrays

_REACH = 6.0  # standard deviations


class GaussianChiEff(Component):
    columns: tuple[str, ...] = ("chi_eff",)
    priors: dict[str, Range] = {"mu_chi_eff": (-1, 1), "sigma_chi_eff": (0.03, 1)}
    limits: dict[str, Range] = {"mu_chi_eff": (-1, 1), "sigma_chi_eff": (0, 1000)}

    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        return np.zeros(len(samples["chi_eff"])), {name: samples[name] for name in self.columns}

    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, Any]:
        mean, width = parameters["mu_chi_eff"], parameters["sigma_chi_eff"]
        log_norm = jnp.log(normal_area(mean, width, -1, 1))
        return cast({"mean": mean, "curvature": -0.5 / width**2, "log_norm": log_norm}, dtype)

    def factor(self, prepared: Any, features: Any) -> tuple[jax.Array, float]:
        offset = features["chi_eff"] - prepared["mean"]
        return prepared["curvature"] * offset**2 - prepared["log_norm"], 1.0


class GaussianChiEffChiP(GaussianChiEff):
    """Written as the Gaussian in χ_eff times the Gaussian in χ_p given χ_eff."""

    columns = ("chi_eff", "chi_p")
    priors = GaussianChiEff.priors | {
        "mu_chi_p": (0.05, 1),
        "sigma_chi_p": (0.07, 1),
        "spin_covariance": (-0.75, 0.75),
    }
    limits = GaussianChiEff.limits | {
        "mu_chi_p": (0, 1),
        "sigma_chi_p": (0, 1000),
        "spin_covariance": (-0.99, 0.99),
    }

    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, Any]:
        mean, sigma, mean_p, sigma_p, rho = (parameters[name] for name in self.priors)
        width, width_p = sigma / jnp.sqrt(1 + rho), sigma_p * jnp.sqrt(1 - rho)
        slope = rho * sigma_p / sigma
        low, high = jnp.maximum(-1 - mean, -_REACH * width), jnp.minimum(1 - mean, _REACH * width)
        nodes, weights = (part[:, None] for part in np.polynomial.legendre.leggauss(64))
        offset = (low + high + (high - low) * nodes) / 2
        slices = jnp.exp(-0.5 * (offset / width) ** 2) * normal_area(
            mean_p + slope * offset, width_p, 0, 1
        )
        prepared = {
            "mean": mean,
            "curvature": -0.5 / width**2,
            "log_norm": jnp.log((high - low) / 2 * jnp.sum(weights * slices, axis=0)),
            "mean_p": mean_p,
            "slope": slope,
            "curvature_p": -0.5 / width_p**2,
        }
        return cast(prepared, dtype)

    def factor(self, prepared: Any, features: Any) -> tuple[jax.Array, float]:
        centre = prepared["mean_p"] + prepared["slope"] * (features["chi_eff"] - prepared["mean"])
        given = prepared["curvature_p"] * (features["chi_p"] - centre) ** 2
        return super().factor(prepared, features)[0] + given, 1.0
