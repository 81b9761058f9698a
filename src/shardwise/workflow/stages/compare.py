"""Compare the finished analyses of a batch."""

import math
from contextlib import suppress
from itertools import combinations
from pathlib import Path

from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.models import loo
from shardwise.models.base import Model
from shardwise.models.kinds import model_class
from shardwise.models.outcome import Section, Table
from shardwise.products.spreadsheet import write_table
from shardwise.types import Json
from shardwise.workflow.stages import sensitivity

_COLUMNS = [
    "analysis",
    "against",
    "log_bayes_factor",
    "error",
    "sampling_error",
    "monte_carlo_error",
    "note",
    "elpd_difference",
    "elpd_error",
    "loo_note",
]
_OWN = ("trusted", "data", "ess", "rounds", "log_evidence", "log_evidence_error")
_MOST_DRAWN, _MOST_PARAMETERS = 7, 300


def run(folders: dict[str, Path], files: list[Path]) -> None:
    """`folders` are the analyses'. `files` are any of the batch's results and products."""
    members = {name: storage.read_json(one / "summary.json") for name, one in folders.items()}
    is_gw = all("gw" in one["config"] for one in members.values())
    kind = model_class("gw" if is_gw else "table")
    pairs = [
        dict.fromkeys(_COLUMNS)
        | {"analysis": name, "against": against}
        | bayes_factor(kind, {one: members[one] for one in (name, against)})
        | _elpd_difference(kind, {one: members[one] for one in (name, against)}, folders)
        for against, name in combinations(members, 2)
    ]
    reasons = [f"{name}: {reason}" for name, one in members.items() for reason in one["reasons"]]
    summary = {
        "format_version": storage.FORMAT_VERSION,
        "trusted": not reasons,
        "reasons": reasons,
        **{key: min(one[key] for one in members.values()) for key in ("ess", "least_ess")},
        **dict.fromkeys(["pareto_k", "log_evidence", "log_evidence_error"]),
        "rounds": max(one["rounds"] for one in members.values()),
        **{
            key: sum(one[key] for one in members.values())
            for key in ("likelihood_evaluations", "cpu_seconds")
        },
        "analyses": {
            name: {key: one.get(key) for key in (*_OWN, "loo")} for name, one in members.items()
        },
        "bayes_factors": pairs,
        "variants": sensitivity.of_variants(members),
    }
    factors: Table = [_COLUMNS, *([pair[key] for key in _COLUMNS] for pair in pairs)]
    paths = {path.name: path for path in files}
    tables = {"comparison.csv": factors, "sensitivity.csv": sensitivity.table(summary["variants"])}
    for name in tables.keys() & paths.keys():
        with storage.atomic(paths[name], shared=True) as scratch:
            write_table(scratch, tables[name])
    if path := paths.get("report.html"):
        from shardwise.products.style import own_style  # Matplotlib is slow to import

        with own_style():
            page = _report(summary, members, factors, folders if is_gw else {})
        storage.write_text(path, page, shared=True)
    if path := paths.get("summary.json"):
        storage.write_json(path, summary, shared=True)


def _report(summary: Json, members: Json, factors: Table, populations: dict[str, Path]) -> str:
    from shardwise.products import report
    from shardwise.products.gw.overlay import overlay

    text = (
        "A positive value favours the first analysis. Bayes factors depend on the priors. The "
        "error joins that of the sampling with any Monte Carlo error of the likelihood itself."
    )
    predicting = (
        "A positive value means that the first analysis better predicts what it has not seen. "
        "The error is that of having only these observations."
    )
    overview = [
        [name, *(str(o[key]) if key == "trusted" else o[key] for key in _OWN)]
        for name, o in members.items()
    ]
    sections = [
        Section("Analyses", [], table=_titled([["analysis", *_OWN], *overview])),
        Section("Log Bayes factors", [text], table=_titled([row[:7] for row in factors])),
        Section("Leave-one-out", [predicting], table=_titled([r[:2] + r[7:] for r in factors])),
    ]
    if summary["variants"]:
        sections.insert(1, sensitivity.section(summary["variants"]))
    drawn = {}
    with suppress(InputError):  # an analysis without draws has no distributions
        if populations:
            drawn["overlay"], notes = overlay(dict(list(populations.items())[:_MOST_DRAWN]))
            sections.append(Section("The populations", notes, "overlay"))
    caveats = [
        f"{name}: {text}" for name, one in members.items() for text in one.get("caveats", [])
    ]
    sections.append(
        Section("Parameters", ["Medians and 90% intervals.", *caveats], table=_parameters(members))
    )
    return report.fill("comparison.html.j2", summary=summary, sections=sections, drawn=drawn)


def bayes_factor(kind: type[Model], members: dict[str, Json]) -> Json:
    """Of the first of two summaries against the second, or a note on why there is none."""
    one, other = members.values()
    excuse = "" if one["trusted"] and other["trusted"] else kind.cancelling_fault([one, other])
    judged = {name: own | {"trusted": True} for name, own in members.items()} if excuse else members
    if reason := _incomparable(kind, judged, "log_evidence", "evidence"):
        return {"note": reason}
    sampling = math.hypot(one["log_evidence_error"], other["log_evidence_error"])
    more: Json = {"note": ""} | kind.evidence_error(members)
    return more | {
        "note": f"{excuse} {more['note']}".strip(),
        "log_bayes_factor": one["log_evidence"] - other["log_evidence"],
        "error": math.hypot(sampling, more.get("monte_carlo_error", 0.0)),
        "sampling_error": sampling,
    }


def _elpd_difference(kind: type[Model], members: dict[str, Json], folders: dict[str, Path]) -> Json:
    import xarray as xr

    if reason := _incomparable(kind, members, "loo", "leave-one-out estimate"):
        return {"loo_note": reason}
    one, other = (
        xr.load_dataset(folders[n] / "posterior.nc", group="loo")["elpd"] for n in members
    )
    if "group" in (*one.dims, *other.dims) and not one.coords.equals(other.coords):
        return {"loo_note": "None: they do not leave out the same groups."}
    if not one.coords.equals(other.coords):
        return {"loo_note": "None: they mask different rows."}
    found = loo.total((one - other).values)
    doubts = [
        f"It is unreliable for {own['loo']['unreliable']:,} {own['loo']['unit']}(s) of {name}."
        for name, own in members.items()
        if own["loo"]["unreliable"]
    ]
    return {
        "elpd_difference": found["elpd"],
        "elpd_error": found["error"],
        "loo_note": " ".join(doubts),
    }


def _incomparable(kind: type[Model], members: dict[str, Json], key: str, what: str) -> str:
    if reason := kind.other_data(*(one["data_identity"] for one in members.values())):
        return f"None: {reason}."
    lacking = (name for name, one in members.items() if not one["trusted"] or one.get(key) is None)
    return next((f"None: {name} has no {what} that can be trusted." for name in lacking), "")


def _titled(table: Table) -> Table:
    return [[name.replace("_", " ") for name in table[0]], *table[1:]]


def _parameters(members: dict[str, Json]) -> Table:
    found = [one.get("parameters", {}) for one in members.values()]
    form = "{median:.3g} ({q05:.3g} to {q95:.3g})"
    rows = [
        [name, *(form.format(**own[name]) if name in own else None for own in found)]
        for name in dict.fromkeys(name for own in found for name in own)
    ]
    return [["parameter", *members], *rows[:_MOST_PARAMETERS]]
