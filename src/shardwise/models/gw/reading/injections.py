"""Read injections a piece at a time, keep the found ones, and convert their draw density."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.io.text import fold
from shardwise.models.gw import columns as checks
from shardwise.models.gw.cosmology import cosmology
from shardwise.models.gw.reading import (
    detection,
    extra_columns,
    frames,
    gwinferno,
    names,
    runs,
    spins,
)
from shardwise.types import Arrays

ROWS_PER_PIECE = 250_000
_YEAR = 365.25 * 86400
_MASSES = "lnpdraw_mass1_source_mass2_source_redshift"
_CARTESIAN = f"{_MASSES}_spin1x_spin1y_spin1z_spin2x_spin2y_spin2z"
_POLAR = _MASSES + "".join(
    f"_spin{i}_magnitude_spin{i}_polar_angle_spin{i}_azimuthal_angle" for i in "12"
)
_FACTORS = [
    "lnpdraw_mass1_source",
    "lnpdraw_mass2_source_given_mass1_source",
    "lnpdraw_z",
    *(f"lnpdraw_spin{i}_{part}" for i in "12" for part in ("magnitude", "polar_angle")),
]
_FACTS = ("total_generated", "analysis_time", "analysis_time_s", "total_analysis_time")
_DENSITIES = {"sampling_pdf", _CARTESIAN, _POLAR, *_FACTORS}


@dataclass(frozen=True)
class Piece:
    found: Arrays
    extent: dict[str, tuple[float, float]]
    """The range of each column."""
    generated: float | None
    years: float | None
    runs: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The times that the piece covers, if the file says."""
    by_run: dict[str, float] = field(default_factory=dict)
    """How many were found in each observing run, by their weights."""
    used: tuple[str, ...] = ()
    """The settings that applied, and `flag` if a column says which were found."""
    missed: int = 0
    labels: list[str] = field(default_factory=list)
    """The file's own columns."""


def read(path: Path, settings: GravitationalWaves) -> Iterator[Piece]:
    where, start = str(path), 0
    with names.reading(path, "injections"):
        reader = _reader(path)
        if reader is _gwinferno:
            settings = settings.model_copy(update={"injection_spin_prior": "included"})
        for columns, labels, facts in reader(path, settings):
            if len(shapes := {values.shape for values in columns.values()}) > 1:
                raise InputError(f"{path}: every column must hold one value per injection.")
            size = shapes.pop()[0]
            with np.errstate(all="ignore"):
                is_found, used = detection.judge(where, columns, labels, size, settings)
                rows = np.flatnonzero(is_found & (columns.get("weight", 1.0) != 0))
                found = {name: values[rows] for name, values in columns.items()}
                kept = {"prior": np.zeros(0)}
                if len(rows):
                    kept, stated = _convert(where, found, labels, start + rows, settings)
                    kept |= extra_columns.of_injections(where, found, labels, settings)
                    used += stated
            extent = {n: (float(v.min()), float(v.max())) for n, v in kept.items() if len(v)}
            times = runs.covered(columns, columns.get(detection.SEMIANALYTIC_SNR, 0.0) > 0)
            by_run = runs.counts(found, found.get(detection.SEMIANALYTIC_SNR, 0.0) > 0)
            totals = facts.get("total_generated"), facts.get("years")
            yield Piece(kept, extent, *totals, times, by_run, used, size - len(rows), labels)
            start += size


def _wanted(labels: Iterable[str], settings: GravitationalWaves) -> dict[str, str]:
    labels = list(labels)
    others = {fold(label): label for label in labels}
    return names.known(labels, settings.columns) | {
        n: label for n, label in others.items() if n in _DENSITIES or detection.reads(n, settings)
    }


type _Raw = Iterator[tuple[Arrays, list[str], dict[str, float]]]


def _reader(path: Path) -> Callable[[Path, GravitationalWaves], _Raw]:
    if not h5py.is_hdf5(path):
        return _table
    with h5py.File(path, "r") as file:
        return _gwinferno if gwinferno.INJECTIONS in file else _hdf5


def _gwinferno(path: Path, settings: GravitationalWaves) -> _Raw:
    table, labels, totals = gwinferno.injections(path)
    columns = {name: table[label] for name, label in _wanted(table, settings).items()}
    if not columns:
        raise checks.missing(str(path), "mass_1", labels)
    yield columns, labels, _facts(path, totals, seconds=False)


def _hdf5(path: Path, settings: GravitationalWaves) -> _Raw:
    with h5py.File(path, "r") as file:
        # O3 and its mixtures have a group of datasets, O4 one table, and plain files neither.
        source = file.get("injections", file.get("events", file))
        scalars = {n: v[()] for n, v in file.items() if isinstance(v, h5py.Dataset) and v.size == 1}
        facts = _facts(path, {**file.attrs, **source.attrs, **scalars}, seconds=source != file)
        is_table = isinstance(source, h5py.Dataset)
        labels = list(source.dtype.names or ()) if is_table else list(source)
        if source == file:
            labels = [label for label in labels if label not in scalars]
        wanted = _wanted(labels, settings)
        if not wanted:
            raise checks.missing(str(path), "mass_1", labels)
        size = len(source) if is_table else max(source[label].size for label in wanted.values())
        for start in range(0, size, ROWS_PER_PIECE):
            part = slice(start, start + ROWS_PER_PIECE)
            if is_table:
                rows = source.fields(list(wanted.values()))[part]
            else:
                rows = {label: source[label][part] for label in wanted.values()}
            columns = {
                n: rows[label].astype("S" if n == "name" else float) for n, label in wanted.items()
            }
            yield columns, labels, facts


def _table(path: Path, settings: GravitationalWaves) -> _Raw:
    table = names.open_table(path)
    labels = table.first.names
    wanted = _wanted(labels, settings)
    wanted |= {fold(label): label for label in labels if fold(label) in _FACTS}
    if wanted.pop("name", None) and "optimal_snr_net" in wanted:
        raise InputError(f"{path}: a mixture of observing runs must be given as released, in HDF5.")
    if not wanted:
        raise checks.missing(str(path), "mass_1", labels)
    for columns in names.table_pieces(table, wanted):
        constants = {name: np.unique(columns.pop(name)) for name in _FACTS if name in columns}
        yield columns, labels, _facts(path, constants, seconds=False)


def _facts(path: Path, given: Mapping[str, Any], *, seconds: bool) -> dict[str, float]:
    """`seconds` says whether the layout gives a plain `analysis_time` in seconds, or in years."""
    found = {fold(name): value for name, value in given.items() if fold(name) in _FACTS}
    facts = {}
    for name in filter(found.__contains__, _FACTS):
        if (
            np.size(found[name]) != 1
            or not 0 <= (value := float(np.ravel(found[name])[0])) < np.inf
        ):
            raise InputError(f"{path}: `{name}` must be one positive number. Correct it.")
        if name == "total_generated":
            facts[name] = value
        elif value > 0:
            facts["years"] = value / (_YEAR if seconds or name != "analysis_time" else 1)
    return facts


def _convert(
    where: str, columns: Arrays, labels: list[str], rows: np.ndarray, settings: GravitationalWaves
) -> tuple[Arrays, tuple[str, ...]]:
    """With the settings that applied. `rows` numbers the injections."""
    given: frames.Coordinates
    if "prior" in columns:
        given, density = _coordinates(where, columns, labels, settings), columns["prior"]
    elif columns.keys() & _DENSITIES:
        for body in "12":
            if f"mass_{body}_source" not in columns:
                raise checks.missing(where, f"mass{body}_source", labels)
        given, density = frames.COMPONENTS, _released_density(where, columns, labels)
        columns = {name: values for name, values in columns.items() if name != "mass_ratio"}
    else:
        raise checks.missing(where, "prior", labels)
    weighted = columns | {"prior": density / columns.get("weight", 1.0)}
    samples = frames.converted(where, weighted, labels, given, cosmology(settings.cosmology))
    checks.check(where, samples, rows)
    key = "injection_spin_prior"
    own, factor = spins.of_file(where, columns, labels, samples["mass_ratio"], settings, key, True)
    applied = {"injection_prior": "prior" in columns, key: "chi_eff" in own}
    samples = checks.check(where, samples | own | {"prior": samples["prior"] * factor}, rows)
    return samples, tuple(name for name in applied if applied[name])


def _coordinates(
    where: str, columns: Arrays, labels: list[str], settings: GravitationalWaves
) -> frames.Coordinates:
    if settings.injection_prior:
        return settings.injection_prior
    if columns.keys() & {"luminosity_distance", "mass_1_detector"} or "mass_ratio" not in columns:
        raise InputError(
            f"{where}: `prior` could be a density in several sets of its columns, which are "
            f"{checks.listed(labels)}. Name them, as in `gw.injection_prior: [mass_1_source, "
            "mass_ratio, redshift]` or `[mass_1_detector, mass_ratio, luminosity_distance]` (in "
            "Mpc). The second may also be `mass_2_source` or `mass_2_detector`."
        )
    return frames.OURS


def _released_density(where: str, columns: Arrays, labels: list[str]) -> np.ndarray:
    """In the two masses and the redshift, with the magnitudes and tilts or the aligned spins."""
    own, aligned = spins.held(columns)
    if aligned and "sampling_pdf" in columns:
        return columns["sampling_pdf"]
    for name in (name for name in checks.SPINS if name not in own):
        raise checks.missing(where, name, labels, "Give the file as it was released.")
    sines = np.sqrt((1 - own["cos_tilt_1"] ** 2) * (1 - own["cos_tilt_2"] ** 2))
    azimuths = (2 * np.pi) ** 2
    if "sampling_pdf" in columns:
        return columns["sampling_pdf"] * azimuths * (own["a_1"] * own["a_2"]) ** 2
    if _CARTESIAN in columns:
        return np.exp(columns[_CARTESIAN]) * azimuths * (own["a_1"] * own["a_2"]) ** 2
    if _POLAR in columns:
        return np.exp(columns[_POLAR]) * azimuths / np.maximum(sines, 1e-12)
    for name in (name for name in _FACTORS if name not in columns):
        raise checks.missing(where, name, labels)
    return np.exp(sum(columns[name] for name in _FACTORS)) / np.maximum(sines, 1e-12)
