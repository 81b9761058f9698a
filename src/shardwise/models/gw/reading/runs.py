"""Observing runs: injections measure the sensitivity of those that they were made in."""

import re
from datetime import UTC, datetime

import numpy as np

from shardwise.errors import InputError
from shardwise.types import Arrays, Json

type Span = tuple[float, float]
"""In GPS seconds."""

RUNS: dict[str, Span] = {
    "O1": (1126051217, 1137254417),
    "O2": (1164556817, 1187733618),
    "O3a": (1238166018, 1253977218),
    "O3b": (1256655618, 1269363618),
    "O4a": (1368975618, 1389456018),
    "O4b": (1396796418, 1422118818),
    "O4c": (1422118818, 1447516818),
}
_DAY = 86400
_EPOCH = datetime(1980, 1, 6, tzinfo=UTC).timestamp() - 18  # with the leap seconds since 2017
_EDGES = np.ravel(list(RUNS.values()))
_EARLIEST = 6e8  # a smaller number is a placeholder, or a time from some other origin
_LEAST_CHANCE = 0.01


def event_time(name: str, columns: Arrays) -> Span | None:
    """From the date in its name, or else from its samples."""
    if found := re.search(r"(?:GW|S)(\d{6})(?:_(\d{6}))?(?!\d)", name):
        try:
            moment = datetime.strptime(f"{found[1]}{found[2] or '000000'}Z", "%y%m%d%H%M%S%z")
        except ValueError:
            pass
        else:
            start = moment.timestamp() - _EPOCH
            return start, start + (1 if found[2] else _DAY)
    time = float(np.median(columns.get("geocent_time", 0.0)))
    return (time, time) if _EARLIEST < time < np.inf else None


def covered(columns: Arrays, semianalytic: np.ndarray | bool) -> dict[str, Span]:
    """Each run that holds injections, whole. Between and after the runs, only their own span."""
    named = {one.decode().lower() for one in np.unique(columns.get("name", []))}
    spans = {run: span for run, span in RUNS.items() if {run.lower(), run[:2].lower()} & named}
    if "geocent_time" not in columns:
        return spans
    times = columns["geocent_time"]
    period = np.searchsorted(_EDGES, times, side="right")
    # The semianalytic rows of a mixture stand for O1 and O2, and need have no real time.
    if np.any(semianalytic & (period % 2 == 0)):
        spans |= {run: RUNS[run] for run in ("O1", "O2")}
    real = np.isfinite(times) & (times > _EARLIEST) & ~(semianalytic & (period % 2 == 0))
    for index in np.unique(period[real]):
        own = times[real & (period == index)]
        low, high = float(own.min()), float(own.max())
        run = list(RUNS)[index // 2] if index % 2 else None
        # A set may spill over the end of its own run, by less than a day.
        if run and high > RUNS[run][0] + _DAY and low < RUNS[run][1] - _DAY:
            spans[run] = RUNS[run]
        else:
            spans[f"period {index}"] = low, high
    return spans


def counts(found: Arrays, semianalytic: np.ndarray | bool) -> dict[str, float]:
    """The summed weights of found injections, by the observing runs that they stand for."""
    if "geocent_time" not in found:
        return {}
    period = np.searchsorted(_EDGES, found["geocent_time"], side="right")
    names = np.where(period % 2, np.array([*RUNS, ""])[period // 2], "")
    early = np.isin(np.char.lower(found.get("name", np.array(b""))), [b"o1", b"o2"])
    names = np.where(semianalytic | early, "O1 O2", names)  # whose rows need have no real time
    weights = found.get("weight", np.ones(len(names)))
    return {str(run): float(weights[names == run].sum()) for run in np.unique(names)}


def spans_of(pieces: list[Json]) -> dict[str, Span]:
    spans: dict[str, Span] = {}
    for piece in pieces:
        for name, (low, high) in piece["runs"].items():
            before = spans.get(name, (low, high))
            spans[name] = min(low, before[0]), max(high, before[1])
    return spans


def check(
    events: list[Json], pieces: list[Json], where: str, accepted: bool
) -> tuple[list[str], list[str]]:
    """Refuse events and injections of different times. Returns notes, and reasons for distrust."""
    spans = spans_of(pieces)
    dated = [event for event in events if event.get("time")]
    outside = [event for event in dated if spans and not covers(spans, event)]
    theirs = [run for run in RUNS if run in spans]
    notes, reasons = [], []
    if outside:
        shown = theirs or [f"{_date(low)} to {_date(high)}" for low, high in spans.values()]
        listed = ", ".join(f"{e['name']} ({run_of(e['time'])})" for e in outside[:5])
        problem = (
            f"the injections cover {', '.join(shown)}, but {len(outside)} event(s) are from "
            f"other times: {listed}{', …' * (len(outside) > 5)}"
        )
        if not accepted:
            raise InputError(
                f"{where}: {problem}. Events of a new run need new injections too: replace "
                "`gw.injections` with a set that covers every run, or list these events in "
                "`gw.exclude`. With `gw.accept_other_runs: true` it runs, and is untrusted."
            )
        reasons.append(
            f"The selection is biased, as {problem}. Use injections that cover every run, or list "
            "these events in `gw.exclude`."
        )

    ours = [run for run in RUNS if any(_meet(event["time"], RUNS[run]) for event in dated)]
    if ours and not spans:
        notes.append(
            f"The injections record no times. See that they cover the events' runs, "
            f"{', '.join(ours)}, and replace them when you add events of another."
        )
    elif spans and len(dated) < len(events):
        notes.append(
            f"{len(events) - len(dated)} event(s) have no date in their name and no "
            "`geocent_time`, so they were not compared with the injections' observing runs."
        )
    elif empty := [run for run in theirs if run not in ours]:
        by_run = [item for piece in pieces for item in piece["by_run"].items()]
        share = sum(n for own, n in by_run if own and set(own.split()) <= set(empty))
        share /= sum(n for _, n in by_run) or 1
        problem = f"injections also cover {', '.join(empty)}, from which there is no event"
        if (1 - share) ** len(events) < _LEAST_CHANCE and not accepted:
            raise InputError(
                f"{where}: the {problem}, though {share:.0%} of those found are from then. Add "
                "the events of that time, or use injections without it. If nothing was detected "
                "then, set `gw.accept_other_runs: true`."
            )
        return [f"The {problem}. That counts as having detected nothing then."], reasons
    if accepted and not outside:
        notes.append("`gw.accept_other_runs` applies to no event.")
    return notes, reasons


def covers(spans: dict[str, Span], event: Json) -> bool:
    return bool(event.get("time")) and any(_meet(event["time"], one) for one in spans.values())


def _meet(one: Span, other: Span) -> bool:
    return one[0] <= other[1] and other[0] <= one[1]


def run_of(time: Span) -> str:
    return next((run for run, span in RUNS.items() if _meet(time, span)), "in no known run")


def _date(time: float) -> str:
    return str(np.datetime64(int(min(time + _EPOCH, 1e12)), "s").astype("datetime64[D]"))
