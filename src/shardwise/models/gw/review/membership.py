"""The probability that each event belongs to each sub-population.

At one draw it is that part's share of the event's likelihood. Detection does not enter, as it is
the same for every source that gives these data.
"""

import functools
from dataclasses import replace

import jax
import numpy as np
import xarray as xr

from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood
from shardwise.models.gw.likelihood.population import LEFT_OUT
from shardwise.models.outcome import Section
from shardwise.program.chunks import in_threads, padded_chunks
from shardwise.types import Arrays, Json

_SHOWN = 5


class Membership:
    def __init__(self, likelihood: CatalogueLikelihood) -> None:
        self._partial = replace(
            likelihood, population=replace(likelihood.population, is_partial=True)
        )

    @np.errstate(all="ignore")
    def of_shard(
        self, arrays: Arrays, meta: Json, points: np.ndarray, log_totals: np.ndarray
    ) -> np.ndarray:
        """(part, event), from the events' whole `log_totals` at the `points`."""
        partial, found, prepared = self._partial, [], None
        for index in range(len(partial.population.subpopulations)):
            named = arrays | {LEFT_OUT: np.full(len(arrays["prior"]), float(index))}
            shard = jax.device_put(partial.load(named, meta))
            chunks = padded_chunks(points, partial.detections.points_at_once(shard))
            prepared = prepared or list(map(partial.prepare, chunks))
            each = in_threads(functools.partial(partial.sums, shard=shard), prepared)
            rest = np.hstack([np.log(first) + scale for first, _, scale in each]).T
            rest = rest[: len(points), : log_totals.shape[1]]
            found.append(-np.expm1(np.minimum(rest - log_totals, 0)).mean(axis=0))
        return np.array(found)


def section(events: xr.Dataset) -> Section:
    rows, names = [], events["event"].values
    for part in events["membership"].transpose("subpopulation", "event"):
        first = np.argsort(-part.values, kind="stable")[:_SHOWN]
        likeliest = ", ".join(f"{names[at]} ({part.values[at]:.2f})" for at in first)
        rows.append([part["subpopulation"].item(), part.values.sum(), likeliest])
    text = (
        "How many of the events each sub-population is expected to hold, and the likeliest, with "
        "their probabilities. events.csv has those of every event."
    )
    return Section("Membership", [text], table=[["", "events", "likeliest members"], *rows])
