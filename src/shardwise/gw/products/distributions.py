"""The population's one-dimensional distributions and its merger rate, draw by draw."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.gw.components import Component, Custom
from shardwise.gw.cosmology import volume_slope
from shardwise.gw.density import GWDensity
from shardwise.gw.population import Population, features, weigher
from shardwise.numerics.chunks import in_chunks
from shardwise.storage import Arrays, Json

REFERENCE_REDSHIFT = 0.2
_CELLS = {1: [400], 2: [400, 200], 3: [96, 48, 48], 4: [24] * 4}
_ORDER = (
    "mass_1",
    "mass_ratio",
    "a_1",
    "a_2",
    "cos_tilt_1",
    "cos_tilt_2",
    "chi_eff",
    "chi_p",
    "redshift",
)
# Heavy black holes are seen from so far that a small share of them matters.
_OUTSIDE_LIMITS = {
    "mass_1": (0.01, 1e-4),
    "mass_ratio": (0.01, 1),
    "a_1": (1, 0.01),
    "redshift": (1, 0.01),
}

type Prepare = Callable[[np.ndarray], Any]


@dataclass(frozen=True)
class Marginal:
    edges: np.ndarray
    density: np.ndarray
    """(draw, cell)"""

    @property
    def centres(self) -> np.ndarray:
        return (self.edges[1:] + self.edges[:-1]) / 2

    @property
    def masses(self) -> np.ndarray:
        return self.density * np.diff(self.edges)

    def share_below(self, value: float) -> float:
        cumulative = np.append(0, np.cumsum(self.masses.mean(axis=0)))
        return float(np.interp(value, self.edges, cumulative / cumulative[-1]))


def marginals(density: GWDensity, prepare: Prepare, points: np.ndarray) -> dict[str, Marginal]:
    """By the midpoint rule, on one grid for each set of components that share columns."""
    population = density.population
    groups = _groups(population.parts)
    edges: Arrays = {}
    grids = []
    for names, parts in groups:
        cells = _CELLS.get(len(names), [int(3e5 ** (1 / len(names)))] * len(names))
        own = {
            name: _edges(population, name, count) for name, count in zip(names, cells, strict=True)
        }
        centres = np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in own.values()), indexing="ij")
        volume = np.prod(np.meshgrid(*map(np.diff, own.values()), indexing="ij"), axis=0)
        constant, inputs = features(
            parts, {n: c.ravel() for n, c in zip(names, centres, strict=True)}
        )
        grids.append((constant + np.log(volume.ravel()), inputs))
        edges |= own

    @jax.jit
    def masses(prepared: list[Any], grids: Any) -> dict[str, jax.Array]:
        found = {}
        for (names, parts), grid in zip(groups, grids, strict=True):
            shape = [len(edges[name]) - 1 for name in names]
            cells = _weigher(population, parts, prepared)(grid).reshape(*shape, -1)
            for axis, name in enumerate(names):
                found[name] = jnp.moveaxis(cells, axis, 0).sum(range(1, len(names))).T
        return found

    placed = _placed(grids, density.dtype)
    found = in_chunks(lambda x: masses(prepare(x), placed), points, density.points_per_call)
    return {n: Marginal(edges[n], found[n] / np.diff(edges[n])) for n in _ORDER if n in found}


def rates(
    density: GWDensity, prepare: Prepare, points: np.ndarray, redshifts: np.ndarray
) -> np.ndarray | None:
    """(draw, redshift), in Gpc⁻³ yr⁻¹, for one merger per year of detector time up to z_max.

    None if the redshift's distribution depends on other columns.
    """
    population = density.population
    names, parts = next(group for group in _groups(population.parts) if "redshift" in group[0])
    if len(names) > 1:
        return None
    at = jax.jit(lambda prepared, grid: _weigher(population, parts, prepared)(grid).T)
    grid = _placed(features(parts, {"redshift": redshifts}), density.dtype)
    found = in_chunks(lambda x: at(prepare(x), grid), points, density.points_per_call)
    return found * (1 + redshifts) / volume_slope(population.volume, redshifts)


def _weigher(population: Population, parts: list[Component], prepared: list[Any]) -> Any:
    return weigher(parts, [prepared[population.parts.index(part)] for part in parts])


def _placed(tree: Any, dtype: np.dtype) -> Any:
    return jax.device_put(
        jax.tree.map(lambda a: a.astype(dtype) if a.dtype.kind == "f" else a, tree)
    )


def warnings(found: dict[str, Marginal], extent: Json, has_custom: bool) -> list[str]:
    texts = []
    for name in filter(found.__contains__, _OUTSIDE_LIMITS):
        low, high = extent[name]
        below, above = found[name].share_below(low), 1 - found[name].share_below(high)
        if np.any(np.array([below, above]) > _OUTSIDE_LIMITS[name]):
            fix = "lower `gw.z_max`" if name == "redshift" else "narrow the priors"
            texts.append(
                f"{below + above:.2%} of the population lies outside the injections' range of "
                f"`{name}` ({low:.3g} to {high:.3g}), and counts as undetectable. If such sources "
                f"can be detected, use wider injections or {fix}."
            )
    totals = {name: np.median(one.masses.sum(axis=1)) for name, one in found.items()}
    worst = max(totals, key=lambda name: abs(totals[name] - 1))
    if has_custom and not abs(totals[worst] - 1) < 0.05:
        texts.append(
            f"The density of `{worst}` integrates to {totals[worst]:.3g}. The posterior is not "
            "affected, but the rates and the detected fraction are. Normalise your component."
        )
    return texts


def _groups(parts: list[Component]) -> list[tuple[list[str], list[Component]]]:
    groups: list[tuple[set[str], list[Component]]] = []
    for part in parts:
        names = set(part.columns)
        if names & {"mass_2", "mass_ratio"}:
            names |= {"mass_1", "mass_ratio"}
        linked = [group for group in groups if group[0] & names]
        merged = (
            names.union(*(group[0] for group in linked)),
            [*(p for g in linked for p in g[1]), part],
        )
        groups = [group for group in groups if not group[0] & names] + [merged]
    return [([name for name in _ORDER if name in names], members) for names, members in groups]


def _edges(population: Population, name: str, cells: int) -> np.ndarray:
    if name == "mass_1":
        bounds = population.priors.bounds
        low = min([2.0, *(bounds[key][0] for key in ("mmin", "mlow_1") if key in bounds)])
        grids = [part.heaviest for part in population.parts if isinstance(part, Custom)]
        high = max(100.0, bounds.get("mmax", (0, 0))[1], *grids)
        return np.geomspace(max(low, 0.1), high, cells + 1)
    high = population.volume[0][-1] if name == "redshift" else 1
    return np.linspace(-1 if name.startswith(("cos", "chi_eff")) else 0, high, cells + 1)
