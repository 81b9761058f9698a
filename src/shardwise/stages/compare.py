"""Compare the finished analyses of a batch."""

from itertools import combinations

import numpy as np

from shardwise import folder, storage
from shardwise.batch import Batch
from shardwise.results import report
from shardwise.results.outcome import Section, Table, write_table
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
_CUTS = ("max_variance", "min_event_ess", "min_injection_ess")


def run(batch: Batch) -> None:
    members = {p.output.name: storage.read_json(p.output / "summary.json") for p in batch.plans}
    pairs = [bayes_factor(name, against, members) for against, name in combinations(members, 2)]
    reasons = [f"{name}: {reason}" for name, one in members.items() for reason in one["reasons"]]
    summary = {
        "format_version": storage.FORMAT_VERSION,
        "trusted": not reasons,
        "reasons": reasons,
        "ess": min(one["ess"] for one in members.values()),
        **dict.fromkeys(["pareto_k", "log_evidence", "log_evidence_error"]),
        "rounds": max(one["rounds"] for one in members.values()),
        **{
            key: sum(one[key] for one in members.values())
            for key in ("likelihood_evaluations", "cpu_seconds")
        },
        "analyses": {name: {key: one[key] for key in _OWN} for name, one in members.items()},
        "bayes_factors": pairs,
    }
    factors = [_COLUMNS, *([pair[key] for key in _COLUMNS] for pair in pairs)]
    text = (
        "A positive value favours the first analysis. The error joins that of the sampling with "
        "the likelihood's own Monte Carlo error, judged roughly from halves of the samples and "
        "injections. Bayes factors depend on the priors."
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
    table_file, summary_file, report_file = batch.result_files
    with storage.atomic(table_file) as scratch:
        write_table(scratch, factors)
    storage.write_text(
        report_file, report.fill("comparison.html.j2", summary=summary, sections=sections)
    )
    storage.write_json(summary_file, summary)
    folder.write_receipt(batch.output, batch.key, batch.result_files)


def bayes_factor(name: str, against: str, members: dict[str, Json]) -> Json:
    pair, both = dict.fromkeys(_COLUMNS) | {"analysis": name, "against": against}, (name, against)
    one, other = members[name], members[against]
    if differ := [k for k, v in one["data_identity"].items() if v != other["data_identity"][k]]:
        what = "events or their samples" if differ[0] != "injections" else "injections"
        return pair | {"note": f"None: their {what} differ, so the evidence is of other data."}
    for member in both:
        if not members[member]["trusted"] or members[member]["log_evidence"] is None:
            return pair | {"note": f"None: {member} has no evidence that can be trusted."}

    sampling = np.hypot(one["log_evidence_error"], other["log_evidence_error"])
    changes = [
        [half["log_evidence_changes"] for half in s["monte_carlo"]["halves"].values()]
        for s in (one, other)
    ]
    # Much of the error is common to two models, and cancels.
    monte_carlo = np.linalg.norm(np.diff(np.subtract(changes[0], changes[1]), axis=1) / 2)
    cuts = [key for key in _CUTS if one["config"]["gw"][key] != other["config"]["gw"][key]]
    bitten = [
        m
        for m in both
        if any(cut["near"] > 0.1 for cut in members[m]["monte_carlo"]["cuts"].values())
    ]
    notes = [f"Their `gw.{key}` differs." for key in cuts]
    notes += [f"A cut shapes {' and '.join(bitten)}, and counts as zero likelihood."] * bool(bitten)
    return pair | {
        "log_bayes_factor": one["log_evidence"] - other["log_evidence"],
        "error": float(np.hypot(sampling, monte_carlo)),
        "sampling_error": float(sampling),
        "monte_carlo_error": float(monte_carlo),
        "note": " ".join(notes),
    }


def _parameters(members: dict[str, Json]) -> Table:
    found = [one.get("parameters", {}) for one in members.values()]
    form = "{median:.3g} ({q05:.3g} to {q95:.3g})"
    rows = [
        [name, *(form.format(**own[name]) if name in own else None for own in found)]
        for name in dict.fromkeys(name for own in found for name in own)
    ]
    return [["parameter", *members], *rows]
