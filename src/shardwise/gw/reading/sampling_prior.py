"""The prior that an event's samples were drawn under, as a density in our coordinates."""

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Self

import numpy as np

from shardwise.errors import InputError
from shardwise.gw.cosmology import Cosmology, cosmology
from shardwise.gw.reading.event_formats import Release
from shardwise.settings import GravitationalWaves
from shardwise.storage import Arrays

_DISTANCES = {"UniformSourceFrame": "comoving", "UniformComovingVolume": "comoving_volume"}
_NUMBER = r"\D*?(-?[\d.]+(?:e-?\d+)?)"


@dataclass(frozen=True)
class SamplingPrior:
    """Spins are uniform in magnitude and isotropic."""

    distance: str
    """`euclidean`, `comoving`, `comoving_volume`, or `power law`."""
    origin: str
    power: float = 2.0
    cosmology: str | tuple[float, float] | None = None
    """Of a comoving prior, where the file says."""
    flat_in_chirp_mass: bool = False
    """Uniform in chirp mass and mass ratio, and not in the two masses."""

    @classmethod
    def recorded(cls, release: Release, path: Path) -> Self | None:
        """None if the file records no prior. Raises ValueError for one that cannot be used."""
        kinds = {name: _class_of(text) for name, text in release.priors.items()}
        if "luminosity_distance" not in kinds:
            return None
        pair = kinds.get("chirp_mass"), kinds.get("mass_ratio")
        chirp = pair == ("Uniform", "Uniform")
        components = pair == ("UniformInComponentsChirpMass", "UniformInComponentsMassRatio")
        if not (chirp or components or kinds.get("mass_1") == kinds.get("mass_2") == "Uniform"):
            raise ValueError("its mass prior is not uniform in detector-frame masses")
        for name, usual in (
            ("a_1", "Uniform"),
            ("a_2", "Uniform"),
            ("tilt_1", "Sine"),
            ("tilt_2", "Sine"),
        ):
            if kinds.get(name, usual) not in (usual, "DeltaFunction"):
                raise ValueError(f"its prior of {name} is {kinds[name]}, not {usual}")

        kind, text = kinds["luminosity_distance"], release.priors["luminosity_distance"]
        if release.reweighted == "uniform_in_comoving_volume":
            return cls("comoving", "file", 2, _cosmology_in(release.cosmology), chirp)
        if release.reweighted not in ("", "None"):
            raise ValueError(f"its samples were reweighted by '{release.reweighted}'")
        if kind in _DISTANCES:
            return cls(_DISTANCES[kind], "file", 2, _cosmology_in(text), chirp)
        alpha = re.search("alpha" + _NUMBER, text)
        if kind != "Uniform" and not (kind == "PowerLaw" and alpha):
            raise ValueError(f"its distance prior is {kind}")
        if re.search(r"(?<!no)cosmo", path.name):
            raise ValueError(
                "it records a Euclidean prior, but its name says that it was reweighted"
            )
        power = float(alpha[1]) if alpha and kind == "PowerLaw" else 0.0
        return cls("euclidean" if power == 2 else "power law", "file", power, None, chirp)

    def density(self, samples: Arrays, universe: Cosmology) -> np.ndarray:
        """In source-frame m₁, q and z under `universe`, up to a constant."""
        mass_1, ratio, redshift = (samples[n] for n in ("mass_1", "mass_ratio", "redshift"))
        distance = universe.distance(redshift)
        if self.distance.startswith("comoving"):
            own = cosmology(self.cosmology) if self.cosmology else universe
            z = own.redshift(distance)
            along = own.volume_slope(z) / own.distance_slope(z)
            along = along / (1 + z) if self.distance == "comoving" else along
        else:
            along = distance**self.power
        if self.flat_in_chirp_mass:
            masses = (1 + redshift) * ratio**0.6 / (1 + ratio) ** 0.2
        else:
            masses = (1 + redshift) ** 2 * mass_1
        return masses * along * universe.distance_slope(redshift)


def choose(
    where: str, name: str, path: Path, release: Release, settings: GravitationalWaves
) -> SamplingPrior | None:
    """None stands for the file's `prior` column."""
    given = settings.sampling_prior
    patterns = given if isinstance(given, dict) else {}
    matches = (
        kind
        for pattern, kind in patterns.items()
        if pattern != "default" and (fnmatchcase(name, pattern) or fnmatchcase(path.name, pattern))
    )
    named, has_column = next(matches, None), "prior" in release.columns
    if has_column and "luminosity_distance" not in release.columns:
        return None
    if named is None:
        try:
            if recorded := SamplingPrior.recorded(release, path):
                return recorded
        except ValueError as error:
            raise InputError(
                f"{where}: the sampling prior is unclear, because {error}. If it is one of ours, "
                f"say so: `gw.sampling_prior: {{{name}: comoving}}`. If not, save the samples "
                "with a `prior` column."
            ) from None
        named = given if isinstance(given, str) else patterns.get("default")
    if named is None and has_column:
        raise InputError(
            f"{where}: with a distance beside it, `prior` could be in several sets of coordinates. "
            "Set `gw.sampling_prior` to `column` if it is the density in source-frame `mass_1`, "
            "`mass_ratio` and `redshift`, or else to `euclidean` or `comoving`."
        )
    if named is None or (named == "column" and not has_column):
        raise InputError(
            f"{where}: `prior` is missing, and the file records no sampling prior. Add that "
            "column, or set `gw.sampling_prior` to `euclidean` or `comoving`."
        )
    return None if named == "column" else SamplingPrior(named, "config")


def _class_of(text: str) -> str:
    return text.partition("(")[0].rpartition(".")[2].strip() if "(" in text else "DeltaFunction"


def _cosmology_in(text: str) -> str | tuple[float, float] | None:
    if name := re.search(r"(?i)Planck15_LAL|Planck1[358]|WMAP\d", text):
        return name[0]
    hubble, matter = (re.search(key + _NUMBER, text) for key in ("H0", "Om0"))
    return (float(hubble[1]), float(matter[1])) if hubble and matter else None
