"""Truncated-normal spin magnitudes, as in the GWTC-4.0 population (Abac et al. 2025).

p(a₁, a₂) = N(a₁; μ, σ) N(a₂; μ, σ) on [0, 1].   Here `sigma_chi` is a width, not a variance.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.gw.components.base import Component, cast, normal_area
from shardwise.model.density import Parameters
from shardwise.storage import Arrays


class NormalMagnitudes(Component):
    columns = ("a_1", "a_2")
    priors = {"mu_chi": (0, 1), "sigma_chi": (0.005, 1)}
    limits = {"mu_chi": (0, 1), "sigma_chi": (0, 1000)}

    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        first, second = samples["a_1"], samples["a_2"]
        return np.zeros(len(first)), {
            "mean": (first + second) / 2,
            "apart": (first - second) ** 2 / 4,
        }

    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, Any]:
        mean, width = parameters["mu_chi"], parameters["sigma_chi"]
        log_norm = 2 * jnp.log(normal_area(mean, width, 0, 1))
        return cast({"mean": mean, "curvature": -1 / width**2, "log_norm": log_norm}, dtype)

    def factor(self, prepared: Any, features: Any) -> tuple[jax.Array, float]:
        distance = (features["mean"] - prepared["mean"]) ** 2 + features["apart"]
        return prepared["curvature"] * distance - prepared["log_norm"], 1.0
