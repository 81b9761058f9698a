"""Write a result in the LVK's `popsummary` format."""

from pathlib import Path

import h5py
import numpy as np
from popsummary.popresult import PopulationResult

from shardwise.io import storage
from shardwise.models.gw.review.inspection import Inspection
from shardwise.models.gw.review.rates import Shapes
from shardwise.types import Arrays, Json


def write_popsummary(
    path: Path, metadata: Json, draws: Arrays, seen: Inspection | None, found: Shapes | None
) -> None:
    """Each grid has a row for each draw that is stored, as the LVK's scripts assume."""
    # Without `track_order`, HDF5 cannot hold the names of thousands of events in one attribute.
    with h5py.File(path, "w", track_order=True) as file:
        for group in ("posterior", "prior"):
            file.create_group(group)
    result = PopulationResult(str(path), verbose=False)
    listed = {"hyperparameters": list(draws), "format_version": storage.FORMAT_VERSION}
    for key, value in (listed | metadata).items():
        result.set_metadata(key, value)
    if seen is None or found is None:
        return
    result.set_metadata("event_parameters", list(seen.observed))
    result.set_hyperparameter_samples(np.column_stack([v[found.published] for v in draws.values()]))
    linked = {"hyperparameter_sample_idx_map": np.searchsorted(found.published, seen.catalogues)}

    def laid_out(samples: Arrays) -> np.ndarray:
        """(event, one draw, hyperparameter sample, column)"""
        return np.transpose(list(samples.values()))[:, None]

    result.set_reweighted_event_samples(laid_out(seen.observed), **linked)
    result.set_reweighted_injections(laid_out(seen.predicted), **linked)
    every = {"hyperparameter_sample_idx_map": np.arange(len(found.published))}
    for name, (grid, values) in found.curves.items():
        own = found.attributes.get(name, {})
        extra = {"attribute_keys": list(own), "attributes": list(own.values())}
        result.set_rates_on_grids(name, name, grid, values, **extra, **every)
