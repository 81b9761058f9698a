"""Write a result in the LVK's `popsummary` format."""

from pathlib import Path

import numpy as np

from shardwise.io import storage
from shardwise.models.outcome import scalar_columns
from shardwise.products.gw.tables import fixed_values
from shardwise.products.stored import Stored
from shardwise.types import Arrays

_OF_THE_SAMPLER = ("diverging", "energy")


def write_popsummary(result: Stored, path: Path) -> None:
    """Each grid has a row for each draw that is stored, as the LVK's scripts assume."""
    import h5py  # a table's report does not need these
    from popsummary.popresult import PopulationResult

    # Without `track_order`, HDF5 cannot hold the names of thousands of events in one attribute.
    with h5py.File(path, "w", track_order=True) as file:
        for group in ("posterior", "prior"):
            file.create_group(group)
    written, draws = PopulationResult(str(path), verbose=False), _columns(result)
    listed = {"hyperparameters": list(draws), "format_version": storage.FORMAT_VERSION}
    for key, value in (listed | result.details["popsummary"]).items():
        written.set_metadata(key, value)
    if "curves" not in result.groups:
        return
    curves, columns = result.groups["curves"], list(result.groups["predicted"])
    published, catalogues = curves["draw"].values, result.groups["events"]["catalogue"].values
    written.set_metadata("caveats", " ".join(result.caveats))
    written.set_metadata("event_parameters", columns)
    written.set_hyperparameter_samples(np.column_stack([one[published] for one in draws.values()]))
    linked = {"hyperparameter_sample_idx_map": np.searchsorted(published, catalogues)}

    def laid_out(group: str) -> np.ndarray:
        """(event, one draw, hyperparameter sample, column)"""
        return np.transpose([result.groups[group][name].values for name in columns])[:, None]

    written.set_reweighted_event_samples(laid_out("events"), **linked)
    written.set_reweighted_injections(laid_out("predicted"), **linked)
    every = {"hyperparameter_sample_idx_map": np.arange(len(published))}
    for curve in curves.values():
        name = curve.dims[1]
        extra = {"attribute_keys": list(curve.attrs), "attributes": list(curve.attrs.values())}
        written.set_rates_on_grids(name, name, curves[name].values, curve.values, **extra, **every)


def _columns(result: Stored) -> Arrays:
    """A parameter keeps its name, whatever else would have it."""
    columns = scalar_columns(result.groups["posterior"])
    count = len(next(iter(columns.values())))
    columns |= {name: np.full(count, value) for name, value in fixed_values(result).items()}
    return columns | {
        f"shardwise_{name}" if name in columns else name: values
        for group in ("rates", "sample_stats")
        if group in result.groups
        for name, values in scalar_columns(result.groups[group]).items()
        if name not in _OF_THE_SAMPLER
    }
