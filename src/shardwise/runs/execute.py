"""Carry out one job of the graph in this process."""

from importlib import import_module

from shardwise import runtime
from shardwise.errors import exit_refused
from shardwise.model.plan import Plan
from shardwise.runs import resources
from shardwise.runs.graph import Job
from shardwise.stages import receipts


def execute(plan: Plan, job: Job) -> None:
    if job.stage == "results":
        receipts.publish(plan)
        return
    with exit_refused():
        if job.stage == "shard":
            import_module("shardwise.stages.shard").run(plan)
            return
        with runtime.double_precision():
            _compute(plan, job)


def _compute(plan: Plan, job: Job) -> None:
    left = [k for k, path in zip(job.shards, job.outputs(plan), strict=False) if not path.exists()]
    if job.stage in ("fit", "sample"):
        for shard in left:
            import_module(f"shardwise.stages.{job.stage}").run(plan, shard)
        return
    from shardwise.stages import refine

    if job.stage == "refine":
        refine.run(plan, resources.shards_kept(plan))
    elif job.stage == "propose":
        refine.propose(plan, job.wave, resources.shards_kept(plan))
    for shard in left:
        refine.evaluate(plan, job.wave, shard, resources.shards_kept(plan))
