"""Isotropic and aligned spin tilts (Talbot & Thrane 2017).

p(cos θ₁, cos θ₂) = (1 − ξ) / 4 + ξ N(cos θ₁; μ, σ) N(cos θ₂; μ, σ),   N truncated to [−1, 1]
"""

from typing import Any

import jax
import numpy as np

from shardwise.gw.components.base import Component, cast, normal_area
from shardwise.model.density import Parameters
from shardwise.numerics.fastmath import exp
from shardwise.storage import Arrays


class TiltMixture(Component):
    columns = ("cos_tilt_1", "cos_tilt_2")
    priors = {"xi_spin": (0, 1), "sigma_spin": (0.1, 4), "mu_spin": 1}
    limits = {"xi_spin": (0, 1), "sigma_spin": (0, 1000), "mu_spin": (-1, 1)}

    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        first, second = samples["cos_tilt_1"], samples["cos_tilt_2"]
        mean, apart = (first + second) / 2, (first - second) ** 2 / 4
        low, high = self.domain.bounds["mu_spin"]
        if low == high:
            return np.zeros(len(first)), {"distance": (mean - low) ** 2 + apart}
        return np.zeros(len(first)), {"mean": mean, "distance": apart}

    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, Any]:
        aligned, width, mean = (parameters[name] for name in self.priors)
        prepared = {
            "isotropic": (1 - aligned) / 4,
            "aligned": aligned / normal_area(mean, width, -1, 1) ** 2,
            "curvature": -1 / width**2,
            "mean": mean,
        }
        return cast(prepared, dtype)

    def factor(self, prepared: Any, features: Any) -> tuple[float, jax.Array]:
        distance = features["distance"]
        if "mean" in features:
            distance += (features["mean"] - prepared["mean"]) ** 2
        aligned = prepared["aligned"] * exp(prepared["curvature"] * distance)
        return 0.0, prepared["isotropic"] + aligned
