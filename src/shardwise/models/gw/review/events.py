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


def describe(
    names: list[str],
    seen: Inspection,
    parameters: Arrays,
    pointwise: np.ndarray,
    shapes: np.ndarray,
    probes: Probes,
    gains: np.ndarray,
) -> xr.Dataset:
    """`parameters` and the events' log-likelihoods are at the inspected draws.

    `shapes` are the events' Pareto k, and `gains` are at the probes.
    """
    standard, shifts, beyond = scores(parameters), [], []
    for column, shape, gain in zip(pointwise.T, shapes, gains.T, strict=True):
        shares = weights.normalise(-column)  # which leaves the event out
        mass = np.bincount(probes.axes, probes.counts * shares[probes.origins] * gain).max()
        beyond.append(mass / (1 + mass))
        is_light = shares.max() * len(shares) < weights.BOUNDED
        is_light |= shape <= largest_reliable_k(len(shares))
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


def section(events: xr.Dataset) -> Section:
    shifts, names = events["leave_one_out_shift"].values, events["event"].values
    largest = np.abs(shifts).max(axis=1)
    ranked = np.argsort(-np.nan_to_num(largest, nan=np.inf), kind="stable")
    header = [
        "event",
        "shift without it, sd",
        "of",
        "Pareto k",
        "median ESS",
        "population-informed m₁",
    ]
    text = [
        "The events whose removal would move a posterior mean most, by reweighting the draws. "
        "events.csv lists every event."
    ]
    if unknown := list(names[np.isnan(largest)]):
        text.append(
            f"No shift is given for {listing(unknown)}. Without such an event the posterior would "
            "reach where it has few draws or none, as when it sets an edge or a cut, so its "
            "shift may be the largest. Run again with the event in `gw.exclude`."
        )
    table: Table = [header]
    for at in ranked[:_SHOWN]:
        most, own = np.abs(shifts[at]).argmax(), events.isel(event=at)
        shift = [shifts[at, most], events["parameter"].values[most]]
        medians = [np.median(own[name].values) for name in ("ess", "mass_1")]
        known = [None, None] if np.isnan(largest[at]) else shift
        table.append([names[at], *known, own["leave_one_out_pareto_k"].item(), *medians])
    return Section("Influential events", text, table=table)
