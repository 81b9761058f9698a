"""Each event in the light of the population, and its influence on the population."""

import numpy as np
import xarray as xr

from shardwise.models.gw.review.edges import Probes
from shardwise.models.gw.review.influence import scores
from shardwise.models.gw.review.inspection import Inspection
from shardwise.models.outcome import Section, Table, listing
from shardwise.numerics import weights
from shardwise.numerics.loo import largest_reliable_k
from shardwise.types import Arrays

_SHOWN = 10
_MOST_BEYOND = 0.01
"""Of the posterior without an event, the share that may lie beyond the draws."""
_BOUNDED = 10.0
"""Weights up to this many times their mean need no light tail."""


def describe(
    names: list[str],
    seen: Inspection,
    parameters: Arrays,
    selection: np.ndarray,
    probes: Probes,
    gains: np.ndarray,
) -> xr.Dataset:
    """`parameters` and `selection` are those at the inspected draws, and `gains` at the probes."""
    # Leaving an event out divides the posterior by its likelihood over the detected fraction.
    without = np.log(selection / selection.max()).astype(np.float32)[:, None] - seen.log_events
    standard, shifts, shapes, beyond = scores(parameters), [], [], []
    for column, gain in zip(without.T, gains.T, strict=True):
        shares = weights.normalise(log_weights := column.astype(float))
        mass = np.bincount(probes.axes, probes.counts * shares[probes.origins] * gain).max()
        beyond.append(mass / (1 + mass))
        shapes.append(weights.pareto_k(log_weights))
        is_light = shares.max() * len(shares) < _BOUNDED
        is_light |= shapes[-1] <= largest_reliable_k(len(shares))
        is_reliable = is_light and beyond[-1] <= _MOST_BEYOND
        shifts.append(np.where(is_reliable, shares @ standard, np.nan))
    variables = {name: (("catalogue", "event"), values) for name, values in seen.observed.items()}
    return xr.Dataset(
        {
            **variables,
            "ess": (("draw", "event"), seen.event_ess),
            "leave_one_out_shift": (("event", "parameter"), shifts),
            "leave_one_out_pareto_k": ("event", shapes),
            "holds_an_edge": ("event", np.greater(beyond, _MOST_BEYOND)),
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
    most, is_known = np.abs(moved).argmax(axis=1), np.isfinite(moved).all(axis=1)
    largest = np.array(
        [moved[np.arange(len(most)), most], events["parameter"].values[most]], object
    )
    largest[:, ~is_known] = None
    cells = {
        "event": events["event"].values,
        "leave_one_out_shift": largest[0],
        "most_moved_parameter": largest[1],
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
    ranked = sorted(rows[1:], key=lambda row: -np.inf if row[1] is None else -abs(row[1]))
    text = [
        "The events whose removal would move a posterior mean most, by reweighting the draws. "
        "events.csv lists every event."
    ]
    if unknown := [row[0] for row in ranked if row[1] is None]:
        text.append(
            f"No shift is given for {listing(unknown)}. Without such an event the posterior would "
            "reach where it has few draws or none, as when it sets an edge or a cut, so its "
            "shift may be the largest. Run again with the event in `gw.exclude`."
        )
    shown = ([*row[:5], row[6]] for row in ranked[:_SHOWN])
    return Section("Influential events", text, table=[header, *shown])
