"""The stages, in order. Each module's `run(plan, *indices)` is one job.

prepare → shard → [fit] → sample → combine → (propose → evaluate → reduce)… or mcmc
        → [inspect] → results, and for a batch → compare
"""

from importlib import import_module

from shardwise import runtime
from shardwise.plan import Plan

_DOUBLE_PRECISION = ("fit", "sample", "evaluate", "mcmc", "inspect", "results")
STAGES = ("shard", "combine", "propose", "reduce", *_DOUBLE_PRECISION)


def run_stage(plan: Plan, stage: str, *indices: int) -> None:
    run = import_module(f"shardwise.stages.{stage}").run
    if stage in _DOUBLE_PRECISION:
        with runtime.double_precision():
            run(plan, *indices)
    else:
        run(plan, *indices)
