"""Read event samples and found injections, and check their values."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np

from shardwise.errors import InputError, suggest
from shardwise.storage import Arrays
from shardwise.tables.formats import open_netcdf, opening

SPIN_COLUMNS = ("a_1", "a_2", "cos_tilt_1", "cos_tilt_2")
_POSITIVE = (np.nextafter(0, 1), np.inf, "above 0")
_RANGES = {
    "mass_1": _POSITIVE,
    "mass_ratio": (_POSITIVE[0], 1, "above 0 and at most 1, with mass_1 the heavier"),
    "redshift": _POSITIVE,
    "a_1": (0, 1, "between 0 and 1"),
    "a_2": (0, 1, "between 0 and 1"),
    "cos_tilt_1": (-1, 1, "between -1 and 1"),
    "cos_tilt_2": (-1, 1, "between -1 and 1"),
    "prior": (_POSITIVE[0], np.inf, "above 0, as the density that the samples were drawn from"),
}


@dataclass(frozen=True)
class Catalogue:
    events: dict[str, Arrays]
    injections: Arrays
    generated: float
    """How many injections were drawn, found or not."""


def read_events(
    paths: Sequence[Path], columns: Sequence[str], exclude: Sequence[str]
) -> dict[str, Arrays]:
    """From netCDF files with one variable per event, of dimensions (`param`, `sample`)."""
    events: dict[str, Arrays] = {}
    seen: dict[str, Path] = {}
    for path in paths:
        with opening(path, "a netCDF catalogue"), open_netcdf(path) as data:
            if "param" not in data.coords or not data.data_vars:
                raise InputError(
                    f"{path}: expected one variable per event, with dimensions `param` and "
                    "`sample` and a `param` coordinate that names the columns."
                )
            labels = [_text(label) for label in data["param"].values]
            for key, variable in data.data_vars.items():
                name = str(key)
                if name in seen:
                    raise InputError(f"{path}: event {name} is also in {seen[name]}. Keep one.")
                seen[name] = path
                if name in exclude:
                    continue
                if variable.ndim != 2 or "param" not in variable.dims:
                    raise InputError(f"{path}: {name} must have dimensions `param` and `sample`.")
                table = variable.transpose("param", ...).values.astype(float)
                # Events with fewer samples than the rest are padded with NaN in every column.
                table = table[:, ~np.isnan(table).all(axis=0)]
                found = dict(zip(labels, table, strict=True))
                events[name] = _checked(f"{path}, event {name}", found, columns)
    for name in exclude:
        if name not in seen:
            raise InputError(f"`gw.exclude`: there is no event '{name}'. {suggest(name, seen)}")
    if not events:
        raise InputError("`gw.exclude` leaves no event. Remove some names from it.")
    return dict(sorted(events.items()))


def read_injections(path: Path, columns: Sequence[str]) -> tuple[Arrays, float]:
    """From HDF5 with one dataset per column and a scalar `total_generated`."""
    with opening(path, "an HDF5 file of injections"), h5py.File(path, "r") as file:
        wanted = {*columns, *SPIN_COLUMNS, "mass_2", "total_generated"}
        found = {
            str(name): np.asarray(item[()] if isinstance(item, h5py.Dataset) else item, dtype=float)
            if name.strip().lower() in wanted
            else np.zeros(0)
            for name, item in (*file.attrs.items(), *file.items())
        }
    injections = _checked(str(path), found, columns)
    generated = _by_name(str(path), found, "total_generated")
    if generated.size != 1 or not len(injections["prior"]) <= generated.item() < np.inf:
        raise InputError(
            f"{path}: `total_generated` must be one number: how many injections were drawn, "
            f"which is at least the {len(injections['prior'])} found."
        )
    return injections, generated.item()


def _checked(where: str, found: Arrays, columns: Sequence[str]) -> Arrays:
    # Spins are read even for `spin: none`, to tell whether `prior` includes them.
    present = [name for name in SPIN_COLUMNS if name in map(str.lower, found)]
    samples = {name: _by_name(where, found, name) for name in dict.fromkeys([*columns, *present])}
    for name, values in samples.items():
        if values.ndim != 1 or len(values) != samples["prior"].size or len(values) == 0:
            raise InputError(f"{where}: `{name}` must hold one value per sample, as `prior` does.")
        low, high, rule = _RANGES[name]
        bad = np.flatnonzero(~(np.isfinite(values) & (values >= low) & (values <= high)))
        if len(bad):
            raise InputError(
                f"{where}: `{name}` is {values[bad[0]]:g} at sample {bad[0]} ({len(bad)} such in "
                f"all). It must be a number {rule}. Correct or remove those samples."
            )
    return samples


def _by_name(where: str, found: Arrays, name: str) -> np.ndarray:
    for label, values in found.items():
        if label.strip().lower() == name:
            return values
    hint = " Or set `gw.spin: none`." if name in SPIN_COLUMNS else ""
    raise InputError(f"{where}: `{name}` is missing; it has {', '.join(found)}. Add it.{hint}")


def _text(label: object) -> str:
    return label.decode() if isinstance(label, bytes) else str(label)
