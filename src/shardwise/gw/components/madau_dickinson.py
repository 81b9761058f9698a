"""A merger rate shaped like the star-formation history (Madau & Dickinson 2014).

ψ(z) ∝ (1 + z)^γ / [1 + ((1 + z) / (1 + z_peak))^κ]
"""

from typing import Any

import jax.numpy as jnp

from shardwise.gw.components.redshift import Redshift
from shardwise.model.density import Parameters
from shardwise.numerics.fastmath import exp


class MadauDickinson(Redshift):
    priors = {"gamma": (-10, 10), "kappa": (0, 10), "z_peak": (0, 4)}
    limits = {"gamma": (-30, 30), "kappa": (0, 30), "z_peak": (0, 100)}

    def rate(self, p: Parameters, log_1pz: Any) -> tuple[Any, Any]:
        past_peak = exp(p["kappa"] * (log_1pz - jnp.log1p(p["z_peak"])))
        return p["gamma"] * log_1pz, 1 / (1 + past_peak)
