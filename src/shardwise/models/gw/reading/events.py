"""Convert one event's released samples to our coordinates."""

import re
from pathlib import Path

import numpy as np

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw import columns as checks
from shardwise.models.gw.cosmology import Cosmology, cosmology
from shardwise.models.gw.reading import extra_columns, frames, runs, spins, stated_prior
from shardwise.models.gw.reading.event_formats import MIXED, Release
from shardwise.models.gw.reading.names import EVENT
from shardwise.types import Arrays, Json

ROW = "row of the file"
_GENERIC_NAMES = ("posterior", "posterior_samples", "samples", "result", "metafile")


def name_from_path(path: Path) -> str:
    stem = re.sub(r"(_result)?(\.[A-Za-z][A-Za-z0-9]*)+$", "", path.name)
    if stem.lower() in _GENERIC_NAMES:
        stem = next((f.name for f in path.parents if f.name.lower() not in _GENERIC_NAMES), stem)
    stem = re.sub(r"(\d{6})_(\d\d)H_(\d\d)M_(\d\d)UTC", r"GW\1_\2\3\4", stem)  # as in 2-OGC
    found = re.search(EVENT, stem)
    return found[0] if found else stem


def convert(
    release: Release, name: str, path: Path, settings: GravitationalWaves
) -> tuple[Arrays, Json]:
    """The samples, with their analysis, what was taken as their prior, and the event's time.

    Their column `ROW` counts through the file's analyses that they are from.
    """
    analyses = [release, *release.mixed_with]
    (samples, facts), *others = (_convert(one, name, path, settings) for one in analyses)
    label = MIXED.join(one.analysis for one in analyses)
    if any(own["kind"] != facts["kind"] or one.keys() != samples.keys() for one, own in others):
        raise InputError(
            f"{path}: {label} cannot be mixed, as their sampling priors or their spins are of "
            "different kinds. Choose others in `gw.labels`."
        )
    if others:
        parts = [samples, *(one for one, _ in others)]
        sizes = [len(next(iter(one.columns.values()))) for one in analyses]
        for one, start in zip(parts, np.cumsum([0, *sizes]), strict=False):
            one[ROW] = one[ROW] + start
        size, rng = min(len(one["prior"]) for one in parts), np.random.default_rng(0)
        taken = [(one, rng.choice(len(one["prior"]), size, replace=False)) for one in parts]
        samples = {key: np.concatenate([one[key][at] for one, at in taken]) for key in samples}
    return samples, facts | {"analysis": label}


def _convert(
    release: Release, name: str, path: Path, settings: GravitationalWaves
) -> tuple[Arrays, Json]:
    where, columns = f"{path}, event {name}", release.columns
    if not any(key.startswith(("mass_1", "chirp_mass")) for key in columns):
        raise checks.missing(where, "mass_1", release.labels)
    if len({values.shape for values in columns.values()}) > 1 or not all(
        map(np.size, columns.values())
    ):
        raise InputError(f"{where}: every column must hold one value per sample. Correct the file.")
    prior, entry = stated_prior.choose(where, name, path, release, settings)
    extra = extra_columns.of_event(where, release, settings, has_prior=prior is None)
    universe = cosmology(settings.cosmology)
    if release.includes_spins and prior is None:
        settings = settings.model_copy(update={"spin_prior": "included"})
    if prior is None:
        _require(where, release, dict(columns), "mass_ratio", "prior")
        with np.errstate(all="ignore"):
            samples = frames.converted(where, columns, release.labels, frames.OURS, universe)
        checks.check(where, samples)
    else:
        samples, frame = _source_frame(where, release, universe)
    own, factor = spins.of_file(
        where, columns, release.labels, samples["mass_ratio"], settings, "spin_prior", not prior
    )
    if prior is None:
        density, phrase = samples["prior"], "the `prior` column"
    else:
        if "chi_eff" not in own and not _are_precessing(release, own):
            own = {}
        if not prior.flat_in_chirp_mass:  # else the prior would not be the same after a swap
            extra = extra_columns.heavier_first(where, extra, samples["mass_ratio"] > 1)
            samples, own = _heavier_first(samples, own)
        checks.check(where, samples)
        density = prior.density(samples, universe) / (4 if "cos_tilt_1" in own else 1)
        phrase = prior.phrase + frame
    samples = samples | own | {"prior": density * factor}
    checks.check(where, samples)
    facts: Json = {"prior": phrase, "kind": prior and prior.kind, "entry": entry}
    facts |= {"time": runs.event_time(name, columns), "labels": release.labels}
    facts["used"] = ["spin_prior"] if "chi_eff" in own and not release.includes_spins else []
    rows = {ROW: np.arange(len(samples["prior"]))}
    return _with_weights(where, samples | extra | rows, columns), facts


def _require(
    where: str, release: Release, found: dict[str, np.ndarray | None], *names: str
) -> Arrays:
    arrays = {name: values for name in names if (values := found.get(name)) is not None}
    for name in names:
        if name not in arrays:
            raise checks.missing(where, name, release.labels)
    return arrays


def _source_frame(where: str, release: Release, universe: Cosmology) -> tuple[Arrays, str]:
    """Distances and detector-frame masses are what was measured, so they take precedence."""
    columns, frame = release.columns, ""
    measured = {n: v for n, v in columns.items() if re.match("mass|chirp|lumin|redshift", n)}
    with np.errstate(all="ignore"):
        checks.check(where, {n: v for n, v in measured.items() if n != "mass_ratio"})
        if "luminosity_distance" in columns:
            redshift = universe.redshift(columns["luminosity_distance"] / 1000)
            if "redshift" in columns and not 0.5 < np.median(columns["redshift"] / redshift) < 2:
                raise InputError(
                    f"{where}: the distances and redshifts disagree. Give distances in Mpc."
                )
            plain = "_detector"
        else:
            redshift = _require(where, release, dict(columns), "redshift")["redshift"]
            plain = "_detector" if "mass_1_source" in columns else "_source"
            frame = (
                ", with `mass_1` taken as source-frame"
                if plain == "_source" and "mass_1" in columns
                else ""
            )
        found = {f"mass_{i}{plain}": columns[f"mass_{i}"] for i in "12" if f"mass_{i}" in columns}
        found |= columns
        suffix = "_detector" if "mass_1_detector" in found else "_source"
        if f"mass_1{suffix}" in found and f"mass_2{suffix}" in found:
            found["mass_ratio"] = found[f"mass_2{suffix}"] / found[f"mass_1{suffix}"]
        ratio = _require(where, release, dict(found), "mass_ratio")["mass_ratio"]
        if "mass_1_detector" in found:
            mass = found["mass_1_detector"] / (1 + redshift)
        elif "mass_1_source" in found:
            mass = found["mass_1_source"] * (1 + columns.get("redshift", redshift)) / (1 + redshift)
        else:
            mass = found["chirp_mass"] * (1 + ratio) ** 0.2 / ratio**0.6
            mass = mass / (1 + redshift) if plain == "_detector" else mass
    return {"mass_1": mass, "mass_ratio": ratio, "redshift": redshift}, frame


def _are_precessing(release: Release, own: Arrays) -> bool:
    """Only then were the magnitudes and tilts drawn uniformly."""
    if len(own) < len(checks.SPINS) or release.record.priors.keys() & {"chi_1", "chi_2"}:
        return False
    return all(np.ptp(np.abs(values)) != 0 for values in own.values())


def _heavier_first(samples: Arrays, own: Arrays) -> tuple[Arrays, Arrays]:
    """`own` are the spins."""
    ratio = samples["mass_ratio"]
    swap = np.isfinite(ratio) & (ratio > 1)
    factor = np.where(swap, ratio, 1.0)
    masses = {"mass_1": samples["mass_1"] * factor, "mass_ratio": ratio / factor**2}
    other = {name: name.translate(str.maketrans("12", "21")) for name in own}
    return samples | masses, {n: np.where(swap, own[other[n]], v) for n, v in own.items()}


def _with_weights(where: str, samples: Arrays, columns: Arrays) -> Arrays:
    """Weighted samples, as nested sampling gives, keep their weights by way of `prior`."""
    if "weight" in columns:
        weight = columns["weight"]
    elif "log_weight" in columns:
        weight = np.exp(columns["log_weight"] - columns["log_weight"].max())
    else:
        return samples
    keep = ~((weight >= 0) & (weight <= 1e-12 * weight.max()))
    checks.check(where, {"weight": weight[keep] if keep.any() else weight})
    samples = {name: values[keep] for name, values in samples.items()}
    return samples | {"prior": samples["prior"] * weight[keep].mean() / weight[keep]}
