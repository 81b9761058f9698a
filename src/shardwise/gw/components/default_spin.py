"""The default spin model (Wysocki et al. 2019; Talbot & Thrane 2017).

p(a₁, a₂) = Beta(a₁; α, β) Beta(a₂; α, β),   with mean `mu_chi` and variance `sigma_chi`
p(cos θ₁, cos θ₂) = (1 − ξ) / 4 + ξ N(cos θ₁; 1, σ) N(cos θ₂; 1, σ),   N truncated to [−1, 1]
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf, gammaln

from shardwise.gw.components.base import Component
from shardwise.models.base import Parameters
from shardwise.storage import Arrays


def beta_shapes(parameters: Parameters) -> tuple[jax.Array, jax.Array]:
    mean = parameters["mu_chi"]
    total = mean * (1 - mean) / parameters["sigma_chi"] - 1
    return mean * total, (1 - mean) * total


class DefaultSpin(Component):
    columns = ("a_1", "a_2", "cos_tilt_1", "cos_tilt_2")
    priors: ClassVar = {
        "mu_chi": (0, 1),
        "sigma_chi": (0.005, 0.25),
        "xi_spin": (0, 1),
        "sigma_spin": (0.1, 4),
    }
    limits: ClassVar = {
        "mu_chi": (0, 1),
        "sigma_chi": (0, 0.25),
        "xi_spin": (0, 1),
        "sigma_spin": (0, 1000),
    }

    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        magnitudes = np.clip([samples["a_1"], samples["a_2"]], 1e-30, 1 - 1e-15)
        return np.zeros(magnitudes.shape[1]), {
            "log_spins": np.log(magnitudes).sum(axis=0),
            "log_complements": np.log1p(-magnitudes).sum(axis=0),
            "misalignment": (1 - samples["cos_tilt_1"]) ** 2 + (1 - samples["cos_tilt_2"]) ** 2,
        }

    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, jax.Array]:
        alpha, beta = beta_shapes(parameters)
        log_norm = 2 * (gammaln(alpha) + gammaln(beta) - gammaln(alpha + beta))
        aligned, width = parameters["xi_spin"], parameters["sigma_spin"]
        tilt_norm = np.pi / 2 * (width * erf(np.sqrt(2) / width)) ** 2
        prepared = {
            "spin_power": alpha - 1,
            "complement_power": beta - 1,
            # No Beta distribution has a variance above μ(1 − μ).
            "log_norm": jnp.where(alpha + beta > 0, log_norm, jnp.inf),
            "isotropic": (1 - aligned) / 4,
            "aligned": aligned / tilt_norm,
            "curvature": -0.5 / width**2,
        }
        return {name: value.astype(dtype) for name, value in prepared.items()}

    def factor(self, prepared: Any, features: Any) -> tuple[jax.Array, jax.Array]:
        magnitudes = (
            prepared["spin_power"] * features["log_spins"]
            + prepared["complement_power"] * features["log_complements"]
            - prepared["log_norm"]
        )
        aligned = prepared["aligned"] * jnp.exp(prepared["curvature"] * features["misalignment"])
        return magnitudes, prepared["isotropic"] + aligned

    def allows(self, parameters: Parameters) -> jax.Array:
        alpha, beta = beta_shapes(parameters)
        return (alpha > 1) & (beta > 1)
