"""Compute on one shard whatever the model's own checks and products need of the posterior."""

from shardwise import runtime, storage
from shardwise.models import problem_of
from shardwise.plan import Plan
from shardwise.stages.final import load_final
from shardwise.stages.shard import require_same_model


def run(plan: Plan, shard: int) -> None:
    require_same_model(plan)
    final = load_final(plan)
    arrays, meta = problem_of(plan).inspect(shard, final) if len(final.chosen) else ({}, {})
    storage.save(plan.inspection_file(shard), arrays, meta | runtime.usage())
