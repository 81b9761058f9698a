"""Power Law + Peak masses (Talbot & Thrane 2018), with gwpopulation's parameters.

    p(m₁) ∝ [(1 − λ) PL(m₁; −α, m_min, m_max) + λ N(m₁; μ, σ)] S(m₁)
    p(q | m₁) = m₁ m₂^β S(m₂) / C(m₁),    C(m₁) = ∫ m^β S(m) dm from m_min to m₁

S rises from 0 to 1 between m_min and m_min + δ. Everything that depends on m₁ alone is tabulated
once per parameter point, and C is one running sum over that table.
"""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr

from shardwise.gw.components.base import Component, Domain
from shardwise.models.base import Parameters
from shardwise.storage import Arrays

_PIVOT = 20.0  # masses are divided by this before they are raised to a power
_SOFT_EDGE = 2.0


def taper(mass: jax.Array, mmin: jax.Array, inverse_width: jax.Array) -> jax.Array:
    """S(m). The clip keeps gradients finite, and changes S by less than 1e-17."""
    x = jnp.clip((mass - mmin) * inverse_width, 0.024, 0.976)
    return jnp.where(mass > mmin, 1 / (1 + jnp.exp((1 - 2 * x) / (x * (1 - x)))), 0)


class PowerLawPeak(Component):
    columns = ("mass_1", "mass_ratio")
    priors: ClassVar = {
        "alpha": (-4, 12),
        "beta": (-2, 7),
        "mmin": (2, 10),
        "mmax": (30, 100),
        "lam": (0, 1),
        "mpp": (20, 50),
        "sigpp": (1, 10),
        "delta_m": (0, 10),
    }
    limits: ClassVar = {
        "alpha": (-15, 15),
        "beta": (-10, 15),
        "mmin": (0.5, 100),
        "mmax": (1, 1000),
        "lam": (0, 1),
        "mpp": (0, 1000),
        "sigpp": (0.1, 1000),
        "delta_m": (0, 1000),
    }

    def __init__(self, domain: Domain) -> None:
        super().__init__(domain)
        # As in gwpopulation the peak is cut at 100, unless the prior lets m_max go higher.
        self.low = min(2.0, domain.bounds["mmin"][0])
        self.high = max(100.0, domain.bounds["mmax"][1])
        narrowest_peak = min(1.0, domain.bounds["sigpp"][0])
        self.step = np.log(50) / 2047 * narrowest_peak
        nodes = int(np.ceil(np.log(self.high / self.low) / self.step - 1e-9)) + 1
        self.grid = np.geomspace(self.low, self.high, nodes)

    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        mass_1 = samples["mass_1"]
        mass_2 = mass_1 * samples["mass_ratio"]
        cell = np.clip(np.searchsorted(self.grid, mass_1) - 1, 0, len(self.grid) - 2)
        inside = (mass_2 > self.low) & (mass_1 <= self.high)
        return np.where(inside, np.log(mass_1), -np.inf), {
            "cell": cell.astype(np.int32),
            "fraction": (mass_1 - self.grid[cell]) / np.diff(self.grid)[cell],
            "mass_1": mass_1,
            "mass_2": mass_2,
            "log_mass_2": np.log(mass_2 / _PIVOT),
        }

    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, jax.Array]:
        p = {name: parameters[name].astype(dtype) for name in self.priors}
        mmin, mmax = p["mmin"], p["mmax"]
        inverse_width = 1 / jnp.maximum(p["delta_m"], 1e-6)
        grid = jnp.asarray(self.grid, dtype)[:, None]
        log_grid = jnp.asarray(np.log(self.grid / _PIVOT), dtype)[:, None]
        power_scale, peak_scale = (part.astype(dtype) for part in self._scales(parameters))
        power = power_scale * jnp.exp(-p["alpha"] * log_grid)
        peak = peak_scale * jnp.exp(-0.5 * ((grid - p["mpp"]) / p["sigpp"]) ** 2)

        # Cells are cut at m_min and m_max, so the integrals move smoothly with both.
        def widths(top: jax.Array | float) -> jax.Array:
            return jnp.diff(jnp.clip(grid, mmin, top), axis=0)

        def middle(values: jax.Array) -> jax.Array:
            return (values[1:] + values[:-1]) / 2

        cell_taper = taper(middle(jnp.maximum(grid, mmin)), mmin, inverse_width)
        in_cells = middle(power) * widths(mmax) + middle(peak) * widths(self.high)
        norm = jnp.sum(cell_taper * in_cells, axis=0)
        secondary = jnp.exp(p["beta"] * log_grid)
        running = jnp.cumsum(cell_taper * middle(secondary) * widths(self.high), axis=0)
        node_taper = taper(grid, mmin, inverse_width)
        # S/C is unbounded as m₁ → m_min. One table cell is as close as it can be followed.
        least = 0.5 * self.step.item() * grid * secondary * node_taper
        running = jnp.maximum(jnp.pad(running, ((1, 0), (0, 0))), least)
        shared = node_taper * jnp.exp(-jnp.log(jnp.maximum(running, 1e-35))) / norm

        prepared = {"beta": p["beta"], "mmin": mmin, "inverse_width": inverse_width}
        if smooth:
            edge = jax.nn.sigmoid((mmax - grid) / _SOFT_EDGE)
            return prepared | {"table": shared * (power * edge + peak)}
        return prepared | {"table": shared * peak, "power": shared * power, "mmax": mmax}

    def factor(self, prepared: Any, features: Any) -> tuple[jax.Array, jax.Array]:
        def look_up(table: jax.Array) -> jax.Array:
            cell = features["cell"]
            below, above = (table.at[i].get(mode="promise_in_bounds") for i in (cell, cell + 1))
            return below + (above - below) * features["fraction"]

        primary = look_up(prepared["table"])
        if "power" in prepared:
            below_edge = features["mass_1"] <= prepared["mmax"]
            primary += jnp.where(below_edge, look_up(prepared["power"]), 0)
        tapered = taper(features["mass_2"], prepared["mmin"], prepared["inverse_width"])
        return prepared["beta"] * features["log_mass_2"], primary * tapered

    def allows(self, parameters: Parameters) -> jax.Array:
        return parameters["mmin"] < parameters["mmax"]

    def _scales(self, p: Parameters) -> tuple[jax.Array, jax.Array]:
        """The mixing fractions over the normalisers of the power law and of the peak."""
        slope = 1 - p["alpha"]
        slope = jnp.where(jnp.abs(slope) < 1e-9, 1e-9, slope)
        span = jnp.log(p["mmax"] / p["mmin"])
        power = _PIVOT * (p["mmin"] / _PIVOT) ** slope * jnp.expm1(slope * span) / slope
        inside = ndtr((self.high - p["mpp"]) / p["sigpp"]) - ndtr(
            (p["mmin"] - p["mpp"]) / p["sigpp"]
        )
        return (1 - p["lam"]) / power, p["lam"] / (inside * p["sigpp"] * np.sqrt(2 * np.pi))
