"""Each event's samples under the fitted population, with every column of its file.

A sample's chance is its share of the event's weight, averaged over the posterior. That is the
event's marginal in the joint fit, so its own data count once.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

import numpy as np
import pandas as pd

from shardwise.errors import InputError, suggest
from shardwise.models.analysis import Analysis
from shardwise.models.gw.model import GWModel
from shardwise.models.gw.reading import event_formats, events, store
from shardwise.models.gw.review import weighing
from shardwise.numerics import weights
from shardwise.types import Arrays

_DRAWS, _AT_ONCE = 512, 128


@dataclass(frozen=True)
class Reweighted:
    name: str
    table: pd.DataFrame
    ess: float
    """Of the file's samples under the population. More draws than that mostly repeat them."""


def each_event(
    analysis: Analysis, start: Arrays, patterns: list[str], count: int, seed: int
) -> Iterator[Reweighted]:
    """`start` has the posterior's `points` and their `weights`."""
    model, rng = GWModel(analysis), np.random.default_rng(seed)
    points = start["points"][weights.resample(rng, start["weights"], _DRAWS)]
    for name, table, samples in _read(model, patterns):
        rows, chances = samples.pop(events.ROW), np.zeros(len(samples["prior"]))
        converted = model.likelihood.population.conversion.convert(samples)
        for some in np.split(points, _DRAWS // _AT_ONCE):
            exponent, product = weighing.factors(model.likelihood, converted, some)
            with np.errstate(all="ignore"):
                own = np.nan_to_num(np.exp(exponent - np.nanmax(exponent, axis=0)) * product)
            chances += np.sum(own / own.sum(axis=0), axis=1) / _DRAWS
        taken = rng.permutation(rows[weights.resample(rng, chances, count)])
        yield Reweighted(name, table.iloc[taken], float(1 / np.sum(chances**2)))


def _read(model: GWModel, patterns: list[str]) -> Iterator[tuple[str, pd.DataFrame, Arrays]]:
    settings, known = model.settings, {one["name"]: one for one in model.facts["events"]}
    chosen: dict[str, set[str]] = {}
    for pattern in patterns:
        if not (names := [name for name in known if name == pattern or fnmatchcase(name, pattern)]):
            raise InputError(f"`--events`: the fit has no '{pattern}'. {suggest(pattern, known)}")
        for name in names:
            chosen.setdefault(known[name]["file"], set()).add(name)
    for file, wanted in chosen.items():
        for name in sorted(wanted) if settings.simulate else ():
            samples = store.load(known[name]["path"])
            yield (
                name,
                pd.DataFrame(samples),
                samples | {events.ROW: np.arange(len(samples["prior"]))},
            )
        path = Path(file)
        releases = event_formats.read(path, settings.labels, list(settings.columns))
        for release in () if settings.simulate else releases:
            if (name := release.name or events.name_from_path(path)) in wanted:
                tables = [_table(one.whole()) for one in (release, *release.mixed_with)]
                samples = events.convert(release, name, path, settings)[0]
                yield name, pd.concat(tables, ignore_index=True), samples


def _table(columns: Arrays) -> pd.DataFrame:
    """Without what has no value for each sample, such as a plain file's scalars."""
    size = max(len(one) for one in columns.values() if one.ndim == 1)
    kept = {name: one for name, one in columns.items() if one.shape == (size,)}
    return pd.DataFrame({n: one.astype(one.dtype.newbyteorder("=")) for n, one in kept.items()})
