"""What the mass models with a smooth lower edge share (Talbot & Thrane 2018).

    p(m₁) ∝ [continuum(m₁) for m₁ ≤ m_max  +  Σ λₖ N(m₁; μₖ, σₖ)] S(m₁)
    p(q | m₁) = m₁ m₂^β S(m₂) / C(m₁),    C(m₁) = ∫ m^β S(m) dm from m_min to m₁

S rises from 0 to 1 between m_min and m_min + δ. The smooth factors of m₁ are tabulated once per
parameter point, and C is one running sum over that table. Peaks may be narrower than its cells, so
they are computed for each sample.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfcx

from shardwise.gw.components.base import Component, Domain, Range, cast, power_area
from shardwise.model.density import Parameters
from shardwise.numerics.fastmath import exp
from shardwise.storage import Arrays

PIVOT = 20.0  # masses are divided by this before they are raised to a power
SOFT_EDGE = 2.0
_NARROW, _GROWTH = 0.006, 0.0025  # of the table's cells: in solar masses, and relative
_RUN = 32  # the running sum is taken within runs of this many cells, and then over the runs
_EDGE_CELLS = 128
_LIMITS = {
    "alpha": (-15, 15),
    "beta": (-10, 15),
    "mmin": (0.5, 100),
    "mlow": (0.5, 100),
    "mmax": (1, 1000),
    "delta_m": (0, 1000),
    "lam": (0, 1),
    "mpp": (0, 1000),
    "sigpp": (0, 1000),
    "break_fraction": (0, 1),
    "break_mass": (1, 1000),
    "fmass": (-15, 15),
}

# XLA would otherwise repeat a value's whole computation for each cell or table that uses it.
_computed_once = jax.lax.optimization_barrier

type Peak = tuple[jax.Array, jax.Array, jax.Array]
"""Share, mean and width."""


def mass_limits(names: Mapping[str, Any]) -> dict[str, Range]:
    return {name: _LIMITS[name.rstrip("_0123456789")] for name in names}


def taper(mass: jax.Array, start: jax.Array, inverse_width: jax.Array) -> jax.Array:
    """S(m). The clip keeps gradients finite, and changes S by less than 1e-17."""
    x = jnp.clip((mass - start) * inverse_width, 0.024, 0.976)
    return jnp.where(mass > start, 1 / (1 + exp((1 - 2 * x) / (x * (1 - x)))), 0)


def power_law(log_mass: jax.Array, share: Any, alpha: jax.Array, low: Any, high: Any) -> jax.Array:
    """`share` times the power law that is normalised between `low` and `high`, but not cut."""
    log_norm = jnp.log(low * power_area(-alpha, jnp.log(high / low))) - alpha * jnp.log(low / PIVOT)
    dtype = log_mass.dtype
    share, alpha, log_norm = _computed_once(
        [jnp.asarray(x, dtype) for x in (share, alpha, log_norm)]
    )
    return share * exp(-alpha * log_mass - log_norm)


def broken_power_law(
    log_mass: jax.Array,
    share: Any,
    alphas: tuple[jax.Array, jax.Array],
    low: Any,
    knee: Any,
    high: Any,
) -> jax.Array:
    """Likewise for two power laws that meet at `knee`."""
    below = -power_area(-alphas[0], jnp.log(low / knee))
    log_norm = jnp.log(knee * (below + power_area(-alphas[1], jnp.log(high / knee))))
    dtype = log_mass.dtype
    numbers = share, *alphas, jnp.log(knee / PIVOT), log_norm
    share, first, second, log_knee, log_norm = _computed_once(
        [jnp.asarray(x, dtype) for x in numbers]
    )
    offset = log_mass - log_knee
    return share * exp(-jnp.where(offset < 0, first, second) * offset - log_norm)


class TaperedMass(Component):
    columns = ("mass_1", "mass_ratio")
    primary_edge = secondary_edge = ("mmin", "delta_m")
    """The parameters that say where S starts, and over what range it rises."""

    @abstractmethod
    def continuum(self, p: Parameters, log_mass: jax.Array) -> jax.Array:
        """With its share of the mixture, at log(m / PIVOT) of shape (grid, 1)."""

    def peaks(self, p: Parameters) -> list[Peak]:
        return []

    @property
    def limits(self) -> dict[str, Range]:
        return mass_limits(self.priors)

    def configure(self, domain: Domain) -> None:
        super().configure(domain)
        # As in gwpopulation the peaks are cut at 100, unless the prior lets m_max go higher.
        starts = [domain.bounds[edge[0]] for edge in (self.primary_edge, self.secondary_edge)]
        self.low, self.high = min(2.0, *np.ravel(starts)), max(100.0, domain.bounds["mmax"][1])
        # Cells are even and narrow wherever a steep taper can lie, and grow with the mass above.
        join = min(np.max(starts) + 3, 20)
        growing = round(np.log(self.high / join) / _GROWTH)
        even = _RUN * round(((join - self.low) / _NARROW + growing) / _RUN) - growing
        lower = np.linspace(self.low, join, even, endpoint=False)
        self.grid = np.append(lower, np.geomspace(join, self.high, growing))

    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        mass_1 = samples["mass_1"]
        mass_2 = mass_1 * samples["mass_ratio"]
        place = np.interp(mass_1, self.grid, np.arange(len(self.grid)))
        cell = np.minimum(place, len(self.grid) - 2).astype(np.uint32)
        inside = (mass_2 > self.low) & (mass_1 <= self.high)
        return np.where(inside, np.log(mass_1), -np.inf), {
            "cell": cell,
            "next_cell": cell + 1,
            "fraction": place - cell,
            "mass_1": mass_1,
            "mass_2": mass_2,
            "log_mass_2": np.log(mass_2 / PIVOT),
        }

    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, Any]:
        peaks, peak_mass = self._prepare_peaks(parameters, dtype)
        numbers = {name: parameters[name] for name in ("mmax", "beta")} | {
            "first": _edge(parameters, self.primary_edge),
            "second": _edge(parameters, self.secondary_edge),
        }
        own = _computed_once(cast(numbers, dtype))
        middles = (self.grid[1:] + self.grid[:-1]) / 2
        grid, lower, upper, log_grid = (
            jnp.asarray(values, dtype)[:, None]
            for values in (
                self.grid,
                [self.low, *middles],
                [*middles, self.high],
                np.log(self.grid / PIVOT),
            )
        )

        def at_nodes(start: jax.Array, inverse_width: jax.Array) -> jax.Array:
            """S, except that the cell which holds the start is judged by its part above that."""
            return _computed_once(
                taper(jnp.maximum(grid, (start + upper) / 2), start, inverse_width)
            )

        def width(start: jax.Array, end: Any) -> jax.Array:
            """Of each node's cell, cut to a range, so integrals move smoothly with its ends."""
            return jnp.maximum(jnp.minimum(upper, end) - jnp.maximum(lower, start), 0)

        first = at_nodes(*own["first"])
        second = first if self.primary_edge == self.secondary_edge else at_nodes(*own["second"])
        continuum = _computed_once(self.continuum(parameters, log_grid))
        in_cells = _computed_once(continuum * first * width(own["first"][0], own["mmax"]))
        norm = _computed_once(in_cells.sum(axis=0) + peak_mass)
        secondary = _computed_once(exp(own["beta"] * log_grid) * second)
        before = _sum_before(_computed_once(secondary * width(own["second"][0], upper)))
        running = before + secondary * width(own["second"][0], grid)
        # Euler and Maclaurin's correction, which matters at the foot of S, where that is steep.
        x = jnp.clip((grid - own["second"][0]) * own["second"][1], 0.024, 0.976)
        slope = (
            secondary * (1 - second) * own["second"][1] * (1 - 2 * x * (1 - x)) / (x * (1 - x)) ** 2
        )
        running -= jnp.minimum((upper - lower) ** 2 / 12 * slope, 0.3 * running)
        # S/C is unbounded as m₁ → m_min. One table cell is as close as it can be followed.
        least = jnp.maximum(secondary * (upper - lower) / 2, 1e-18)
        shared = _computed_once(first / (jnp.maximum(running, least) * norm))

        prepared = {"beta": own["beta"], "edge": own["second"], "shared": shared, "peaks": peaks}
        if smooth:
            edge = jax.nn.sigmoid((own["mmax"] - grid) / SOFT_EDGE)
            return prepared | {"continuum": shared * continuum * edge}
        return prepared | {"continuum": shared * continuum, "mmax": own["mmax"]}

    def factor(self, prepared: Any, features: Any) -> tuple[jax.Array, jax.Array]:
        def look_up(table: jax.Array) -> jax.Array:
            rows = (table.at[features[name]] for name in ("cell", "next_cell"))
            below, above = (row.get(mode="promise_in_bounds") for row in rows)
            return below + (above - below) * features["fraction"]

        mass_1 = features["mass_1"]
        primary = look_up(prepared["continuum"])
        if "mmax" in prepared:
            primary = jnp.where(mass_1 <= prepared["mmax"], primary, 0)
        if prepared["peaks"]:
            peaks = [height * _fall(mass_1, *shape) for height, shape in prepared["peaks"].values()]
            primary += look_up(prepared["shared"]) * sum(peaks[1:], peaks[0])
        mass_2, (start, inverse_width) = features["mass_2"], prepared["edge"]
        if start.ndim:  # most tiles lie wholly above the taper, which is a third of their cost
            is_above = mass_2.min() >= jnp.max(start + 1 / inverse_width)
            ones = partial(jnp.ones_like, primary)
            tapered = jax.lax.cond(is_above, ones, partial(taper, mass_2, start, inverse_width))
        else:
            tapered = taper(mass_2, start, inverse_width)
        return prepared["beta"] * features["log_mass_2"], primary * tapered

    def _prepare_peaks(self, p: Parameters, dtype: Any) -> tuple[dict[str, Any], Any]:
        """Each peak's height and shape, and how much of them all the taper leaves.

        All is relative to the peak's top within the range of masses. A mean may lie any number of
        widths outside that range, where a difference of error functions would be rounding error.
        """
        edge = {"edge": [p[name] for name in self.primary_edge]}
        start, width = cast(edge, dtype)["edge"]
        # By parts, what the taper leaves is the peak's mass above a place, averaged under dS.
        marks = (np.arange(_EDGE_CELLS + 1) / _EDGE_CELLS).clip(0.01, 0.99)
        rises = np.diff(1 / (1 + np.exp((1 - 2 * marks) / (marks * (1 - marks))))).astype(dtype)
        places = np.array([0, *(marks[1:] + marks[:-1]) / 2], dtype)[:, None]
        high = jnp.full_like(start, self.high)
        masses = jnp.vstack([jnp.minimum(start + width * places, high), high])
        prepared, left = {}, jnp.zeros_like(start)
        for index, peak in enumerate(self.peaks(p)):
            share, mean, sigma = _computed_once(cast({"peak": peak}, dtype))["peak"]
            sigma, top = jnp.maximum(sigma, 1e-6), jnp.clip(mean, start, high)
            shape = _computed_once((top, -jnp.abs(top - mean) / sigma**2, -0.5 / sigma**2))
            side = jnp.where(mean > high, -1, 1).astype(dtype)
            z = side * (masses - mean) / (math.sqrt(2) * sigma)
            tail = erfcx(jnp.abs(z)) * _fall(masses, *shape)
            tail = _computed_once(jnp.where(z >= 0, tail, 2 - tail))
            above = side * math.sqrt(math.pi / 2) * sigma * (tail[:-1] - tail[-1])
            height = _computed_once(share / above[0])
            left += height * jnp.matmul(rises, above[1:], precision="highest")
            prepared[str(index)] = (height, shape)
        return prepared, left


def _fall(mass: jax.Array, top: jax.Array, slope: jax.Array, curvature: jax.Array) -> jax.Array:
    """A normal density, as a fraction of its value at `top`."""
    distance = jnp.abs(mass - top)
    return exp(distance * (slope + curvature * distance))


def _edge(p: Parameters, names: tuple[str, str]) -> tuple[jax.Array, jax.Array]:
    return p[names[0]], 1 / jnp.maximum(p[names[1]], 1e-6)


def _sum_before(cells: jax.Array) -> jax.Array:
    """Of all earlier rows. As two matrix products, which on a CPU are far faster than `cumsum`."""
    runs = cells.reshape(-1, _RUN, cells.shape[1])
    inner, outer = (np.tri(size, k=-1, dtype=cells.dtype) for size in (_RUN, len(runs)))
    within = jnp.einsum(
        "rij,rjp->rip", np.tile(inner, (len(runs), 1, 1)), runs, precision="highest"
    )
    starts = jnp.matmul(outer, runs.sum(axis=1), precision="highest")
    return _computed_once(within + starts[:, None]).reshape(cells.shape)
