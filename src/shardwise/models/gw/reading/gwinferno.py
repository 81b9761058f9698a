"""GWInferno's files, which hold the events in a group `pe_data` and the injections in `inj_data`.

Their `prior` is a density in the columns that they keep, spins included.
"""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardwise.errors import InputError
from shardwise.models.gw.reading import names
from shardwise.types import Arrays

EVENTS, INJECTIONS = "pe_data", "inj_data"


def events(path: Path) -> Iterator[tuple[str, Arrays, Arrays]]:
    """Each one's name, and its columns by label: as we need them, and as the file has them."""
    samples, _ = _array(path, EVENTS, "posteriors", ["event", "param"])
    for name, own in zip(samples["event"].values, samples, strict=True):
        yield names.text(name), *_columns(own)


def injections(path: Path) -> tuple[Arrays, list[str], dict[str, Any]]:
    """Their columns, the file's labels, and the totals."""
    found, totals = _array(path, INJECTIONS, "injections", ["param"])
    columns, raw = _columns(found)
    return columns, list(raw), totals


def _array(path: Path, group: str, name: str, leading: list[str]) -> tuple[Any, dict[str, Any]]:
    import xarray as xr

    data = xr.load_dataset(path, group=group, engine="netcdf4")
    if name not in data or data[name].ndim != len(leading) + 1 or set(leading) - set(data.coords):
        raise InputError(
            f"{path}: `{group}` must hold `{name}`, by {', '.join(leading)} and sample, as "
            f"GWInferno saves it. It has {', '.join(map(str, data.variables))}."
        )
    return data[name].transpose(*leading, ...), data[name].attrs | data.attrs


def _columns(array: Any) -> tuple[Arrays, Arrays]:
    labels, table = [names.text(label) for label in array["param"].values], array.values
    raw = dict(zip(labels, table[:, ~np.isnan(table).all(axis=0)], strict=True))
    columns = dict(raw)
    if columns.keys() >= {"mass_1", "mass_2", "prior"} and "mass_ratio" not in columns:
        columns["mass_ratio"] = columns["mass_2"] / columns["mass_1"]
        columns["prior"] = columns["prior"] * columns["mass_1"]
    return columns, raw
