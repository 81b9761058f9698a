"""Write the posterior, the summary and the report."""

import json

import xarray as xr

from shardwise import runtime, storage
from shardwise.plan import Plan
from shardwise.results import report
from shardwise.results.independent import independent_outcome, write_diagnostics
from shardwise.results.outcome import Outcome
from shardwise.results.refined import refined_outcome
from shardwise.stages import steps
from shardwise.stages.shard import require_same_model
from shardwise.storage import Json

_NO_ROUNDS = dict.fromkeys(["pareto_k", "log_evidence", "log_evidence_error"]) | {
    "rounds": 0,
    "likelihood_evaluations": 0,
}


def run(plan: Plan) -> None:
    require_same_model(plan)
    outcomes = [independent_outcome(plan)] if plan.has_fits else []
    outcomes += [refined_outcome(plan)] if plan.has_rounds else []
    groups = {name: group for one in outcomes for name, group in one.groups.items()}
    if not plan.has_rounds:
        groups = {"posterior": groups.pop("fits")} | groups
    summary = storage.plain(_summary(plan, outcomes))

    posterior, summary_file, report_file, *diagnostics = plan.result_files
    attributes = {
        "format_version": storage.FORMAT_VERSION,
        "inference_library": "shardwise",
        "trusted": int(summary["trusted"]),
        "summary": json.dumps(summary),
    }
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes), **groups})
    with storage.atomic(posterior) as scratch:
        tree.to_netcdf(scratch, engine="netcdf4")
    for path in diagnostics:
        write_diagnostics(path, groups["diagnostics"])
    storage.write_text(report_file, report.render(summary, groups))
    storage.write_json(summary_file, summary)
    hashes = {path.name: storage.file_hash(path) for path in plan.result_files}
    storage.write_json(plan.receipt_file, {"key": plan.keys["results"], "files": hashes})


def _summary(plan: Plan, outcomes: list[Outcome]) -> Json:
    reasons = [reason for one in outcomes for reason in one.reasons]
    summary: Json = {
        "format_version": storage.FORMAT_VERSION,
        "trusted": not reasons,
        "reasons": reasons,
        "warnings": [warning for one in outcomes for warning in one.warnings],
        "notes": list(plan.survey["notes"]),
    } | _NO_ROUNDS
    for one in outcomes:
        summary |= one.figures
    if plan.survey["improper"] and plan.has_rounds:
        names = ", ".join(plan.survey["improper"])
        summary["notes"].append(f"There is no evidence, because the prior of {names} is improper.")
    extras = {
        key: plan.survey[key] for key in ("truth", "levels", "priors") if plan.survey.get(key)
    }
    return (
        summary
        | _cost(plan)
        | extras
        | {
            "data": plan.survey["description"],
            "shards": plan.shards,
            "seed": plan.config.seed,
            "config": plan.to_json()["config"],
            "input_hashes": plan.provenance["files"],
            "versions": plan.provenance["versions"],
        }
    )


def _cost(plan: Plan) -> Json:
    jobs = [("results", runtime.usage())] + [
        (job.stage, storage.load_meta(job.outputs[-1]))
        for step in steps.before_results(plan)
        for job in step
    ]
    by_stage = {"check": plan.provenance["check_cpu_seconds"]}
    for stage, used in jobs:
        by_stage[stage] = by_stage.get(stage, 0.0) + used["cpu_seconds"]
    return {
        "cpu_seconds": sum(by_stage.values()),
        "cpu_seconds_by_stage": by_stage,
        "peak_memory_mb": max(used["peak_memory_mb"] for _, used in jobs),
        "devices": sorted({device for _, used in jobs for device in used["devices"]}),
    }
