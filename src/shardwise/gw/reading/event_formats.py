"""The layouts of event samples. To add one, write a reader and give `_reader` its mark."""

import gzip
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from io import BufferedIOBase
from pathlib import Path

import h5py
import numpy as np

from shardwise.errors import InputError
from shardwise.gw.reading import names
from shardwise.storage import Arrays
from shardwise.tables.formats import open_netcdf

MAX_JSON_BYTES = 2**30
_GZIP = b"\x1f\x8b"


@dataclass(frozen=True)
class Record:
    """What a file says of one analysis."""

    priors: dict[str, str] = field(default_factory=dict)
    """Its own description of each parameter's prior."""
    reweighted: str = ""
    """What PESummary did to the samples after that prior was used."""
    cosmology: str = ""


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
        if _analyses(file):
            return _pesummary
        if isinstance(file.get("posterior"), h5py.Group):
            return _bilby_hdf5
        if any(name.endswith("_posterior") for name in file):
            return _gwtc1
        if "total_generated" in {*file, *file.attrs} or "injections" in file:
            raise InputError(f"{path}: these are injections. Name them under `gw.injections`.")
        return _catalogue if "param" in file else _table


def _pesummary(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    with h5py.File(path, "r") as file:
        analysis = _choose(path, _analyses(file), preferred)
        group = file[analysis]
        samples = group["posterior_samples"]
        if isinstance(samples, h5py.Group) and "parameter_names" in samples:
            labels = [names.text(label) for label in samples["parameter_names"]]
            columns = names.pick(
                dict(zip(labels, samples["samples"][()].T, strict=True)), labels, extra
            )
        elif isinstance(samples, h5py.Group):  # one table for each MCMC chain
            chains = np.concatenate([chain[()] for chain in samples.values()])
            columns = names.pick(chains, labels := list(chains.dtype.names or ()), extra)
        else:
            labels = list(samples.dtype.names)
            columns = names.pick(
                samples.fields(list(names.known(labels, extra).values()))[()], labels, extra
            )
        others = {label: _record(file[label]) for label in _analyses(file)}
        own = others.pop(analysis)
        yield Release(columns, labels, None, analysis, own, others, is_pesummary=True)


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
    yield Release(names.pick(table, labels, extra), labels, analysis=analysis)


def _bilby_hdf5(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    with h5py.File(path, "r") as file:
        labels = list(file["posterior"])
        priors = names.text(file["priors"][()]) if "priors" in file else ""
        described = _bilby_priors(json.loads(priors) if priors.startswith("{") else None)
        yield Release(
            names.pick(file["posterior"], labels, extra), labels, record=Record(described)
        )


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
    yield Release(columns, labels, record=Record(_bilby_priors(result.get("priors"))))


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
            yield Release(
                names.pick(dict(zip(labels, table, strict=True)), labels, extra), labels, name
            )


def _table(path: Path, preferred: Sequence[str], extra: Sequence[str]) -> Iterator[Release]:
    table = names.open_table(path)
    found = names.known(table.first.names, extra)
    pieces = list(names.table_pieces(table, found)) if found else []
    columns = {name: np.concatenate([piece[name] for piece in pieces]) for name in found}
    yield Release(columns, table.first.names)


def _analyses(file: h5py.File) -> list[str]:
    return [
        n
        for n, item in file.items()
        if isinstance(item, h5py.Group) and "posterior_samples" in item
    ]


def _choose(path: Path, analyses: list[str], preferred: Sequence[str]) -> str:
    for label in preferred or (analyses if len(analyses) == 1 else []):
        if label in analyses:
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
