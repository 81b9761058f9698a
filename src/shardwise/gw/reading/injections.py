"""Read injections a piece at a time, keep the found ones, and convert their draw density."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from shardwise.config import GravitationalWaves
from shardwise.errors import InputError
from shardwise.gw import columns as checks
from shardwise.gw.reading import detection, extra_columns, names, runs
from shardwise.storage import Arrays
from shardwise.text import fold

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
    """The range of each column over all injections in the piece, found or not."""
    generated: float | None
    years: float | None
    runs: dict[str, tuple[float, float]] = field(default_factory=dict)
    """The times that the piece covers, if the file says."""
    thresholds: tuple[str, ...] = ()
    """The keys of those that applied."""


def read(path: Path, settings: GravitationalWaves) -> Iterator[Piece]:
    start = 0
    with names.reading(path, "injections"):
        for columns, labels, facts in (_hdf5 if h5py.is_hdf5(path) else _table)(path, settings):
            if len({values.shape for values in columns.values()}) > 1:
                raise InputError(f"{path}: every column must hold one value per injection.")
            with np.errstate(all="ignore"):
                samples = _convert(str(path), columns, ", ".join(labels[:30]))
                passed = detection.passes(columns, settings)
            if not passed:
                detection.refuse_unread(str(path), labels, settings)
            is_found = np.any(list(passed.values()) or [np.ones_like(samples["prior"])], axis=0)
            found = np.flatnonzero(is_found & (columns.get("weight", 1.0) != 0))
            kept = checks.check(str(path), {n: v[found] for n, v in samples.items()}, start + found)
            extra = extra_columns.of_injections(str(path), columns, labels, settings)
            kept, samples = kept | {n: v[found] for n, v in extra.items()}, samples | extra
            extent = {n: (np.fmin.reduce(v), np.fmax.reduce(v)) for n, v in samples.items()}
            times = runs.covered(columns, columns.get(detection.SEMIANALYTIC_SNR, 0.0) > 0)
            generated, years = facts.get("total_generated"), facts.get("years")
            yield Piece(kept, extent, generated, years, times, tuple(passed))
            start += len(samples["prior"])


def _wanted(labels: Iterable[str], settings: GravitationalWaves) -> dict[str, str]:
    labels = list(labels)
    others = {fold(label): label for label in labels}
    return names.known(labels, settings.columns) | {
        n: label for n, label in others.items() if n in _DENSITIES or detection.reads(n, settings)
    }


type _Raw = Iterator[tuple[Arrays, list[str], dict[str, float]]]


def _hdf5(path: Path, settings: GravitationalWaves) -> _Raw:
    with h5py.File(path, "r") as file:
        # O3 and its mixtures have a group of datasets, O4 one table, and plain files neither.
        source = file.get("injections", file.get("events", file))
        scalars = {n: v[()] for n, v in file.items() if isinstance(v, h5py.Dataset) and v.size == 1}
        facts = _facts(path, {**file.attrs, **source.attrs, **scalars}, seconds=source != file)
        is_table = isinstance(source, h5py.Dataset)
        labels = list(source.dtype.names or ()) if is_table else list(source)
        wanted = _wanted(labels, settings)
        if not wanted:
            raise checks.missing(str(path), "mass_1", ", ".join(labels[:30]))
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
        raise checks.missing(str(path), "mass_1", ", ".join(labels[:30]))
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


def _convert(where: str, columns: Arrays, labels: str) -> Arrays:
    def column(name: str, shown: str | None = None) -> np.ndarray:
        if name not in columns:
            raise checks.missing(where, shown or name, labels)
        return columns[name]

    spins = names.spherical_spins(columns)
    if "prior" in columns:
        mass_1 = column("mass_1_source" if "mass_1_source" in columns else "mass_1")
        ratio, density = column("mass_ratio"), columns["prior"]
    elif columns.keys() & _DENSITIES:
        if len(spins) < len(checks.SPINS):
            raise InputError(
                f"{where}: these injections have aligned spins, as those of O3a do, and cannot "
                "stand for a precessing population. Use a later release."
            )
        mass_1 = column("mass_1_source", "mass1_source")
        ratio = column("mass_2_source", "mass2_source") / mass_1
        sines = np.sqrt((1 - spins["cos_tilt_1"] ** 2) * (1 - spins["cos_tilt_2"] ** 2))
        azimuths = (2 * np.pi) ** 2
        if "sampling_pdf" in columns or _CARTESIAN in columns:
            drawn = (
                columns["sampling_pdf"]
                if "sampling_pdf" in columns
                else np.exp(columns[_CARTESIAN])
            )
            density = drawn * azimuths * (spins["a_1"] * spins["a_2"]) ** 2
        elif _POLAR in columns:
            density = np.exp(columns[_POLAR]) * azimuths / np.maximum(sines, 1e-12)
        else:
            density = np.exp(sum(map(column, _FACTORS))) / np.maximum(sines, 1e-12)
        density = density * mass_1  # from m₂ to q
    else:
        raise checks.missing(where, "prior", labels)
    samples = {"mass_1": mass_1, "mass_ratio": ratio, "redshift": column("redshift"), **spins}
    return samples | {"prior": density / columns.get("weight", 1.0)}
