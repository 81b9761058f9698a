"""Write the posterior, the summary and the report."""

import json

import xarray as xr

from shardwise import folder, runtime, storage
from shardwise.models import problem_of
from shardwise.plan import Plan
from shardwise.results import report
from shardwise.results.independent import independent_outcome
from shardwise.results.outcome import Outcome, scalar_columns
from shardwise.results.posterior import posterior_outcome
from shardwise.results.refined import refined_outcome
from shardwise.stages import steps
from shardwise.stages.final import load_final
from shardwise.stages.shard import require_same_model
from shardwise.storage import Json

_FROM_SURVEY = ("truth", "levels", "priors", "constraints", "data_identity", "arguments")
_NO_ROUNDS = dict.fromkeys(["pareto_k", "log_evidence", "log_evidence_error"]) | {
    "rounds": 0,
    "likelihood_evaluations": 0,
}


def run(plan: Plan) -> None:
    require_same_model(plan)
    outcome = independent_outcome(plan) if plan.has_fits else Outcome()
    outcome.warnings += plan.survey.get("warnings", [])
    final = load_final(plan) if plan.has_rounds else None
    outcome.extend(problem_of(plan).audit(final))
    if final is not None:
        outcome.extend(refined_outcome(plan, final))
        outcome.extend(posterior_outcome(plan, final))
        draws = scalar_columns(outcome.groups["posterior"])
        outcome.extend(problem_of(plan).review(final, draws))
    else:
        outcome.groups = {"posterior": outcome.groups.pop("fits")} | outcome.groups
    posterior, summary_file, report_file, *others = plan.result_files
    for path in others:
        with storage.atomic(path) as scratch:
            outcome.files[path.name](scratch)

    summary = storage.plain(_summary(plan, outcome))
    attributes = {
        "format_version": storage.FORMAT_VERSION,
        "inference_library": "shardwise",
        "trusted": int(summary["trusted"]),
        "summary": json.dumps(summary),
    }
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes), **outcome.groups})
    with storage.atomic(posterior) as scratch:
        tree.to_netcdf(scratch, engine="netcdf4")
    storage.write_text(report_file, report.render(summary, outcome))
    storage.write_json(summary_file, summary)
    folder.write_receipt(plan.output, plan.keys["results"], plan.result_files)


def _summary(plan: Plan, outcome: Outcome) -> Json:
    summary: Json = {
        "format_version": storage.FORMAT_VERSION,
        "trusted": not outcome.reasons,
        "reasons": outcome.reasons,
        "warnings": outcome.warnings,
        "notes": list(plan.survey["notes"]),
    }
    summary |= _NO_ROUNDS | outcome.figures
    if plan.survey["improper"] and plan.has_rounds:
        names = ", ".join(plan.survey["improper"])
        summary["notes"].append(f"There is no evidence, because the prior of {names} is improper.")
    extras = {key: plan.survey[key] for key in _FROM_SURVEY if plan.survey.get(key)}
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
    jobs = [("check", plan.provenance["check"]), ("results", runtime.usage())] + [
        (job.stage, storage.load_meta(job.outputs[-1]))
        for step in steps.before_results(plan)
        for job in step
    ]
    by_stage: Json = {}
    for stage, used in jobs:
        by_stage[stage] = by_stage.get(stage, 0.0) + used["cpu_seconds"]
    return {
        "cpu_seconds": sum(by_stage.values()),
        "cpu_seconds_by_stage": by_stage,
        "peak_memory_mb": max(used["peak_memory_mb"] for _, used in jobs),
        "devices": sorted({device for _, used in jobs for device in used["devices"]}),
    }
