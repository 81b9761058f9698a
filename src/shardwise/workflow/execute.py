"""Carry out one job of the graph in this process."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from shardwise import runtime
from shardwise.errors import ShardwiseError, exit_refused
from shardwise.models.base import Model
from shardwise.models.kinds import model_of
from shardwise.workflow import resources
from shardwise.workflow.batch import Batch
from shardwise.workflow.graph import Job
from shardwise.workflow.plan import Plan
from shardwise.workflow.stages import manifests, products, shard
from shardwise.workflow.stages.reuse import reused

OF_BATCH: dict[str, Callable[[Batch], None]] = {
    "compare": Batch.compare,
    "products": lambda batch: products.write(batch.missing_products),
}
"""The jobs that follow those of all the analyses."""


def execute(plan: Plan, job: Job) -> None:
    if job.stage == "results":
        manifests.publish(plan)
        return
    with exit_refused():
        if job.stage == "shard":
            shard.run(plan)
            return
        with runtime.double_precision(), model_unchanged(plan, job):
            _compute(plan, job)


@contextmanager
def model_unchanged(plan: Plan, job: Job) -> Iterator[Model]:
    """Keep work on an edited side file from being stored under the key of the checked one."""
    plan.require_unchanged("fits", "samples")
    model = reused(plan, "model", lambda: _as_checked(plan))
    try:
        yield model
    finally:  # a function may read its file anew whenever it is called
        if not model.is_as_checked(thoroughly=plan.staged(plan.manifest_file).exists()):
            own = {"fit": "fits", "sample": "samples"}.get(job.stage, "rounds")
            for stage in (own, "results"):
                shutil.rmtree(plan.folder(stage), ignore_errors=True)
            raise ShardwiseError(model.changed)


def _as_checked(plan: Plan) -> Model:
    model = model_of(plan)
    if not model.is_as_checked():
        raise ShardwiseError(model.changed)
    return model


def _compute(plan: Plan, job: Job) -> None:
    left = [k for k, path in zip(job.shards, job.outputs(plan), strict=False) if not path.exists()]
    # Each is imported by the job that runs it, for they bring JAX and its samplers.
    if job.stage == "fit":
        from shardwise.workflow.stages import fit

        for index in left:
            fit.run(plan, index)
    elif job.stage == "sample":
        from shardwise.workflow.stages import sample

        for index in left:
            sample.run(plan, index)
    else:
        from shardwise.workflow.stages import refine

        room = resources.shards_kept(plan)
        if job.stage == "refine":
            refine.run(plan, room)
        elif job.stage == "propose":
            refine.propose(plan, job.wave, room)
        for index in left:
            refine.evaluate(plan, job.wave, index, room)
