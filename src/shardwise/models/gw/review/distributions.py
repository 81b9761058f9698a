"""The population's distributions and its merger rate, draw by draw."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from typing import Self

import jax
import numpy as np

from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.columns import RANGES, SPINS
from shardwise.models.gw.cosmology import volume_slope
from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood
from shardwise.models.gw.likelihood.population import LEFT_OUT
from shardwise.models.gw.review import effective_spin
from shardwise.models.gw.review.integrals import Factor, Prepared
from shardwise.numerics.blocks import BLOCK
from shardwise.program import compiled
from shardwise.program.chunks import in_chunks
from shardwise.types import Arrays

NEAR_ZERO = 1e-6  # a redshift of which a model can take the logarithm
_MASS_CELLS, _CELLS, _PAIR_CELLS, _COARSE_CELLS = 400, 200, 64, 16
_ALL_MASSES = 0.1, 1000.0
_NEGLIGIBLE = 1e-7
_MOST_PAIRS, _LEAST_INFORMATION = 6, 0.002
_INTEGRATION_ERROR = 0.05


def reference_redshift(settings: GravitationalWaves) -> float:
    given = settings.reference_redshift
    return min(0.2, settings.z_max) if given is None else given


@dataclass(frozen=True)
class Marginal:
    edges: np.ndarray
    density: np.ndarray
    """(draw, cell)"""

    @classmethod
    def of(cls, edges: np.ndarray, masses: np.ndarray) -> "Marginal":
        total = np.maximum(masses.sum(axis=1, keepdims=True), 1e-300)
        return cls(edges, masses / total / np.diff(edges))

    @property
    def centres(self) -> np.ndarray:
        return middles(self.edges)

    @property
    def masses(self) -> np.ndarray:
        return self.density * np.diff(self.edges)


@dataclass(frozen=True)
class Pair:
    edges: Arrays
    masses: np.ndarray
    """(draw, cell, cell), adding to 1 for each draw."""


class Distributions:
    """At some draws. Where a column's distribution changes with redshift, it is the reference's."""

    def __init__(self, likelihood: CatalogueLikelihood, points: np.ndarray) -> None:
        self.population, self.points = likelihood.population, points
        self._prior = likelihood.density.prior
        staged, settings = self.population.staged_rate, likelihood.settings
        self.reference = reference_redshift(settings)
        self._prepare = likelihood.prepare
        if staged is not self.population.staged:
            self._prepare = compiled.jit(
                lambda x: staged.prepare(likelihood.density.constrain(x), likelihood.dtype)
            )
        self.draws = Prepared.of(self._prepare, points)

        columns = self.population.conversion.columns[:-1]
        read = [{*one.columns} - {LEFT_OUT} for one in staged.factors]
        read[0] |= set(columns).difference(*read)  # in which the rate is flat
        held = {"redshift": max(self.reference, NEAR_ZERO), LEFT_OUT: -1.0}
        self.factors = [
            Factor(kernel, likelihood.dtype, {n: self._edges(n) for n in columns if n in own}, held)
            for kernel, own in zip(staged.factors, read, strict=True)
        ]
        self._of = {name: one for name in columns for one in self.factors if name in one.edges}
        if not any(part.masses for part in self.population.parts):
            self._find_masses(self._of["mass_1"])
        for one in self.factors:
            one.adapt(self.draws)

    def at(self, points: np.ndarray) -> Self:
        """At other draws, on the same grids."""
        other = copy(self)
        for name in ("evolution", "marginals", "_masses", "subpopulations", "pairs"):
            vars(other).pop(name, None)
        other.points, other.draws = points, Prepared.of(self._prepare, points)
        return other

    def rates(self, points: np.ndarray, redshifts: np.ndarray) -> np.ndarray:
        """(draw, redshift): the integral over all other columns, at any draws."""
        draws = self.draws if points is self.points else Prepared.of(self._prepare, points)
        found = np.ones((len(points), len(redshifts)))
        for one in self.factors:
            if "redshift" in one.edges:
                size = one.size * (32 if len(redshifts) < 4 and one.free else 1)
                found *= one.integral(draws, {}, size, redshift=redshifts)
            elif one.free and points is self.points:  # which has far more points
                found *= self._masses[one.free[0]].sum(axis=1, keepdims=True)
            else:
                found *= one.integral(draws, {}, 2**14)[:, None]
        return found

    @cached_property
    def evolution(self) -> np.ndarray:
        """`rates` at the middle of each cell of redshift."""
        return self.rates(self.points, middles(self._of["redshift"].edges["redshift"]))

    @cached_property
    def marginals(self) -> dict[str, Marginal]:
        found = {
            name: Marginal.of(self._of[name].edges[name], masses)
            for name, masses in self._masses.items()
        }
        found = {"mass_1": found["mass_1"], "mass_2": self._secondary(found)} | found
        if found.keys() & set(SPINS):
            found["chi_eff"] = self._effective_spin()
        edges = self._of["redshift"].edges["redshift"]
        masses = self.evolution * self._volumes(middles(edges)) * np.diff(edges)
        return found | {"redshift": Marginal.of(edges, masses)}

    def _effective_spin(self) -> Marginal:
        edges, first = {name: one.edges[name] for name, one in self._of.items()}, self.factors[0]
        whole, cells = (
            Factor(self.population.staged_rate, first.dtype, edges, first.held),
            self._edges("chi_eff"),
        )
        for name, masses in self._masses.items():
            whole.follow(name, masses)
        return Marginal.of(cells, effective_spin.masses(whole, self.draws, cells))

    def _secondary(self, found: dict[str, Marginal]) -> Marginal:
        """On the primary mass's range. Any lighter secondaries are missing from its integral."""
        first, ratio, factor = found["mass_1"], found["mass_ratio"], self._of["mass_1"]
        edges = first.edges[::2]
        if factor is self._of["mass_ratio"]:
            totals = np.maximum(self._masses["mass_1"].sum(axis=1, keepdims=True), 1e-300)
            masses = factor.of_secondary(self.draws, edges) / totals
        else:  # the two are independent: P(m₂ < m) = Σ P(m₁) P(q < m / m₁)
            ratios = edges / first.centres[:, None]
            below = np.pad(np.cumsum(ratio.masses, axis=1), ((0, 0), (1, 0)))
            each = zip(first.masses, below, strict=True)
            masses = np.diff([own @ np.interp(ratios, ratio.edges, row) for own, row in each])
        return Marginal(edges, masses / np.diff(edges))

    @cached_property
    def _masses(self) -> Arrays:
        return {
            name: one.integral(self.draws, {name: one.edges[name]}, one.size)
            for name, one in self._of.items()
            if name != "redshift"
        }

    @cached_property
    def subpopulations(self) -> dict[str, dict[str, Marginal]]:
        """Each one's part of every marginal, which integrates to its share."""
        found: dict[str, dict[str, Marginal]] = {n: {} for n in self.population.subpopulations}
        for name, one in self._of.items():
            if LEFT_OUT not in one.kernel.columns:
                continue
            edges = one.edges[name]
            integral = partial(one.integral, self.draws, {name: edges}, one.size)
            whole = np.maximum(integral() if name == "redshift" else self._masses[name], 1e-300)
            for index, own in enumerate(found.values()):
                rest = integral(**{LEFT_OUT: float(index)})
                share = np.maximum(1 - rest / whole, 0)
                own[name] = Marginal(edges, self.marginals[name].density * share)
        return {name: own for name, own in found.items() if own}  # a lone part has no column

    @cached_property
    def pairs(self) -> list[Pair]:
        """Those that depend on each other most, by their mutual information."""

        def pair(names: tuple[str, ...], draws: Prepared, cells: int, size: int) -> Pair:
            factor = self._of[names[0]]
            axes = {name: _resampled(factor.edges[name], cells) for name in names}
            masses = factor.integral(draws, axes, size)
            return Pair(axes, masses / np.maximum(masses.sum(axis=(1, 2), keepdims=True), 1e-300))

        every = [
            names
            for one in self.factors
            for names in combinations(sorted(one.edges, key=lambda name: name != "redshift"), 2)
        ]
        coarse = {
            n: _information(pair(n, self.draws.few, _COARSE_CELLS, self._of[n[0]].size))
            for n in every
        }
        most = sorted(every, key=lambda names: -coarse[names])[:_MOST_PAIRS]
        chosen = [names for names in every if names in most and coarse[names] > _LEAST_INFORMATION]
        return [
            pair(names, self.draws, _PAIR_CELLS, BLOCK * (1 + (len(self._of[names[0]].free) > 3)))
            for names in chosen
        ]

    def reasons(self, draws: np.ndarray) -> list[str]:
        """At some of the draws. Each column of a factor gives its integral by other points."""
        for one in (one for one in self.factors if len(one.free) > 1):
            totals = np.log([self._masses[name][draws].sum(1) + 1e-300 for name in one.free])
            if not (error := np.median(np.ptp(totals, axis=0))) < _INTEGRATION_ERROR:
                return [
                    f"The rates, and the distributions of {', '.join(one.free)}, may be off by "
                    f"{error:.0%}, as the population has features too narrow for their integrals. "
                    "The posterior of the parameters is not affected. Keep the population's widths "
                    "away from zero with their priors."
                ]
        return []

    def _volumes(self, redshifts: np.ndarray) -> np.ndarray:
        fixed, universe = self.population.prior.scalars.fixed, self.population.universe
        if not universe.is_fitted:
            return volume_slope(universe.volume, redshifts) / (1 + redshifts)
        at = compiled.jit(jax.vmap(lambda point: universe.log_volume(point | fixed, redshifts)))
        return np.exp(in_chunks(at, self._prior.reports(self.points), 256))

    def _edges(self, name: str) -> np.ndarray:
        settings = self.population.settings
        if name == "mass_1":
            known = (part.masses for part in self.population.parts if part.masses)
            return np.geomspace(*next(known, _ALL_MASSES), _MASS_CELLS + 1)
        ends = RANGES | {n: one.ends for n, one in settings.columns.items()}
        low, high = (0, settings.z_max) if name == "redshift" else ends[name]
        return np.linspace(low, high, _CELLS + 1)

    def _find_masses(self, factor: Factor) -> None:
        """Leave out the ends at which there is next to no merger."""
        edges = factor.edges["mass_1"]
        found = Marginal.of(edges, factor.integral(self.draws, {"mass_1": edges}, BLOCK))
        below = np.append(0, np.cumsum(np.nan_to_num(found.masses).mean(axis=0)))
        low, high = np.searchsorted(below, np.array([_NEGLIGIBLE, 1 - _NEGLIGIBLE]) * below[-1])
        ends = edges[np.clip([low - 2, high + 1], 0, _MASS_CELLS)]
        factor.edges["mass_1"] = np.geomspace(ends[0], ends[1], _MASS_CELLS + 1)


def middles(edges: np.ndarray) -> np.ndarray:
    return (edges[1:] + edges[:-1]) / 2


def _resampled(edges: np.ndarray, cells: int) -> np.ndarray:
    return np.interp(np.linspace(0, 1, cells + 1), np.linspace(0, 1, len(edges)), edges)


@np.errstate(all="ignore")
def _information(pair: Pair) -> float:
    apart = pair.masses.sum(axis=1, keepdims=True) * pair.masses.sum(axis=2, keepdims=True)
    return float(np.nansum(pair.masses * np.log(pair.masses / apart)) / len(pair.masses))
