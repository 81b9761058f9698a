"""Deal the data into shard files. No later job reads the input, except to audit."""

from shardwise.errors import ShardwiseError
from shardwise.models.kinds import model_of
from shardwise.workflow.plan import Plan


def run(plan: Plan) -> None:
    model_of(plan).split()
    try:
        plan.require_unchanged("shards")
    except ShardwiseError:
        for shard in range(plan.shards):
            plan.shard_file(shard).unlink()
        raise
