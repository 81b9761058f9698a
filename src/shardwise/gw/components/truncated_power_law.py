"""A power law with sharp edges (Fishbach & Holz 2017; Wysocki et al. 2019).

p(m₁) ∝ m₁^(−α) between m_min and m_max,   p(q | m₁) ∝ q^β between m_min / m₁ and 1
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.gw.components.base import Component, Range, cast, power_area
from shardwise.gw.components.tapered import SOFT_EDGE, mass_limits
from shardwise.model.density import Parameters
from shardwise.numerics.fastmath import exp
from shardwise.storage import Arrays


class TruncatedPowerLaw(Component):
    columns = ("mass_1", "mass_ratio")
    priors = {"alpha": (-4, 12), "beta": (-2, 7), "mmin": (2, 10), "mmax": (30, 100)}
    constraints = ("mmin < mmax",)

    @property
    def limits(self) -> dict[str, Range]:
        return mass_limits(self.priors)

    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        mass_1, ratio, bounds = samples["mass_1"], samples["mass_ratio"], self.domain.bounds
        inside = (mass_1 * ratio > bounds["mmin"][0]) & (mass_1 <= bounds["mmax"][1])
        features = {"mass_1": mass_1, "log_mass_1": np.log(mass_1), "log_ratio": np.log(ratio)}
        return np.where(inside, 0.0, -np.inf), features

    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, Any]:
        p = parameters
        prepared = {
            "alpha": p["alpha"],
            "beta": p["beta"],
            "log_mmin": jnp.log(p["mmin"]),
            "log_norm": jnp.log(
                p["mmin"] * power_area(-p["alpha"], jnp.log(p["mmax"] / p["mmin"]))
            ),
            "soft_mmax" if smooth else "mmax": p["mmax"],
        }
        return cast(prepared, dtype)

    def factor(self, prepared: Any, features: Any) -> tuple[jax.Array, jax.Array]:
        span = features["log_mass_1"] - prepared["log_mmin"]
        room = span + features["log_ratio"]  # log(m₂ / m_min)
        if "mmax" in prepared:
            edges = (room > 0) & (features["mass_1"] <= prepared["mmax"])
        else:
            top = (prepared["soft_mmax"] - features["mass_1"]) / SOFT_EDGE
            edges = jax.nn.sigmoid(top) * jax.nn.sigmoid(30 * room)
        span = jnp.maximum(span, 1e-6 if "mmax" in prepared else 0.05)
        # The integral of q^β is span (1 − e^−u) / u, which needs its series where u is small.
        u = (prepared["beta"] + 1) * span
        small = jnp.abs(u) < 0.1
        series = 1 + u * (1 / 2 + u * (1 / 12 - u * u / 720))
        safe = jnp.where(small, 1, u)
        inverse = jnp.where(small, series, safe / (1 - exp(-safe))) / span
        exponent = prepared["beta"] * features["log_ratio"] - prepared["alpha"] * span
        return exponent - prepared["log_norm"], inverse * edges
