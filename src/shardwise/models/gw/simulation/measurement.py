"""How a mock source is measured: with independent Gaussian noise of a fixed size in each column.

The noise is in the logarithms of the heavier mass and of the redshift, and in the other columns
themselves. Masses and redshifts are those that `gw.cosmology` gives the signal.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import special

from shardwise.errors import InputError, suggest
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.columns import RANGES
from shardwise.types import Arrays

LOGARITHMIC = ("mass_1", "redshift")
_ERRORS = {"mass_1": 0.08, "mass_ratio": 0.15, "redshift": 0.2, "a_1": 0.2, "a_2": 0.3}
_ERRORS |= {"cos_tilt_1": 0.5, "cos_tilt_2": 0.7, "chi_eff": 0.12, "chi_p": 0.25}
_OF_RANGE = 0.1  # the error of a column of `gw.columns`


@dataclass(frozen=True)
class Measurement:
    errors: dict[str, float]
    ranges: dict[str, tuple[float, float]]
    """Of the columns that have ends."""

    @classmethod
    def of(cls, settings: GravitationalWaves) -> Self:
        assert settings.simulate is not None
        stated = {name: one.ends for name, one in settings.columns.items()}
        errors = _ERRORS | {name: _OF_RANGE * (high - low) for name, (low, high) in stated.items()}
        for name in settings.simulate.errors.keys() - errors.keys():
            hint = suggest(name, errors)
            raise InputError(f"`gw.simulate.errors`: no column '{name}' is measured. {hint}")
        return cls(errors | settings.simulate.errors, RANGES | stated)

    def take(self, rng: np.random.Generator, true: Arrays) -> Arrays:
        return {name: rng.normal(one, self.errors[name]) for name, one in coordinates(true).items()}

    def posterior(self, rng: np.random.Generator, seen: Arrays, index: int, size: int) -> Arrays:
        """Of one source, under a prior that is flat where the noise is: truncated normals."""
        samples = {}
        for name, values in seen.items():
            centre, noise = values[index], self.errors[name]
            ends = special.ndtr(
                (np.array(self.ranges.get(name, (-np.inf, np.inf))) - centre) / noise
            )
            draws = centre + noise * special.ndtri(rng.uniform(ends[0], ends[1], size))
            samples[name] = np.exp(draws) if name in LOGARITHMIC else draws
        return samples | {"prior": 1 / (samples["mass_1"] * samples["redshift"])}


def coordinates(sources: Arrays) -> Arrays:
    """In which the noise is Gaussian."""
    return {name: np.log(one) if name in LOGARITHMIC else one for name, one in sources.items()}


def is_loud(seen: Arrays) -> np.ndarray:
    return horizon(np.exp(seen["mass_1"]), seen["mass_ratio"]) > np.exp(seen["redshift"])


def horizon(mass_1: np.ndarray, ratio: np.ndarray) -> np.ndarray:
    """An inspiral's amplitude grows as the chirp mass to the power 5/6, and falls with distance."""
    ratio = np.clip(ratio, 0.05, 1)
    return np.asarray((mass_1 * ratio**0.6 / (1 + ratio) ** 0.2 / 30) ** (5 / 6))
