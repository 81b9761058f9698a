"""A small simulated catalogue whose events, samples and injections are mutually consistent.

Each source is measured with independent Gaussian noise in (log m₁, q, log z, spins). Detection
depends on the measurement alone, as it does in a real search. Under a prior that is flat in those
coordinates, an event's posterior is then an exact product of truncated normals.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import special

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.columns import RANGES, SPINS
from shardwise.models.gw.cosmology import volume_table
from shardwise.models.gw.reading.injections import ROWS_PER_PIECE, Piece
from shardwise.types import Arrays, Json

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

# For each measured coordinate: its noise, and the range of the sampling prior.
_MEASURED = {
    "mass_1": (0.08, -np.inf, np.inf),
    "mass_ratio": (0.15, 0.0, 1.0),
    "redshift": (0.2, -np.inf, np.inf),
    "a_1": (0.2, 0.0, 1.0),
    "a_2": (0.3, 0.0, 1.0),
    "cos_tilt_1": (0.5, -1.0, 1.0),
    "cos_tilt_2": (0.7, -1.0, 1.0),
}
_LOGARITHMIC = ("mass_1", "redshift")
_MASSES = np.geomspace(2, 100, 8000)
_ALL_MASSES = np.geomspace(0.1, 1000, 8000)
_BLOCK = 200_000
_POOL, _FEW_STEPS, _MANY_STEPS = 50_000, 100, 1500


@dataclass(frozen=True)
class Model:
    """A population to draw from, in place of the default one."""

    log_density: Callable[[Arrays], np.ndarray]
    """In the columns that are stored, up to a constant."""
    farthest: float
    """The largest redshift among those."""
    identity: str


class _Tabulated:
    """A density that is constant within each cell of a grid, so draws and values match exactly."""

    def __init__(self, grid: np.ndarray, density: np.ndarray) -> None:
        cells = (density[1:] + density[:-1]) / 2 * np.diff(grid)
        self.grid, self.cumulative = grid, np.append(0, np.cumsum(cells) / cells.sum())

    def draw(self, quantiles: np.ndarray) -> np.ndarray:
        return np.interp(quantiles, self.cumulative, self.grid)

    def below(self, values: np.ndarray) -> np.ndarray:
        return np.interp(values, self.grid, self.cumulative)

    def density(self, values: np.ndarray) -> np.ndarray:
        cell = np.clip(np.searchsorted(self.grid, values) - 1, 0, len(self.grid) - 2)
        return (np.diff(self.cumulative) / np.diff(self.grid))[cell]


class _Sources:
    """Masses and redshifts, from densities on a grid of `masses` and on one of redshifts."""

    def __init__(
        self, masses: np.ndarray, primary: np.ndarray, secondary: np.ndarray, redshift: _Tabulated
    ) -> None:
        self.primary = _Tabulated(masses, primary)
        self.secondary = _Tabulated(masses, secondary)
        self.redshift = redshift

    def detected(self, rng: np.random.Generator, count: int) -> tuple[Arrays, Arrays, int]:
        """The true and measured values of `count` detections, and how many were drawn for them."""
        blocks: list[list[Arrays]] = []
        drawn = 0
        while count > 0:
            if drawn >= 100 * _BLOCK and not any(len(block[0]["mass_1"]) for block in blocks):
                raise InputError(
                    "`gw.simulate.truth`: no source is detected. Change the population."
                )
            mass_1 = self.primary.draw(rng.random(_BLOCK))
            mass_2 = self.secondary.draw(rng.random(_BLOCK) * self.secondary.below(mass_1))
            redshift = self.redshift.draw(rng.random(_BLOCK))
            true = {"mass_1": mass_1, "mass_ratio": mass_2 / mass_1, "redshift": redshift}
            seen = _measure(rng, true)
            found = np.flatnonzero(_is_loud(seen))[:count]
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
        for name in ("mass_ratio", *SPINS):
            inside &= (true[name] > RANGES[name][0]) & (true[name] < RANGES[name][1])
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
    own = settings.model_dump(include={"simulate", "z_max", "cosmology"})
    return own | {"model": model and model.identity}


def events(
    settings: GravitationalWaves, model: Model | None = None
) -> Iterator[tuple[str, Arrays]]:
    assert settings.simulate is not None
    count, truth = settings.simulate.events, true_values(settings)
    rng = np.random.default_rng([settings.simulate.seed, 0])
    if model:
        seen = _detections(rng, model, _broad(settings, model), count)
    else:
        redshifts = _redshifts(settings.z_max, settings.cosmology, truth["lamb"])
        _, seen, _ = _Sources(_MASSES, *_true_masses(truth), redshifts).detected(rng, count)
        seen |= _measure(rng, _true_spins(rng, truth, count))
    for index in range(count):
        own = {name: values[index] for name, values in seen.items()}
        yield f"sim{index:05d}", _posterior(rng, own, settings.simulate.samples)


def injections(settings: GravitationalWaves, model: Model | None = None) -> Iterator[Piece]:
    """From a broad population, over one year."""
    assert settings.simulate is not None
    rng, broad = np.random.default_rng([settings.simulate.seed, 1]), _broad(settings, model)
    low, high = broad.primary.grid[[0, -1]]
    extent = {"mass_1": (low, high), "mass_ratio": (low / high, 1.0)}
    extent |= {"redshift": (0.0, broad.redshift.grid[-1])} | {n: RANGES[n] for n in SPINS}
    generated = 0
    for start in range(0, settings.simulate.injections, ROWS_PER_PIECE):
        count = min(ROWS_PER_PIECE, settings.simulate.injections - start)
        found, _, drawn = broad.detected(rng, count)
        found["prior"] = broad.density(found) / 4  # the tilts' density
        found |= {name: rng.uniform(*RANGES[name], count) for name in SPINS}
        generated += drawn
        yield Piece(found, extent, generated, 1.0)


def _broad(settings: GravitationalWaves, model: Model | None) -> _Sources:
    """Any other model than the default may reach further, so the injections get thin tails."""
    redshifts = _redshifts(model.farthest if model else settings.z_max, settings.cosmology, 0.0)
    if not model:
        return _Sources(_MASSES, _MASSES**-2.0, _MASSES, redshifts)
    primary = (np.maximum(_ALL_MASSES, 2) * np.maximum(_ALL_MASSES / 100, 1)) ** -2.0
    return _Sources(_ALL_MASSES, primary, _ALL_MASSES, redshifts)


def _detections(rng: np.random.Generator, model: Model, broad: _Sources, count: int) -> Arrays:
    """The measured values of a model's detected sources.

    They are resampled from those of a broad population. Metropolis steps, each with fresh noise,
    then part the copies and remove what is left of that population.
    """
    true, seen, _ = broad.detected(rng, _POOL)
    spins = {name: rng.uniform(*RANGES[name], _POOL) for name in SPINS}
    true, seen = true | spins, seen | _measure(rng, spins)
    heights = model.log_density(true)
    if not np.isfinite(heights.max()):
        raise InputError("`gw.simulate.truth`: no source is detected. Change the population.")
    shares = special.softmax(heights - np.log(broad.density(true)))
    picked = rng.choice(_POOL, count, p=shares)
    true, seen = ({name: one[name][picked] for name in one} for one in (true, seen))
    heights = heights[picked]
    for _ in range(_FEW_STEPS if 1 / np.sum(shares**2) > count else _MANY_STEPS):
        sizes = 10 ** rng.uniform(-2, 0, count) * (rng.random((len(true), count)) < 0.4)
        steps = dict(zip(true, sizes * rng.standard_normal(sizes.shape), strict=True))
        moved = {
            name: one * np.exp(steps[name]) if name in _LOGARITHMIC else one + steps[name]
            for name, one in true.items()
        }
        inside = broad.holds(moved)
        moved = {name: np.where(inside, moved[name], true[name]) for name in true}
        measured, new = _measure(rng, moved), model.log_density(moved)
        gain = new - heights + sum(steps[name] for name in _LOGARITHMIC)
        taken = inside & _is_loud(measured) & (np.log(rng.random(count)) < gain)
        true = {name: np.where(taken, moved[name], true[name]) for name in true}
        seen = {name: np.where(taken, measured[name], seen[name]) for name in true}
        heights = np.where(taken, new, heights)
    return seen


def _redshifts(farthest: float, cosmology: str, power: float) -> _Tabulated:
    grid, volume_over_z2 = volume_table(farthest, cosmology)
    return _Tabulated(grid, volume_over_z2 * grid**2 * (1 + grid) ** (power - 1))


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


def _measure(rng: np.random.Generator, true: Arrays) -> Arrays:
    return {
        name: rng.normal(np.log(values) if name in _LOGARITHMIC else values, _MEASURED[name][0])
        for name, values in true.items()
    }


def _is_loud(seen: Arrays) -> np.ndarray:
    """An inspiral's amplitude grows as the chirp mass to the power 5/6, and falls with distance."""
    ratio = np.clip(seen["mass_ratio"], 0.05, 1)
    chirp_mass = np.exp(seen["mass_1"]) * ratio**0.6 / (1 + ratio) ** 0.2
    return (chirp_mass / 30) ** (5 / 6) > np.exp(seen["redshift"])


def _posterior(rng: np.random.Generator, seen: dict[str, float], size: int) -> Arrays:
    samples = {}
    for name, (noise, low, high) in _MEASURED.items():
        ends = special.ndtr((np.array([low, high]) - seen[name]) / noise)
        draws = seen[name] + noise * special.ndtri(rng.uniform(ends[0], ends[1], size))
        samples[name] = np.exp(draws) if name in _LOGARITHMIC else draws
    return samples | {"prior": 1 / (samples["mass_1"] * samples["redshift"])}
