"""Broken Power Law + 2 Peaks, the default of the GWTC-4.0 population (Abac et al. 2025).

p(m₁) ∝ [λ₀ BPL(m₁; α₁, α₂, m_b) + λ₁ N(m₁; μ₁, σ₁) + (1 − λ₀ − λ₁) N(m₁; μ₂, σ₂)] S(m₁)

Each mass has a taper of its own. The constraints make the shares a flat Dirichlet distribution.
"""

import jax

from shardwise.gw.components.tapered import Peak, TaperedMass, broken_power_law
from shardwise.model.density import Parameters


class BrokenPowerLawTwoPeaks(TaperedMass):
    priors = {
        "alpha_1": (-4, 12),
        "alpha_2": (-4, 12),
        "break_mass": (20, 50),
        "mpp_1": (5, 20),
        "sigpp_1": (0, 10),
        "mpp_2": (25, 60),
        "sigpp_2": (0, 10),
        "lam_0": (0, 1),
        "lam_1": (0, 1),
        "mlow_1": (3, 10),
        "delta_m_1": (0, 10),
        "beta": (-2, 7),
        "mlow_2": (3, 10),
        "delta_m_2": (0, 10),
        "mmax": 300,
    }
    constraints = ("mlow_2 <= mlow_1 < break_mass <= mmax", "lam_0 + lam_1 <= 1")
    primary_edge = ("mlow_1", "delta_m_1")
    secondary_edge = ("mlow_2", "delta_m_2")

    def continuum(self, p: Parameters, log_mass: jax.Array) -> jax.Array:
        alphas = p["alpha_1"], p["alpha_2"]
        return broken_power_law(
            log_mass, p["lam_0"], alphas, p["mlow_1"], p["break_mass"], p["mmax"]
        )

    def peaks(self, p: Parameters) -> list[Peak]:
        return [
            (p["lam_1"], p["mpp_1"], p["sigpp_1"]),
            (1 - p["lam_0"] - p["lam_1"], p["mpp_2"], p["sigpp_2"]),
        ]
