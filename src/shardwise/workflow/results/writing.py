"""Write posterior.nc and summary.json into the work folder."""

import json

from shardwise import runtime
from shardwise.io import storage
from shardwise.models import loo
from shardwise.models.dimensions import element_labels
from shardwise.models.outcome import Outcome
from shardwise.types import Json
from shardwise.workflow.plan import Plan
from shardwise.workflow.results.independent import independent_outcome
from shardwise.workflow.stages import manifests
from shardwise.workflow.transfer.names import as_submitted

_NO_ROUNDS = dict.fromkeys(["pareto_k", "log_evidence", "log_evidence_error"]) | {
    "rounds": 0,
    "likelihood_evaluations": 0,
}


def write(plan: Plan, refined: Outcome, used: list[tuple[str, Json]]) -> None:
    """`used` is what each step of refinement took."""
    import xarray as xr  # slow to import, for the jobs that end before the results

    outcome = independent_outcome(plan) if plan.has_fits else Outcome()
    outcome.warnings += plan.description.warnings
    outcome.extend(refined)
    if not plan.has_rounds:
        outcome.groups = {"posterior": outcome.groups.pop("fits")} | outcome.groups
    else:
        outcome.groups.setdefault("log_likelihood", loo.not_stored())
    outcome.groups = {n: plan.description.dimensions.applied(g) for n, g in outcome.groups.items()}
    if "parameters" in outcome.summary:
        labels, figures = element_labels(outcome.groups["posterior"]), outcome.summary["parameters"]
        outcome.summary["parameters"] = dict(zip(labels, figures.values(), strict=True))

    summary = storage.plain(_summary(plan, outcome) | _cost(plan, used) | _provenance(plan))
    summary, described = as_submitted(summary), plan.description
    details = {"groups": described.groups, "symbols": described.symbols} | outcome.details
    report = {"sections": [vars(one) for one in outcome.sections], "details": details}
    attributes = {
        "format_version": storage.FORMAT_VERSION,
        "inference_library": "shardwise",
        "trusted": int(summary["trusted"]),
        "summary": json.dumps(summary),
        "report": json.dumps(report, default=lambda array: array.tolist()),
    }
    files = [plan.staged(path) for path in plan.result_files]
    posterior, summary_file = files
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs=attributes), **outcome.groups})
    with storage.atomic(posterior) as scratch:
        tree.to_netcdf(scratch, engine="netcdf4")
    storage.write_json(summary_file, summary)
    manifests.write(plan.staged(plan.manifest_file), plan.keys["results"], files)


def _summary(plan: Plan, outcome: Outcome) -> Json:
    described = plan.description
    # The check announces the reasons that it can foresee.
    notes = [note for note in described.notes if not note.endswith(tuple(outcome.reasons))]
    summary: Json = {
        "format_version": storage.FORMAT_VERSION,
        "trusted": not outcome.reasons,
        "reasons": outcome.reasons,
        "warnings": outcome.warnings,
        "notes": notes + outcome.notes,
    }
    summary |= _NO_ROUNDS | outcome.summary
    if described.improper and plan.has_rounds:
        summary |= dict.fromkeys(["log_evidence", "log_evidence_error"])
        names = ", ".join(described.improper)
        summary["notes"].append(f"There is no evidence, because the prior of {names} is improper.")
    return summary | {key: value for key, value in described.summary.items() if value}


def _provenance(plan: Plan) -> Json:
    return {
        "data": plan.description.headline,
        "shards": plan.shards,
        "seed": plan.config.seed,
        "config": plan.config.model_dump(mode="json", exclude_none=True),
        "input_hashes": plan.provenance["files"],
        "versions": plan.provenance["versions"],
    }


def _cost(plan: Plan, refining: list[tuple[str, Json]]) -> Json:
    files = [("shard", plan.shard_file(plan.shards - 1))]
    for shard in range(plan.shards):
        if plan.has_fits:
            files.append(("fit", plan.fits_file(shard)))
        if plan.has_samples:
            files.append(("sample", plan.samples_file(shard)))
    steps = [
        ("check", plan.provenance["check"]),
        *((stage, storage.load_meta(path)) for stage, path in files),
        *refining,
        ("results", runtime.usage()),
    ]
    by_stage: Json = {}
    for stage, used in steps:
        by_stage[stage] = by_stage.get(stage, 0.0) + used["cpu_seconds"]
    return runtime.added([used for _, used in steps]) | {"cpu_seconds_by_stage": by_stage}
