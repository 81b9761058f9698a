"""The simple survey: its injections, and its events from the default population.

Detection depends on the measurement alone, as it does in a real search. So the events, their
samples and the injections are exactly consistent with the likelihood.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.columns import RANGES, SPINS
from shardwise.models.gw.conversion import Conversion
from shardwise.models.gw.cosmology import volume_table
from shardwise.models.gw.reading.injections import ROWS_PER_PIECE, Piece
from shardwise.models.gw.simulation.measurement import Measurement, is_loud
from shardwise.types import Arrays, Json

NOTHING_DETECTED = "`gw.simulate.truth`: no source is detected. Change the population."
TRUTH = {
    "alpha": 3.0,
    "beta": 1.5,
    "mmin": 5.0,
    "mmax": 80.0,
    "lam": 0.05,
    "mpp": 34.0,
    "sigpp": 4.0,
    "delta_m": 4.0,
    "mu_chi": 0.3,
    "sigma_chi": 0.03,
    "xi_spin": 0.6,
    "sigma_spin": 1.2,
    "lamb": 2.5,
}
_MASSES = np.geomspace(2, 100, 8000)
_ALL_MASSES = np.geomspace(0.1, 1000, 8000)
_BLOCK = 200_000


@dataclass(frozen=True)
class Model:
    """A population to draw from, in place of the default one."""

    log_density: Callable[[Arrays], np.ndarray]
    """Of its mergers per year, in all the columns that it is given."""
    farthest: float
    """The largest redshift among those."""
    conversion: Conversion
    identity: str


class Tabulated:
    """A density that is constant within each cell of a grid, so draws and values match exactly."""

    def __init__(self, grid: np.ndarray, density: np.ndarray) -> None:
        """`density` is at the points of the grid, or within its cells."""
        cells = density if len(density) < len(grid) else (density[1:] + density[:-1]) / 2
        cells = cells * np.diff(grid)
        self.grid, self.cumulative = grid, np.append(0, np.cumsum(cells) / cells.sum())

    def draw(self, quantiles: np.ndarray) -> np.ndarray:
        return np.interp(quantiles, self.cumulative, self.grid)

    def below(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self.grid, self.cumulative)

    def density(self, values: np.ndarray) -> np.ndarray:
        cell = np.clip(np.searchsorted(self.grid, values) - 1, 0, len(self.grid) - 2)
        return (np.diff(self.cumulative) / np.diff(self.grid))[cell]


class Sources:
    """Masses and redshifts, from densities on a grid of `masses` and on one of redshifts."""

    def __init__(
        self, masses: np.ndarray, primary: np.ndarray, secondary: np.ndarray, redshift: Tabulated
    ) -> None:
        self.primary = Tabulated(masses, primary)
        self.secondary = Tabulated(masses, secondary)
        self.redshift = redshift

    def detected(
        self, rng: np.random.Generator, measurement: Measurement, count: int
    ) -> tuple[Arrays, Arrays, int]:
        """The true and measured values of `count` detections, and how many were drawn for them."""
        blocks: list[list[Arrays]] = []
        drawn = 0
        while count > 0:
            if drawn >= 100 * _BLOCK and not any(len(block[0]["mass_1"]) for block in blocks):
                raise InputError(NOTHING_DETECTED)
            mass_1 = self.primary.draw(rng.random(_BLOCK))
            mass_2 = self.secondary.draw(rng.random(_BLOCK) * self.secondary.below(mass_1))
            redshift = self.redshift.draw(rng.random(_BLOCK))
            true = {"mass_1": mass_1, "mass_ratio": mass_2 / mass_1, "redshift": redshift}
            seen = measurement.take(rng, true)
            found = np.flatnonzero(is_loud(seen))[:count]
            count -= len(found)
            drawn += _BLOCK if count else int(found[-1]) + 1
            blocks.append([{name: one[name][found] for name in one} for one in (true, seen)])
        true, seen = (
            {name: np.concatenate([block[which][name] for block in blocks]) for name in true}
            for which in (0, 1)
        )
        return true, seen, drawn

    def holds(self, true: Arrays) -> np.ndarray:
        mass, (low, high) = true["mass_1"], self.primary.grid[[0, -1]]
        inside = (mass * true["mass_ratio"] > low) & (mass < high)
        return inside & (true["redshift"] < self.redshift.grid[-1])

    def density(self, true: Arrays) -> np.ndarray:
        mass_1 = true["mass_1"]
        ratio = mass_1 * self.secondary.density(mass_1 * true["mass_ratio"])
        masses = self.primary.density(mass_1) * ratio / self.secondary.below(mass_1)
        return masses * self.redshift.density(true["redshift"])


def true_values(settings: GravitationalWaves) -> dict[str, float]:
    assert settings.simulate is not None
    given = settings.simulate.truth
    return TRUTH | {name: one for name, one in given.items() if isinstance(one, float)}


def options(settings: GravitationalWaves, model: Model | None) -> Json:
    """All that the catalogue depends on."""
    keys = {"simulate", "z_max", "cosmology", "min_mass", "columns", "absolute_rate"}
    own = settings.model_dump(include=keys)
    return own | {"model": model and model.identity}


def events(settings: GravitationalWaves) -> Iterator[tuple[str, Arrays]]:
    assert settings.simulate is not None
    count, truth = settings.simulate.events, true_values(settings)
    rng, measurement = np.random.default_rng([settings.simulate.seed, 0]), Measurement.of(settings)
    redshifts = _redshifts(settings.z_max, settings.cosmology, truth["lamb"])
    seen = Sources(_MASSES, *_true_masses(truth), redshifts).detected(rng, measurement, count)[1]
    seen |= measurement.take(rng, _true_spins(rng, truth, count))
    for index in range(count):
        yield f"sim{index:05d}", measurement.posterior(rng, seen, index, settings.simulate.samples)


def injections(
    settings: GravitationalWaves, model: Model | None = None, total: int = 0
) -> Iterator[Piece]:
    """From a broad population, over one year. By default they are `simulate.injections`."""
    assert settings.simulate is not None
    total = total or settings.simulate.injections
    rng, measurement = np.random.default_rng([settings.simulate.seed, 1]), Measurement.of(settings)
    sources, extra = broad(settings, model), model.conversion.extra if model else {}
    stated = {name: one for name, one in extra.items() if one.selection != "ignored"}
    ranges = {name: measurement.ranges[name] for name in (*SPINS, *stated)}
    low, high = sources.primary.grid[[0, -1]]
    extent = {"mass_1": (low, high), "mass_ratio": (low / high, RANGES["mass_ratio"][1])}
    extent |= {"redshift": (0.0, sources.redshift.grid[-1])} | ranges
    generated = 0
    for start in range(0, total, ROWS_PER_PIECE):
        count = min(ROWS_PER_PIECE, total - start)
        found, _, drawn = sources.detected(rng, measurement, count)
        found["prior"] = sources.density(found) / np.prod([b - a for a, b in ranges.values()])
        found |= {name: rng.uniform(*ends, count) for name, ends in ranges.items()}
        generated += drawn
        found = Conversion(stated, stated).without_extra(found, of_injections=True)
        yield Piece(found, extent, generated, 1.0)


def broad(settings: GravitationalWaves, model: Model | None) -> Sources:
    """Any other model than the default may reach further, so the injections get thin tails."""
    if model:
        return of_any_mass(model.farthest, settings.cosmology)
    redshifts = _redshifts(settings.z_max, settings.cosmology, 0.0)
    return Sources(_MASSES, _MASSES**-2.0, _MASSES, redshifts)


def of_any_mass(farthest: float, cosmology: str) -> Sources:
    primary = (np.maximum(_ALL_MASSES, 2) * np.maximum(_ALL_MASSES / 100, 1)) ** -2.0
    return Sources(_ALL_MASSES, primary, _ALL_MASSES, _redshifts(farthest, cosmology, 0.0))


def _redshifts(farthest: float, cosmology: str, power: float) -> Tabulated:
    grid, volume_over_z2 = volume_table(farthest, cosmology)
    return Tabulated(grid, volume_over_z2 * grid**2 * (1 + grid) ** (power - 1))


def _true_masses(t: dict[str, float]) -> tuple[np.ndarray, np.ndarray]:
    masses = _MASSES
    x = np.clip((masses - t["mmin"]) / max(t["delta_m"], 1e-9), 1e-9, 1 - 1e-9)
    taper = special.expit(1 / (1 - x) - 1 / x)

    def normalised(density: np.ndarray) -> np.ndarray:
        return density / np.trapezoid(density * (masses > t["mmin"]), masses)

    power = normalised(masses ** -t["alpha"] * (masses < t["mmax"]))
    peak = normalised(np.exp(-(((masses - t["mpp"]) / t["sigpp"]) ** 2) / 2))
    return ((1 - t["lam"]) * power + t["lam"] * peak) * taper, masses ** t["beta"] * taper


def _true_spins(rng: np.random.Generator, t: dict[str, float], size: int) -> Arrays:
    mean, width = t["mu_chi"], t["sigma_spin"]
    total = mean * (1 - mean) / t["sigma_chi"] - 1
    magnitudes = rng.beta(mean * total, (1 - mean) * total, (2, size))
    from scipy import stats  # slow to import

    aligned = stats.truncnorm.rvs(-2 / width, 0, 1, width, (2, size), random_state=rng)
    tilts = np.where(rng.random(size) < t["xi_spin"], aligned, rng.uniform(-1, 1, (2, size)))
    return dict(zip(SPINS, [*magnitudes, *tilts], strict=True))
