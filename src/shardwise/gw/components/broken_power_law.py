"""Broken Power Law (Abbott et al. 2021, the GWTC-2 population).

p(m₁) ∝ (m₁ / m_b)^(−α₁) S(m₁) below the break, and (m₁ / m_b)^(−α₂) S(m₁) from there to m_max,
with the break at m_b = m_min + b (m_max − m_min)
"""

import jax

from shardwise.gw.components.tapered import TaperedMass, broken_power_law
from shardwise.model.density import Parameters


class BrokenPowerLaw(TaperedMass):
    priors = {
        "alpha_1": (-4, 12),
        "alpha_2": (-4, 12),
        "beta": (-2, 7),
        "mmin": (2, 10),
        "mmax": (30, 100),
        "break_fraction": (0, 1),
        "delta_m": (0, 10),
    }
    constraints = ("mmin < mmax",)

    def continuum(self, p: Parameters, log_mass: jax.Array) -> jax.Array:
        knee = p["mmin"] + p["break_fraction"] * (p["mmax"] - p["mmin"])
        alphas = p["alpha_1"], p["alpha_2"]
        return broken_power_law(log_mass, 1.0, alphas, p["mmin"], knee, p["mmax"])
