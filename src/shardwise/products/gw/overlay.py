"""The distributions of several results in one figure, from their folders or `popsummary` files."""

import json
from pathlib import Path
from typing import NamedTuple

import h5py
import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from shardwise.errors import InputError
from shardwise.io.tables.formats import opening
from shardwise.models.gw import symbols
from shardwise.products.gw import figures
from shardwise.products.style import add_caveats

_OTHER_NAMES = {"primary_mass": "mass_1", "mass_1_source": "mass_1", "secondary_mass": "mass_2"}
_OTHER_NAMES |= {"q": "mass_ratio", "z": "redshift"}


class _Result(NamedTuple):
    curves: figures.Curves
    redshift: float | None
    """That the curves are for."""
    are_rates: bool
    """Whether those of the masses are."""
    caveats: str


def overlay(results: dict[str, Path]) -> tuple[Figure, list[str]]:
    """`results` are output folders or files, by label."""
    if len(results) > len(figures.COLOURS):
        raise InputError(f"At most {len(figures.COLOURS)} results fit in one figure. Name fewer.")
    read = {label: _read(path) for label, path in results.items()}
    notes = ["Medians, and bands that hold 90%."]
    if len({one.are_rates for one in read.values()}) > 1:
        notes.append("Not all of them have rates, so every distribution is normalised.")
    as_rates = all(one.are_rates for one in read.values())
    redshifts = {label: one.redshift for label, one in read.items()}
    if unknown := [label for label, redshift in redshifts.items() if redshift is None]:
        notes.append(
            f"No reference redshift is stated in {', '.join(unknown)}. The LVK's files hold rates "
            "at z = 0, as ours do with `gw.reference_redshift: 0`."
        )
    are_alike = len(set(redshifts.values())) == 1
    if len(set(redshifts.values()) - {None}) > 1:
        notes.append("Their reference redshifts differ, as the legend says.")
    shown = {}
    for label, (curves, redshift, are_rates, _) in read.items():
        where = "z not stated" if redshift is None else f"z = {redshift:g}"
        if are_rates and not as_rates:  # whose redshift grid is a rate, and no density
            curves = {name: _normalised(*one) for name, one in curves.items() if name != "redshift"}
        shown[label if are_alike else f"{label} ({where})"] = curves
    figure = figures.overlaid(shown, as_rates)
    caveats = [f"{label}: {one.caveats}" for label, one in read.items() if one.caveats]
    add_caveats(figure, caveats)
    return figure, notes + caveats


def _normalised(grid: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return grid, values / np.maximum(np.trapezoid(values.astype(float), grid)[:, None], 1e-300)


def _read(given: Path) -> _Result:
    if (posterior := given / "posterior.nc").is_file():
        with opening(posterior, "a posterior"), xr.open_datatree(posterior) as tree:
            if "curves" in tree.children:
                details = json.loads(tree.attrs["report"])["details"]
                return _Result(
                    figures.curves_in(tree["curves"].to_dataset()),
                    details["popsummary"]["reference_redshift"],
                    "rates" in tree.children,
                    " ".join(json.loads(tree.attrs["summary"])["caveats"]),
                )
    path, curves = given / "popsummary.h5" if given.is_dir() else given, {}
    with opening(path, "a popsummary file"), h5py.File(path, "r") as file:
        grids, stated = file.get("posterior/rates_on_grids", {}), dict(file.attrs)
        for key, group in grids.items():
            name, grid = _OTHER_NAMES.get(key, key), np.squeeze(group["positions"][()])
            if grid.ndim == 1 and (name in symbols.COLUMNS or "quantity" in group.attrs):
                values = group["rates"][()]
                curves[name] = grid, values if values.shape[-1] == len(grid) else values.T
                stated |= dict(group.attrs) if name == "mass_1" else {}
    if not curves:
        raise InputError(
            f"{path}: it has no rates on a grid of {', '.join(symbols.COLUMNS)}. Name a finished "
            "GW analysis, or a popsummary file that has them."
        )
    redshift = stated.get("reference_redshift", stated.get("redshift"))
    are_rates = stated.get("quantity") != "probability density"
    if are_rates and "mass_1" in curves:  # a published file may hold spins as rates too
        for name in curves.keys() - {"mass_1", "mass_2", "mass_ratio", "redshift"}:
            curves[name] = _normalised(*curves[name])
    redshift = None if redshift is None else float(redshift)
    return _Result(curves, redshift, are_rates, str(stated.get("caveats", "")))
