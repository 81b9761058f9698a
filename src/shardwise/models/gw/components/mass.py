"""The mass models by name, with their default priors."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax.numpy as jnp
import numpy as np

from shardwise import populations
from shardwise.io.config import GravitationalWaves, Prior
from shardwise.models.gw.components.base import Component, Defaults, Domain, Formula, Maker
from shardwise.populations import full_spectrum
from shardwise.populations.shapes import Dataset
from shardwise.types import Parameters

_NARROW, _WIDE = 0.0015, 0.01  # the table's cells, relative to the mass
_CELLS = 1600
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


class _Bounded(Formula):
    """Between the least `mmin` and the greatest `mmax` that the priors allow."""

    masses: tuple[float, float]

    def configure(self, domain: Domain) -> None:
        super().configure(domain)
        self.starts = [domain.bounds[n] for n in ("mmin", "mlow_1", "mlow_2") if n in self.priors]
        # As in gwpopulation the peaks are cut at 100, unless the prior lets m_max go higher.
        self.masses = min(2.0, *np.ravel(self.starts)), max(100.0, domain.bounds["mmax"][1])


class _Tapered(_Bounded):
    def log_rate(self, point: Parameters, dataset: Dataset) -> Any:
        (low, high), mass = self.masses, dataset["mass_1"]
        grid = None if self.domain.universe.is_fitted else self._grid()
        found = self.function(dataset, **self.own(point), heaviest=high, grid=grid)
        return jnp.where(mass * dataset["mass_ratio"] > low, found, -jnp.inf)

    def _grid(self) -> np.ndarray:
        """Its cells are narrow wherever a steep taper can lie."""
        join = min(np.max(self.starts) + 3, self.masses[1])
        low, middle, high = np.log([np.min(self.starts), join, self.masses[1]])
        narrow = _NARROW / len(self.starts)  # the steep foot of one taper cancels, and not of two
        upper = np.arange(middle, high + _WIDE, _WIDE)
        # Most priors get the same number of cells, and so share a compiled kernel.
        cells = _CELLS * math.ceil(((middle - low) / narrow + len(upper)) / _CELLS)
        return np.exp(np.append(np.linspace(low, middle, cells - len(upper), False), upper))


class _Spline(_Tapered):
    def own(self, point: Parameters) -> Parameters:
        own = super().own(point)
        heights = [own.pop(name) for name in self.priors if name.startswith("fmass")]
        return own | {"fmass": heights, "lightest": self.masses[0]}


class _FullPop(Formula):
    masses = full_spectrum.LIGHTEST, full_spectrum.HEAVIEST


def _model(
    function: Callable[..., Any],
    priors: Defaults,
    constraints: tuple[str, ...] = ("mmin < mmax",),
    kind: type[Formula] = _Tapered,
) -> Maker:
    return partial(kind, function=function, priors=priors, limits=_LIMITS, constraints=constraints)


def _spline(settings: GravitationalWaves, key: str, name: str) -> Component:
    """By default its two ends are fixed at zero."""
    heights = [f"fmass{index}" for index in range(settings.spline_nodes or 10)]
    priors: dict[str, Any] = _POWER_LAW | _TAPER | dict.fromkeys(heights, Prior(normal=(0, 1)))
    priors |= dict.fromkeys([heights[0], heights[-1]], 0)
    return _model(populations.power_law_spline, priors, kind=_Spline)(settings, key, name)


_RATIO_AND_ENDS = {"beta": (-2, 7), "mmin": (2, 10), "mmax": (30, 100)}
_POWER_LAW = {"alpha": (-4, 12)} | _RATIO_AND_ENDS
_SLOPES = {"alpha_1": (-4, 12), "alpha_2": (-4, 12)}
_TAPER = {"delta_m": (0, 10)}
_PEAKS = {"mpp_1": (20, 50), "sigpp_1": (1, 10), "mpp_2": (50, 100), "sigpp_2": (1, 10)}
_GWTC4: Defaults = {
    **_SLOPES,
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
_FULLPOP: Defaults = {
    "alpha_1": (-10, 2),
    "alpha_dip": (-3, 2),
    "alpha_2": (-3, 2),
    "NSmin": (1, 1.4),
    "NSmax": (1.4, 5),
    "BHmin": (5, 9),
    "UPPERmin": (30, 60),
    "UPPERmax": (60, 200),
    "BHmax": (60, 200),
    "A": (0, 1),
    "A2": (0, 1),
    **{"n0": 50, "n1": 50, "n2": 50, "n3": 30, "n4": 30, "n5": (0, 12)},
    **{"mu1": (17, 50), "sig1": (4, 20), "mix1": (0, 1000)},
    **{"mu2": (6, 12), "sig2": (0.3, 5), "mix2": (0, 500)},
    **{"beta_pair_1": (-2, 3), "beta_pair_2": (-2, 7), "mbreak": 5},
}

MODELS: dict[str, Maker] = {
    "truncated_power_law": _model(populations.truncated_power_law, _POWER_LAW, kind=_Bounded),
    "broken_power_law": _model(
        populations.broken_power_law,
        _SLOPES | _RATIO_AND_ENDS | {"break_fraction": (0, 1)} | _TAPER,
    ),
    "power_law_peak": _model(
        populations.power_law_peak,
        _POWER_LAW | {"lam": (0, 1), "mpp": (20, 50), "sigpp": (1, 10)} | _TAPER,
    ),
    "multi_peak": _model(
        populations.multi_peak, _POWER_LAW | {"lam": (0, 1)} | _TAPER | {"lam_1": (0, 1)} | _PEAKS
    ),
    # The second constraint makes the shares a flat Dirichlet distribution.
    "broken_power_law_two_peaks": _model(
        populations.broken_power_law_two_peaks,
        _GWTC4,
        ("mlow_2 <= mlow_1 < break_mass <= mmax", "lam_0 + lam_1 <= 1"),
    ),
    "power_law_spline": _spline,
    "fullpop": partial(
        _FullPop,
        function=populations.fullpop,
        priors=_FULLPOP,
        limits={"A": (0, 1), "n": (0, 1000)}
        | dict.fromkeys(["mix", "sig", "NSmin", "NSmax", "BHmin", "BHmax", "mbreak"], (0, 10**6)),
        constraints=("NSmax <= BHmin",),
    ),
}
