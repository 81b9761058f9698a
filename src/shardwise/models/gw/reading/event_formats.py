"""The layouts of event samples. To add one, write a reader and give `_reader` its mark."""

import gzip
import json
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from io import BufferedIOBase
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from shardwise.errors import InputError
from shardwise.io.tables.formats import open_netcdf
from shardwise.models.gw.columns import listed
from shardwise.models.gw.reading import gwinferno, names, pycbc
from shardwise.types import Arrays

MAX_JSON_BYTES = 2**30
MIXED = " + "  # with its spaces, since a label of GWTC-4.0 is C00:Mixed+XO4a
_SAMPLES = ("posterior_samples", "mcmc_chains")  # where a PESummary analysis keeps them
_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class Record:
    """What a file says of one analysis."""

    priors: dict[str, str] = field(default_factory=dict)
    """Its own description of each parameter's prior."""
    reweighted: str = ""
    """What PESummary did to the samples after that prior was used."""
    cosmology: str = ""
    kind: str = ""
    """The prior as `gw.sampling_prior` names it, where the reader has found that out itself."""


@dataclass(frozen=True)
class Release:
    """One event's samples, as its file has them."""

    columns: Arrays
    labels: list[str]
    """Every column of the file, for messages."""
    name: str | None = None
    """Set by catalogues. Other files are named by their path."""
    analysis: str = ""
    record: Record = field(default_factory=Record)
    others: dict[str, Record] = field(default_factory=dict)
    """The records of the file's other analyses, by label."""
    is_pesummary: bool = False
    mixed_with: "tuple[Release, ...]" = ()
    """Other analyses of the event, which each give as many samples."""
    includes_spins: bool = False
    """Whether its layout says that `prior` is a density in the spins that it has."""
    whole: Callable[[], Arrays] = dict
    """Reads every column, by its label. It must be called before the next event is read."""


type Reader = Callable[[Path, Sequence[str], Sequence[str]], Iterator[Release]]
"""Given the analyses that are preferred, and the extra columns to read."""


def read(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    with names.reading(path, "event samples"):
        yield from _reader(path)(path, preferred, extra)


def _unpacked(path: Path) -> BufferedIOBase:
    with path.open("rb") as file:
        packed = file.read(2) == _GZIP
    return gzip.open(path) if packed else path.open("rb")


def _reader(path: Path) -> Reader:
    with _unpacked(path) as stream:
        start = stream.read(512)
        packed = isinstance(stream, gzip.GzipFile)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        return _bilby_json
    if start[257:262] == b"ustar" or (packed and start.startswith((b"\x89HDF", b"CDF"))):
        raise InputError(f"{path}: this is an archive. Unpack it, and name the files inside.")
    if start.startswith(b"CDF"):
        with open_netcdf(path) as data:
            return _catalogue if "param" in data.coords else _table
    if not h5py.is_hdf5(path):
        return _table
    with h5py.File(path, "r") as file:
        if pycbc.is_its_file(file):
            return _pycbc
        if gwinferno.EVENTS in file:
            return _gwinferno
        if _analyses(file):
            are_events = all(re.fullmatch(names.EVENT, label) for label in _analyses(file))
            return _by_event if are_events and _analyses(file)[1:] else _pesummary
        if isinstance(file.get("posterior"), h5py.Group):
            return _bilby_hdf5
        if any(name.endswith("_posterior") for name in file):
            return _gwtc1
        if "total_generated" in {*file, *file.attrs} or {"injections", gwinferno.INJECTIONS} & {
            *file
        }:
            raise InputError(f"{path}: these are injections. Name them under `gw.injections`.")
        if "param" in file:
            return _catalogue
        if _event_tables(file):
            return _by_event
        if not any(isinstance(item, h5py.Dataset) for item in file.values()):
            raise InputError(
                f"{path}: no samples were found in its groups, {listed(list(file))}. An analysis "
                f"must hold {' or '.join(f'`{name}`' for name in _SAMPLES)}, or be a group of "
                "columns such as `mass_1`."
            )
        return _table


def _pesummary(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    with h5py.File(path, "r") as file:
        labels = _choose(path, _analyses(file), preferred).split(MIXED)
        first, *others = (_analysis(file, label, extra) for label in labels)
        yield replace(first, mixed_with=tuple(others))


def _analysis(file: h5py.File, analysis: str, extra: Sequence[str]) -> Release:
    samples = next(file[analysis][name] for name in _SAMPLES if name in file[analysis])
    if isinstance(samples, h5py.Group) and "parameter_names" in samples:
        labels = [names.text(label) for label in samples["parameter_names"]]
        rows = samples["samples"][()].reshape(-1, len(labels))
        source: Any = dict(zip(labels, rows.T, strict=True))
    elif isinstance(samples, h5py.Group):  # one table for each MCMC chain
        source = np.concatenate([chain[()] for chain in samples.values()])
        labels = list(source.dtype.names or ())
    else:
        source, labels = samples, list(samples.dtype.names)
    others = {label: _record(file[label]) for label in _analyses(file)}
    own = others.pop(analysis)
    return _release(
        source, labels, extra, analysis=analysis, record=own, others=others, is_pesummary=True
    )


def _release(table: Any, labels: list[str], extra: Sequence[str], **facts: Any) -> Release:
    """Of anything that can be indexed by label."""

    def loaded(wanted: list[str]) -> Any:
        """HDF5 would go through a whole table for each of its columns."""
        return table.fields(wanted)[()] if isinstance(table, h5py.Dataset) and wanted else table

    def whole() -> Arrays:
        source = loaded(labels)
        return {label: _column(source[label]) for label in labels}

    columns = names.pick(loaded(list(names.known(labels, extra).values())), labels, extra)
    return Release(columns, labels, whole=whole, **facts)


def _column(values: Any) -> np.ndarray:
    if isinstance(values, h5py.Dataset):
        values = values[()]
    if isinstance(values, list) and values and isinstance(values[0], dict) and "imag" in values[0]:
        values = [complex(one["real"], one["imag"]) for one in values]  # as bilby's JSON has them
    return np.asarray(values)


def _pycbc(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    columns, labels, is_flat = pycbc.read(path, extra)
    kind = "source_frame" if is_flat else ""
    with h5py.File(path, "r") as file:
        raw = _release(file["samples"], labels, (), record=Record(cosmology="Planck15", kind=kind))
        yield replace(raw, columns=columns)


def _gwinferno(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    for name, table, raw in gwinferno.events(path):
        columns = names.pick(table, table, extra)
        yield Release(columns, list(raw), name, includes_spins=True, whole=raw.copy)


def _by_event(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    with h5py.File(path, "r") as file:
        tables = _event_tables(file)
        for name, (table, labels) in tables.items():
            is_file = len(tables) == 1 and not re.fullmatch(names.EVENT, name)
            yield _release(table, labels, extra, name=None if is_file else name)


def _event_tables(file: h5py.File) -> dict[str, tuple[Any, list[str]]]:
    """Each group of columns or compound table that has any column of ours, with its labels."""
    found = {}
    for name, item in file.items():
        table = item.get("posterior_samples", item) if isinstance(item, h5py.Group) else item
        labels = list(table if isinstance(table, h5py.Group) else table.dtype.names or ())
        if names.known(labels) or re.fullmatch(names.EVENT, name):
            found[name] = table, labels
    return found


def _record(analysis: h5py.Group) -> Record:
    def texts(place: str) -> dict[str, str]:
        items = analysis[place].items() if isinstance(analysis.get(place), h5py.Group) else ()
        return {k: names.text(v[()]) for k, v in items if isinstance(v, h5py.Dataset)}

    facts = texts("meta_data/meta_data")
    return Record(
        texts("priors/analytic"), facts.get("reweighting", ""), facts.get("cosmology", "")
    )


def _gwtc1(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    with h5py.File(path, "r") as file:
        analyses = [name for name in file if name.endswith("_posterior")]
        if not preferred and "Overall_posterior" in analyses:
            preferred = ["Overall_posterior"]
        analysis = _choose(path, analyses, preferred)
        table = file[analysis][()]
    labels = list(table.dtype.names or ())
    yield _release(table, labels, extra, analysis=analysis)


def _bilby_hdf5(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    with h5py.File(path, "r") as file:
        labels = list(file["posterior"])
        priors = names.text(file["priors"][()]) if "priors" in file else ""
        described = _bilby_priors(json.loads(priors) if priors.startswith("{") else None)
        yield _release(file["posterior"], labels, extra, record=Record(described))


def _bilby_json(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    with _unpacked(path) as stream:
        stream.seek(MAX_JSON_BYTES)
        if stream.read(1):
            raise InputError(
                f"{path}: it holds more than {MAX_JSON_BYTES / 2**30:g} GiB of JSON, which is the "
                "limit. Save the result as HDF5."
            )
        stream.seek(0)
        result = json.load(stream)
    posterior = result.get("posterior")
    if not isinstance(posterior, dict) or not isinstance(posterior.get("content"), dict):
        raise InputError(f"{path}: this JSON is not a bilby result, as it has no `posterior`.")
    labels = list(posterior["content"])
    columns = {
        n: np.array(posterior["content"][label], float)
        for n, label in names.known(labels, extra).items()
    }
    record, content = Record(_bilby_priors(result.get("priors"))), posterior["content"]
    yield Release(
        columns, labels, record=record, whole=lambda: {n: _column(content[n]) for n in labels}
    )


def _catalogue(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    with open_netcdf(path) as data:
        labels = [names.text(label) for label in data["param"].values]
        if not data.data_vars:
            raise InputError(f"{path}: expected one variable per event, and found none.")
        for name in map(str, data.data_vars):
            variable = data.variables[name]
            if variable.ndim != 2 or "param" not in variable.dims:
                raise InputError(f"{path}: {name} must have dimensions `param` and `sample`.")
            table = np.moveaxis(variable.values.astype(float), variable.dims.index("param"), 0)
            # Events with fewer samples than the rest are padded with NaN in every column.
            table = table[:, ~np.isnan(table).all(axis=0)]
            yield _release(dict(zip(labels, table, strict=True)), labels, extra, name=name)


def _table(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    table = names.open_table(path)
    found = names.known(table.first.names, extra)
    pieces = list(names.table_pieces(table, found)) if found else []
    columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in found}

    def whole() -> Arrays:
        labels = table.first.names
        cells = pd.concat(table.first.pieces(list(range(len(labels)))))
        return {label: _numbers_or_text(cells.iloc[:, at]) for at, label in enumerate(labels)}

    yield Release(columns, table.first.names, whole=whole)


def _numbers_or_text(cells: "pd.Series[Any]") -> np.ndarray:
    try:
        return np.asarray(pd.to_numeric(cells))
    except (ValueError, TypeError):
        return np.asarray(cells, str)


def _analyses(file: h5py.File) -> list[str]:
    return [
        n
        for n, item in file.items()
        if isinstance(item, h5py.Group) and any(name in item for name in _SAMPLES)
    ]


def _choose(path: Path, analyses: list[str], preferred: Sequence[str]) -> str:
    for label in preferred or (analyses if len(analyses) == 1 else []):
        if set(label.split(MIXED)) <= set(analyses):
            return label
    problem = f"none of `gw.labels` ({', '.join(preferred)})" if preferred else "several analyses"
    raise InputError(
        f"{path}: it holds {problem}. Put one of these in `gw.labels`: {', '.join(analyses)}."
    )


def _bilby_priors(priors: object) -> dict[str, str]:
    """In the form of bilby's own text: the class, and then its arguments."""
    if not isinstance(priors, dict):
        return {}
    return {
        name: f"{one.get('__name__')}({json.dumps(one.get('kwargs'))})"
        if isinstance(one, dict)
        else str(one)
        for name, one in priors.items()
    }
