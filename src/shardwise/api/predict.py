"""Predictions from a finished fit: as a dataset, or written to a file a piece at a time."""

import csv
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from shardwise import runtime
from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.io.config.loading import IN_MEMORY
from shardwise.io.storage import FORMAT_VERSION
from shardwise.io.text import spreadsheet_safe
from shardwise.models import loading
from shardwise.models.names import stored_name
from shardwise.models.outcome import RESTART_GROUP, element_names
from shardwise.types import Arrays, Json

if TYPE_CHECKING:
    import xarray as xr

_FIGURES = "mean", "sd", "q05", "median", "q95"
HEADER_END = rb"[^,]*_q95\"?,format_version"


class Fit(Protocol):
    @property
    def summary(self) -> Json: ...
    @property
    def draws(self) -> "xr.DataTree": ...
    def get_samples(self) -> Arrays: ...


def pieces(
    result: Fit,
    function: Callable[..., Any] | None,
    files: list[str],
    *,
    draws: int | None = None,
    sites: Sequence[str] | None = None,
    seed: int = 1,
) -> Iterator[Arrays]:
    """`function` stands in for the one that was fitted."""
    summary, samples = result.summary, result.get_samples()
    if "prediction" not in summary:
        raise InputError(
            "Predictions need one joint fit of a NumPyro model, by shardwise 0.6 or later. For "
            "an earlier one, run it again, or give `get_samples()` to NumPyro's `Predictive`."
        )
    recipe = summary["prediction"]
    total = len(next(iter(samples.values())))
    if not 0 < (total if draws is None else draws) <= total:
        raise InputError(f"`draws`: the posterior has {total:,}. Ask for 1 to that many.")
    if seed < 0:
        raise InputError("`seed` cannot be negative. Give another.")
    used = np.linspace(0, total - 1, draws or total).round().astype(int)
    from shardwise.models.table.predictions import fitted
    from shardwise.models.table.predictions.predictor import Predictor

    with runtime.double_precision():
        table = fitted.data_files(summary)
        # Whoever passes a function of other source text means to use another.
        if not function or storage.digest(loading.source_text(function)) == recipe.get("source"):
            function = function or _fitted_function(summary)
            restart = {
                str(name): np.asarray(one) for name, one in result.draws[RESTART_GROUP].items()
            }
            fitted.require_same_model(function, summary, table, restart, samples)
        given = {name: samples[name][used] for name in recipe["parameters"] if name in samples}
        predictor = Predictor(function, recipe, given, files, seed)
        yield from predictor.pieces([sites] if isinstance(sites, str) else sites)


def _fitted_function(summary: Json) -> Callable[..., Any]:
    reference = summary["config"]["model"]
    if reference == IN_MEMORY:
        raise InputError("The model was a Python object. Pass it to `predict` as `model`.")
    for name in summary["prediction"]["code"]:
        if (
            not Path(name).exists()
            or storage.file_hash(Path(name)) != summary["input_hashes"][name]
        ):
            raise InputError(
                f"{name} has changed or moved since the fit. Restore it or run the fit again. "
                "`Result.predict` also takes a function as `model`."
            )
    loading.forget()
    return loading.load_reference(reference)


def as_dataset(found: Iterator[Arrays]) -> "xr.Dataset":
    import xarray as xr

    parts = list(found)
    whole = {name: np.concatenate([part.pop(name) for part in parts], 1) for name in [*parts[0]]}
    return xr.Dataset({stored_name(n): (_dimensions(n, one), one) for n, one in whole.items()})


def _dimensions(name: str, values: np.ndarray) -> list[str]:
    return ["draw", "row", *(f"{stored_name(name)}_dim_{at}" for at in range(values.ndim - 2))]


def write_summaries(found: Iterator[Arrays], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer, start = csv.writer(file), 0
        for piece in found:
            values = np.concatenate([one.reshape(*one.shape[:2], -1) for one in piece.values()], 2)
            values = values.astype(float)
            figures = [values.mean(0), values.std(0), *np.percentile(values, [5, 50, 95], axis=0)]
            if not start:
                names = [e for n, one in piece.items() for e in element_names(n, one.shape[2:])]
                header = [spreadsheet_safe(f"{n}_{figure}") for n in names for figure in _FIGURES]
                writer.writerow(["row", *header, "format_version"])
            lines = np.stack(figures, axis=-1).reshape(values.shape[1], -1).tolist()
            writer.writerows([at, *line, FORMAT_VERSION] for at, line in enumerate(lines, start))
            start += len(lines)


def write_draws(found: Iterator[Arrays], path: Path) -> None:
    import netCDF4

    with netCDF4.Dataset(path, "w") as file:
        file.setncatts({"format_version": FORMAT_VERSION, "predictions_of": "shardwise"})
        start = 0
        for piece in found:
            for name, values in piece.items():
                values = values.astype(np.int8) if values.dtype == bool else values
                if not start:
                    names = _dimensions(name, values)
                    for dimension, size in zip(names, values.shape, strict=True):
                        if dimension not in file.dimensions:
                            file.createDimension(dimension, None if dimension == "row" else size)
                    file.createVariable(
                        stored_name(name), values.dtype, names, chunksizes=values.shape
                    )
                file[stored_name(name)][:, start : start + values.shape[1]] = values
            start += values.shape[1]
