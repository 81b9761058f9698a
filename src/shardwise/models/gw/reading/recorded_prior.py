"""What a file says of its sampling prior: in an analysis, in the others, and in its name."""

import re
from dataclasses import replace
from pathlib import Path

from shardwise.models.gw.reading.event_formats import Record, Release
from shardwise.models.gw.reading.sampling_prior import SamplingPrior

_DISTANCES = {"UniformSourceFrame": "comoving", "UniformComovingVolume": "comoving_volume"}
_SPINS = {"a_1": "Uniform", "a_2": "Uniform", "tilt_1": "Sine", "tilt_2": "Sine"}
_NUMBER = r"\D*?(-?[\d.]+(?:e-?\d+)?)"
_REWEIGHTED = "uniform_in_comoving_volume"


class UnclearError(Exception):
    """The file records a prior that cannot be used, or two that differ."""


def by_name(path: Path) -> SamplingPrior | None:
    """GWTC-2.1 and GWTC-3 come twice: as sampled (`nocosmo`), and reweighted (`cosmo`)."""
    found = re.search(r"(?<![a-z])(non?[_-]?)?cosmo(?![a-z])", path.name.lower())
    return found and SamplingPrior("euclidean" if found[1] else "comoving", "file's name")


def recorded(release: Release, path: Path) -> SamplingPrior | None:
    """None if the file does not say."""
    if own := _with_name(release.record, release, path):
        return own
    named = by_name(path) if release.is_pesummary else None
    if named or "mixed" in release.analysis.lower():
        return of_others(release, path) or named
    return None


def of_others(release: Release, path: Path) -> SamplingPrior | None:
    """The prior that the file's other analyses share. A mixture of their samples has it too."""
    found = {}
    for label, record in release.others.items():
        try:
            if prior := _with_name(record, release, path):
                found[label] = prior
        except UnclearError as error:
            raise UnclearError(f"{release.analysis} records none, and in {label} {error}") from None
    if not found:
        return None
    (first, prior), *rest = found.items()
    for label, other in rest:
        if not prior.is_close_to(other):
            raise UnclearError(
                f"{release.analysis} records none, and those of {first} and {label} differ"
            )
    return replace(prior, origin="file's other analyses") if prior.origin == "file" else prior


def _with_name(record: Record, release: Release, path: Path) -> SamplingPrior | None:
    prior, named = _parse(record), by_name(path)
    if not prior or not named or prior.is_comoving == named.is_comoving:
        return prior
    # The reweighted releases still describe the prior that the sampler ran under.
    if release.is_pesummary and prior.distance == "euclidean":
        return replace(named, flat_in_chirp_mass=prior.flat_in_chirp_mass)
    raise UnclearError(
        f"it records a {prior.kind} prior, but its name says that it was "
        f"{'' if named.is_comoving else 'not '}reweighted"
    )


def _parse(record: Record) -> SamplingPrior | None:
    if record.kind:
        return SamplingPrior(record.kind, "file", cosmology=record.cosmology)
    kinds = {name: _class_of(text) for name, text in record.priors.items() if text}
    if record.reweighted not in ("", "None", _REWEIGHTED):
        raise UnclearError(f"its samples were reweighted by '{record.reweighted}'")
    chirp = "luminosity_distance" in kinds and _is_flat_in_chirp_mass(kinds)
    if record.reweighted == _REWEIGHTED:
        return SamplingPrior("comoving", "file", 2, _cosmology_in(record.cosmology), chirp)
    if "luminosity_distance" not in kinds:
        return None
    kind, text = kinds["luminosity_distance"], record.priors["luminosity_distance"]
    if kind in _DISTANCES:
        return SamplingPrior(_DISTANCES[kind], "file", 2, _cosmology_in(text), chirp)
    alpha = re.search("alpha" + _NUMBER, text)
    if kind != "Uniform" and not (kind == "PowerLaw" and alpha):
        raise UnclearError(f"its distance prior is {kind}")
    power = float(alpha[1]) if alpha and kind == "PowerLaw" else 0.0
    return SamplingPrior("euclidean" if power == 2 else "power law", "file", power, None, chirp)


def _is_flat_in_chirp_mass(kinds: dict[str, str]) -> bool:
    """Or else in the two masses. Any other prior of masses or spins is unclear."""
    pair = kinds.get("chirp_mass"), kinds.get("mass_ratio")
    chirp = pair == ("Uniform", "Uniform")
    components = pair == ("UniformInComponentsChirpMass", "UniformInComponentsMassRatio")
    if not (chirp or components or kinds.get("mass_1") == kinds.get("mass_2") == "Uniform"):
        raise UnclearError("its mass prior is not uniform in detector-frame masses")
    for name, usual in _SPINS.items():
        if kinds.get(name, usual) not in (usual, "DeltaFunction"):
            raise UnclearError(f"its prior of {name} is {kinds[name]}, not {usual}")
    return chirp


def _class_of(text: str) -> str:
    return text.partition("(")[0].rpartition(".")[2].strip() if "(" in text else "DeltaFunction"


def _cosmology_in(text: str) -> str | tuple[float, float] | None:
    if name := re.search(r"(?i)Planck15_LAL|Planck1[358]|WMAP\d", text):
        return name[0]
    hubble, matter = (re.search(key + _NUMBER, text) for key in ("H0", "Om0"))
    return (float(hubble[1]), float(matter[1])) if hubble and matter else None
