"""A small simulated catalogue whose events, samples and injections are mutually consistent.

Each source is measured with independent Gaussian noise in (log m₁, q, log z, spins). Detection
depends on the measurement alone, as it does in a real search. Under a prior that is flat in those
coordinates, an event's posterior is then an exact product of truncated normals.
"""

from collections.abc import Iterator

import numpy as np
from scipy import special

from shardwise.config import GravitationalWaves
from shardwise.errors import InputError
from shardwise.gw.columns import SPINS
from shardwise.gw.cosmology import volume_table
from shardwise.gw.reading.injections import ROWS_PER_PIECE, Piece
from shardwise.storage import Arrays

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
_BLOCK = 200_000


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
    """Masses and redshifts, from densities on `_MASSES` and on a redshift grid."""

    def __init__(self, primary: np.ndarray, secondary: np.ndarray, redshift: _Tabulated) -> None:
        self.primary = _Tabulated(_MASSES, primary)
        self.secondary = _Tabulated(_MASSES, secondary)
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

    def density(self, true: Arrays) -> np.ndarray:
        mass_1 = true["mass_1"]
        ratio = mass_1 * self.secondary.density(mass_1 * true["mass_ratio"])
        masses = self.primary.density(mass_1) * ratio / self.secondary.below(mass_1)
        return masses * self.redshift.density(true["redshift"])


def true_values(settings: GravitationalWaves) -> dict[str, float]:
    assert settings.simulate is not None
    return TRUTH | settings.simulate.truth


def events(settings: GravitationalWaves) -> Iterator[tuple[str, Arrays]]:
    assert settings.simulate is not None
    count, truth = settings.simulate.events, true_values(settings)
    rng = np.random.default_rng([settings.simulate.seed, 0])
    population = _Sources(*_true_masses(truth), _redshifts(settings, truth["lamb"]))
    _, seen, _ = population.detected(rng, count)
    seen |= _measure(rng, _true_spins(rng, truth, count))
    for index in range(count):
        own = {name: values[index] for name, values in seen.items()}
        yield f"sim{index:05d}", _posterior(rng, own, settings.simulate.samples)


def injections(settings: GravitationalWaves) -> Iterator[Piece]:
    """From a broad population, over one year."""
    assert settings.simulate is not None
    rng = np.random.default_rng([settings.simulate.seed, 1])
    broad = _Sources(_MASSES**-2.0, _MASSES, _redshifts(settings, 0.0))
    extent = {"mass_1": (2.0, 100.0), "mass_ratio": (0.02, 1.0), "redshift": (0.0, settings.z_max)}
    generated = 0
    for start in range(0, settings.simulate.injections, ROWS_PER_PIECE):
        count = min(ROWS_PER_PIECE, settings.simulate.injections - start)
        found, _, drawn = broad.detected(rng, count)
        found["prior"] = broad.density(found) / 4  # the tilts' density
        for name in SPINS:
            extent[name] = _MEASURED[name][1:]
            found[name] = rng.uniform(*extent[name], count)
        generated += drawn
        yield Piece(found, extent, generated, 1.0)


def _redshifts(settings: GravitationalWaves, power: float) -> _Tabulated:
    grid, volume_over_z2 = volume_table(settings.z_max, settings.cosmology)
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
