"""Power Law + Peak (Talbot & Thrane 2018).

p(m₁) ∝ [(1 − λ) PL(m₁; −α, m_min, m_max) + λ N(m₁; μ, σ)] S(m₁)
"""

import jax

from shardwise.gw.components.tapered import Peak, TaperedMass, power_law
from shardwise.model.density import Parameters


class PowerLawPeak(TaperedMass):
    priors = {
        "alpha": (-4, 12),
        "beta": (-2, 7),
        "mmin": (2, 10),
        "mmax": (30, 100),
        "lam": (0, 1),
        "mpp": (20, 50),
        "sigpp": (1, 10),
        "delta_m": (0, 10),
    }
    constraints = ("mmin < mmax",)

    def continuum(self, p: Parameters, log_mass: jax.Array) -> jax.Array:
        return power_law(log_mass, 1 - p["lam"], p["alpha"], p["mmin"], p["mmax"])

    def peaks(self, p: Parameters) -> list[Peak]:
        return [(p["lam"], p["mpp"], p["sigpp"])]
