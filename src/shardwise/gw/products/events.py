"""Each event in the light of the population, and its influence on the population."""

import numpy as np
import xarray as xr

from shardwise.gw.products.error import shifts
from shardwise.gw.products.inspection import Inspection
from shardwise.model.outcome import Section, Table
from shardwise.numerics import weights
from shardwise.storage import Arrays

_SHOWN = 10


def describe(
    names: list[str], seen: Inspection, parameters: Arrays, selection: np.ndarray
) -> xr.Dataset:
    """`parameters` and `selection` are those at the inspected draws."""
    # Leaving an event out divides the posterior by its likelihood over the detected fraction.
    without = np.log(selection / selection.max()).astype(np.float32)[:, None] - seen.log_events
    shapes = [weights.pareto_k(column.astype(float)) for column in without.T]
    variables = {name: (("catalogue", "event"), values) for name, values in seen.observed.items()}
    return xr.Dataset(
        {
            **variables,
            "ess": (("draw", "event"), seen.event_ess),
            "leave_one_out_shift": (("event", "parameter"), shifts(parameters, without)),
            "leave_one_out_pareto_k": ("event", shapes),
        },
        {
            "event": np.array(names, dtype=object),
            "parameter": np.array(list(parameters), dtype=object),
            "draw": seen.draws,
            "catalogue": seen.catalogues,
        },
    )


def table(events: xr.Dataset, columns: list[str]) -> Table:
    moved = events["leave_one_out_shift"].values
    most = np.abs(moved).argmax(axis=1)
    cells = {
        "event": events["event"].values,
        "leave_one_out_shift": moved[np.arange(len(most)), most],
        "most_moved_parameter": events["parameter"].values[most],
        "leave_one_out_pareto_k": events["leave_one_out_pareto_k"].values,
        "median_ess": np.median(events["ess"].values, axis=0),
    }
    for name in columns:
        quantiles = np.percentile(events[name].values, [5, 50, 95], axis=0)
        cells |= {
            f"{name}_{q}": one for q, one in zip(["q05", "median", "q95"], quantiles, strict=True)
        }
    return [list(cells), *map(list, zip(*(one.tolist() for one in cells.values()), strict=True))]


def section(rows: Table) -> Section:
    header = [
        "event",
        "shift without it, sd",
        "of",
        "Pareto k",
        "median ESS",
        "population-informed m₁",
    ]
    strongest = sorted(rows[1:], key=lambda row: -abs(row[1]))[:_SHOWN]
    text = (
        "The events whose removal would move a posterior mean most, by reweighting. Where Pareto k "
        "is above 0.7, or the event sets a sharp edge, the true shift is larger: run again with "
        "the event in `gw.exclude`. events.csv lists every event."
    )
    return Section(
        "Influential events", [text], table=[header, *([*row[:5], row[6]] for row in strongest)]
    )
