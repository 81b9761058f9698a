"""Select events by GWOSC's table of them, at the threshold that the injections are found by."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.io.tables import cells
from shardwise.io.tables.formats import open_source
from shardwise.io.text import fold
from shardwise.models.gw.reading import detection, runs
from shardwise.models.outcome import listing
from shardwise.types import Json

# Each with its names in the first and second versions of GWOSC's interface.
_NEEDED = {"name": ("commonname", "name"), "gps": ("gps",), "far": ("far",)}
_OPTIONAL = {"version": ("version",), "catalogue": ("catalog.shortname", "catalog")}
_MASS = {"mass": ("mass_2_source",)}
_SAME_SECONDS = 5


@dataclass(frozen=True)
class Listed:
    """An event, with the latest value that any of its versions has."""

    names: list[str]
    gps: float
    far: float
    mass: float


def read(settings: GravitationalWaves) -> list[Listed]:
    if not settings.event_table:
        return []
    path, needed = Path(settings.event_table), _NEEDED | (_MASS if settings.min_mass else {})
    source = open_source(path, [name for names in needed.values() for name in names])
    folded, places = [fold(name) for name in source.names], {}
    for ours, names in (needed | _OPTIONAL).items():
        if found := [folded.index(name) for name in names if name in folded]:
            places[ours] = found[0]
        elif ours in needed:
            raise InputError(
                f"{path}: there is no column `{names[-1]}`. Save the event list of gwosc.org as "
                "CSV, with all its columns."
            )
    rows = pd.concat(source.pieces(sorted(places.values())))
    text = {ours: cells.as_text(rows[at]) for ours, at in places.items()}
    table = pd.DataFrame(text).reindex(columns=[*_NEEDED, *_OPTIONAL, *_MASS])
    for column in {"gps", "far", "mass", "version"} & text.keys():
        given = text[column].str.lstrip("<≤= ").str.removeprefix("v")
        plain = given if given.str.contains(".", regex=False).any() else given.str.replace(",", ".")
        table[column] = pd.to_numeric(plain, errors="coerce")
        is_blank = cells.is_missing(given, among_numbers=True) | (given == "--")
        is_blank &= column != "gps"
        for row in table.index[table[column].isna() & ~is_blank][:1]:
            name = source.names[places[column]]
            raise source.refusal(row, f"'{name}' is {text[column][row]!r}. Give a number.")
    # Other groups' searches are not those that the injections went through.
    if "catalogue" in text and (is_ours := text["catalogue"].str.startswith("GWTC")).any():
        table = table[is_ours]
    table = table.sort_values("gps")
    table["event"] = np.cumsum(table["gps"].diff() > _SAME_SECONDS)
    return [
        Listed(list(own["name"][::-1]), *own[["gps", "far", "mass"]].astype(float).ffill().iloc[-1])
        for _, own in table.sort_values("version", kind="stable").groupby("event")
    ]


def select(
    events: list[Json], listed: list[Listed], settings: GravitationalWaves
) -> tuple[list[Json], list[Listed], str]:
    """The events that pass; those that pass and have no samples here; and a note."""
    limit, least = settings.far_threshold or detection.FAR, settings.min_mass
    kept, seen = [], []
    left_out: dict[str, list[str]] = {}
    for event in events:
        seen.append(entry := _entry(event, listed, settings))
        if not entry.far < limit:
            why = "no false-alarm rate" if np.isnan(entry.far) else "their false-alarm rate"
            left_out.setdefault(why, []).append(event["name"])
        elif least and np.isnan(entry.mass):
            raise InputError(
                f"{settings.event_table}: {event['name']} has no `mass_2_source` to compare with "
                "`gw.min_mass`. Fill it in, or list the event in `gw.exclude`."
            )
        elif least and entry.mass < least:
            left_out.setdefault("their mass", []).append(event["name"])
        else:
            kept.append(event)
    covered = {
        runs.run_of((one.gps, one.gps)) for one in seen if one.far < limit
    } & runs.RUNS.keys()
    lacking = [
        one
        for one in listed
        if one.far < limit and one not in seen and runs.run_of((one.gps, one.gps)) in covered
        if not least or one.mass >= least
    ]
    note = f"`gw.event_table` keeps {len(kept)} of {len(events)} events, at {limit:g} per year."
    reasons = (f" Left out for {why}: {listing(names, 20)}." for why, names in left_out.items())
    return kept, lacking, note + "".join(reasons)


def is_at(name: str, listed: Listed) -> bool:
    """Whether a name with a time of day, as files have, is that of the event."""
    low, high = runs.event_time(name, {}) or (0, 0)
    return high - low < _SAME_SECONDS and abs(listed.gps - low) < _SAME_SECONDS


def _entry(event: Json, listed: list[Listed], settings: GravitationalWaves) -> Listed:
    """By name, or else by time: GW190521 in the table is GW190521_030229 in its file's name."""
    low, high = event.get("time") or runs.event_time(event["name"], {}) or (0, 0)
    found = [one for one in listed if event["name"] in one.names]
    found = found or [one for one in listed if low - _SAME_SECONDS < one.gps < high + _SAME_SECONDS]
    if len(found) != 1:
        problem = f"could be any of {listing([o.names[0] for o in found])}" if found else "is not"
        raise InputError(
            f"{event['file']}: event {event['name']} {problem} in {settings.event_table}. Use a "
            "table that lists it under that name, or list the event in `gw.exclude`."
        )
    return found[0]
