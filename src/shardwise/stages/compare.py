"""Compare the finished analyses of a batch."""

from itertools import combinations
from pathlib import Path

from shardwise import storage
from shardwise.kinds import model_class
from shardwise.model.outcome import Section, Table, write_table
from shardwise.model.plan import Plan
from shardwise.report import report
from shardwise.storage import Json

_COLUMNS = [
    "analysis",
    "against",
    "log_bayes_factor",
    "error",
    "sampling_error",
    "monte_carlo_error",
    "note",
]
_OWN = ("trusted", "data", "ess", "rounds", "log_evidence", "log_evidence_error")


def run(plans: list[Plan], files: list[Path]) -> None:
    members = {p.output.name: storage.read_json(p.output / "summary.json") for p in plans}
    pairs = [
        dict.fromkeys(_COLUMNS)
        | {"analysis": name, "against": against}
        | model_class(plans[0].kind).bayes_factor({one: members[one] for one in (name, against)})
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
        "analyses": {name: {key: one[key] for key in _OWN} for name, one in members.items()},
        "bayes_factors": pairs,
    }
    factors: Table = [_COLUMNS, *([pair[key] for key in _COLUMNS] for pair in pairs)]
    text = (
        "A positive value favours the first analysis. The error joins that of the sampling with "
        "the likelihood's own Monte Carlo error, judged roughly from halves of its samples. "
        "Bayes factors depend on the priors."
    )
    overview = [
        [name, *(str(o[key]) if key == "trusted" else o[key] for key in _OWN)]
        for name, o in members.items()
    ]
    sections = [
        Section("Analyses", [], table=[["analysis", *_OWN], *overview]),
        Section("Log Bayes factors", [text], table=factors),
        Section("Parameters", ["Medians and 90% intervals."], table=_parameters(members)),
    ]
    table_file, summary_file, report_file = files
    with storage.atomic(table_file) as scratch:
        write_table(scratch, factors)
    storage.write_text(
        report_file, report.fill("comparison.html.j2", summary=summary, sections=sections)
    )
    storage.write_json(summary_file, summary)


def _parameters(members: dict[str, Json]) -> Table:
    found = [one.get("parameters", {}) for one in members.values()]
    form = "{median:.3g} ({q05:.3g} to {q95:.3g})"
    rows = [
        [name, *(form.format(**own[name]) if name in own else None for own in found)]
        for name in dict.fromkeys(name for own in found for name in own)
    ]
    return [["parameter", *members], *rows]
