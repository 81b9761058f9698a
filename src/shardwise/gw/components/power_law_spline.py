"""A power law modulated by a spline (Edelman et al. 2022).

p(m₁) ∝ m₁^(−α) exp f(m₁) S(m₁),   for m₁ ≤ m_max

f is the not-a-knot cubic through `fmass0`, `fmass1`, … at nodes evenly spaced in log m₁, over the
model's whole range of masses. By default its two ends are fixed at zero.
"""

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.config import GravitationalWaves, Prior
from shardwise.gw.components.base import Domain
from shardwise.gw.components.tapered import TaperedMass, power_law
from shardwise.model.density import Parameters
from shardwise.numerics.fastmath import exp


class PowerLawSpline(TaperedMass):
    constraints = ("mmin < mmax",)

    def __init__(self, settings: GravitationalWaves) -> None:
        super().__init__(settings)
        self.heights = [f"fmass{index}" for index in range(settings.spline_nodes or 10)]
        self.priors = {
            "alpha": (-4, 12),
            "beta": (-2, 7),
            "mmin": (2, 10),
            "mmax": (30, 100),
            "delta_m": (0, 10),
            **dict.fromkeys(self.heights, Prior(normal=(0, 1))),
            **dict.fromkeys([self.heights[0], self.heights[-1]], 0),
        }

    def configure(self, domain: Domain) -> None:
        from scipy.interpolate import CubicSpline  # slow to import

        super().configure(domain)
        nodes = np.linspace(np.log(self.low), np.log(self.high), len(self.heights))
        self.basis = CubicSpline(nodes, np.eye(len(nodes)))(np.log(self.grid))

    def continuum(self, p: Parameters, log_mass: jax.Array) -> jax.Array:
        heights = jnp.array([p[name] for name in self.heights], log_mass.dtype)
        modulation = jnp.matmul(self.basis.astype(log_mass.dtype), heights, precision="highest")
        return power_law(log_mass, 1.0, p["alpha"], p["mmin"], p["mmax"]) * exp(modulation)
