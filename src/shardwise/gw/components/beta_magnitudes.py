"""Beta-distributed spin magnitudes (Wysocki et al. 2019).

p(a₁, a₂) = Beta(a₁; α, β) Beta(a₂; α, β),   with mean `mu_chi` and variance `sigma_chi`
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln

from shardwise.gw.components.base import Component, cast
from shardwise.gw.constraints import beta_shapes
from shardwise.model.density import Parameters
from shardwise.storage import Arrays


class BetaMagnitudes(Component):
    columns = ("a_1", "a_2")
    priors = {"mu_chi": (0, 1), "sigma_chi": (0.005, 0.25), "amax": 1}
    limits = {"mu_chi": (0, 1), "sigma_chi": (0, 0.25), "amax": (1, 1)}
    constraints = ("alpha_chi > 1", "beta_chi > 1")

    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        magnitudes = np.clip([samples["a_1"], samples["a_2"]], 1e-30, 1 - 1e-15)
        return np.zeros(magnitudes.shape[1]), {
            "log_spins": np.log(magnitudes).sum(axis=0),
            "log_complements": np.log1p(-magnitudes).sum(axis=0),
        }

    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, Any]:
        alpha, beta = beta_shapes(parameters).values()
        log_norm = 2 * (gammaln(alpha) + gammaln(beta) - gammaln(alpha + beta))
        prepared = {
            "spin_power": alpha - 1,
            "complement_power": beta - 1,
            # No Beta distribution has a variance above μ(1 − μ).
            "log_norm": jnp.where(alpha + beta > 0, log_norm, jnp.inf),
        }
        return cast(prepared, dtype)

    def factor(self, prepared: Any, features: Any) -> tuple[jax.Array, float]:
        return (
            prepared["spin_power"] * features["log_spins"]
            + prepared["complement_power"] * features["log_complements"]
            - prepared["log_norm"]
        ), 1.0
