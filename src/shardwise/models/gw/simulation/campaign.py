"""Sources that are drawn to be like a population's detections, with a density that is known.

Each coordinate has a histogram of its own, which a few rounds fit to the weighted detections. The
redshift is taken as a share of the horizon, on which detection mostly depends.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import special

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.columns import SPINS
from shardwise.models.gw.conversion import Conversion
from shardwise.models.gw.reading.injections import Piece
from shardwise.models.gw.simulation import simulate
from shardwise.models.gw.simulation.measurement import Measurement, horizon, is_loud
from shardwise.models.gw.simulation.simulate import Model, Tabulated
from shardwise.numerics import weights
from shardwise.types import Arrays

DRAWN = 20_000
_ROUNDS, _FITTED_TO = 4, 400
_LEVELS, _EVEN_CELLS = special.ndtr(np.linspace(-2.5, 2.5, 15)), 16
_FLATTENING, _EVEN_SHARE = 0.8, 0.04
"""These make room for the populations that a posterior finds beside the true one."""
_RANGES = {"mass_1": (np.log(0.1), np.log(1000)), "mass_ratio": (0.0, 1.0), "redshift": (-8.0, 2.0)}
_NEAR_FOR_EACH_BROAD = 3


@dataclass(frozen=True)
class Campaign:
    histograms: dict[str, Tabulated]
    measurement: Measurement
    model: Model

    @classmethod
    def following(cls, settings: GravitationalWaves, model: Model) -> Self:
        assert settings.simulate is not None
        rng, measurement = (
            np.random.default_rng([settings.simulate.seed, 2]),
            Measurement.of(settings),
        )
        ranges = _RANGES | {n: measurement.ranges[n] for n in (*SPINS, *model.conversion.extra)}
        even = {name: np.linspace(a, b, _EVEN_CELLS + 1) for name, (a, b) in ranges.items()}
        flat = {name: Tabulated(edges, np.ones(_EVEN_CELLS)) for name, edges in even.items()}
        found = cls(flat, measurement, model)
        for _ in range(_ROUNDS):
            true, _, log_weights = found.weighted(rng)
            wanted = min(_FITTED_TO, np.isfinite(log_weights).sum() / 2)
            shares = weights.normalise(weights.tempering_power(log_weights, wanted) * log_weights)
            places = _coordinates(true)
            found = replace(found, histograms={n: _fit(places[n], shares, even[n]) for n in even})
        return found

    def weighted(self, rng: np.random.Generator) -> tuple[Arrays, Arrays, np.ndarray]:
        """The true and measured values of `DRAWN` sources, and their weights as detections."""
        true, seen, is_found = self._drawn(rng)
        log_weights = self.model.log_density(true) - np.log(self.density(true))
        if not np.isfinite(log_weights[is_found]).any():
            raise InputError(simulate.NOTHING_DETECTED)
        return true, seen, np.where(is_found, log_weights, -np.inf)

    def found(self, rng: np.random.Generator, count: int) -> tuple[Arrays, int]:
        """So many detections, and how many were drawn for them."""
        blocks, drawn = [], 0
        while count > 0:
            true, _, is_found = self._drawn(rng)
            kept = np.flatnonzero(is_found)[:count]
            count -= len(kept)
            drawn += DRAWN if count else int(kept[-1]) + 1
            blocks.append({name: one[kept] for name, one in true.items()})
        return {name: np.concatenate([one[name] for one in blocks]) for name in true}, drawn

    def _drawn(self, rng: np.random.Generator) -> tuple[Arrays, Arrays, np.ndarray]:
        true = {
            name: one.draw(rng.uniform(1e-12, 1, DRAWN)) for name, one in self.histograms.items()
        }
        true["mass_1"] = np.exp(true["mass_1"])
        true["redshift"] = np.exp(true["redshift"]) * horizon(true["mass_1"], true["mass_ratio"])
        seen = self.measurement.take(rng, true)
        is_held = (true["redshift"] < self.model.farthest) & (
            true["mass_1"] * true["mass_ratio"] > 0.1
        )
        return true, seen, is_loud(seen) & is_held

    def density(self, true: Arrays) -> np.ndarray:
        """In the columns that `true` has."""
        found = 1 / (true["mass_1"] * true["redshift"])
        for name, places in _coordinates(true).items():
            own = self.histograms[name]
            found = found * own.density(places) * (places >= own.grid[0]) * (places <= own.grid[-1])
        return found


def injections(settings: GravitationalWaves, model: Model | None) -> Iterator[Piece]:
    """Those of the simple survey."""
    assert settings.simulate is not None
    total = settings.simulate.injections
    if not (model and settings.simulate.injections_follow == "truth"):
        yield from simulate.injections(settings, model)
        return
    rng, near = (
        np.random.default_rng([settings.simulate.seed, 3]),
        Campaign.following(settings, model),
    )
    broad, left = simulate.broad(settings, model), total
    extra = {n: one for n, one in model.conversion.extra.items() if one.selection != "ignored"}
    volume = np.prod([np.ptp(near.measurement.ranges[name]) for name in (*SPINS, *extra)])
    parts, drawn = [], np.zeros(2)
    for piece in simulate.injections(settings, model, total // (1 + _NEAR_FOR_EACH_BROAD)):
        own = {name: one for name, one in piece.found.items() if name != "prior"}
        count = _NEAR_FOR_EACH_BROAD * len(own["mass_1"])
        left -= count + len(own["mass_1"])
        more, tried = near.found(rng, count + (left if left <= _NEAR_FOR_EACH_BROAD else 0))
        parts.append({name: np.append(one, more[name]) for name, one in own.items()})
        drawn = np.array([piece.generated, drawn[1] + tried])
    for part in parts:  # all are draws from one mixture of the two
        densities = [broad.density(part) / volume, near.density(part)]
        found = part | {"prior": drawn @ densities / drawn.sum()}
        found = Conversion(extra, extra).without_extra(found, of_injections=True)
        yield replace(piece, found=found, generated=drawn.sum())


def _coordinates(true: Arrays) -> Arrays:
    reach = true["redshift"] / horizon(true["mass_1"], true["mass_ratio"])
    return true | {"mass_1": np.log(true["mass_1"]), "redshift": np.log(reach)}


def _fit(places: np.ndarray, shares: np.ndarray, even: np.ndarray) -> Tabulated:
    order = np.argsort(places)
    edges = np.union1d(even, np.interp(_LEVELS, np.cumsum(shares[order]), places[order]))
    masses = np.histogram(places, edges, weights=shares)[0].clip(0)
    density = (masses / np.diff(edges)) ** _FLATTENING
    return Tabulated(edges, density / (density @ np.diff(edges)) + _EVEN_SHARE / np.ptp(edges))
