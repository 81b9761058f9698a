"""Deal the data into shard files. No later job reads the input."""

from pathlib import Path

from shardwise import storage
from shardwise.errors import ShardwiseError
from shardwise.models import problem_of
from shardwise.plan import Plan


def run(plan: Plan) -> None:
    problem_of(plan).split()
    try:
        require_unchanged(plan, plan.survey["depends"]["shards"]["files"])
    except ShardwiseError:
        for shard in range(plan.shards):
            plan.shard_file(shard).unlink()
        raise


def require_unchanged(plan: Plan, files: list[str]) -> None:
    """Keep work on an edited file from being stored under the key of the file that was checked."""
    for name in files:
        if (
            not Path(name).exists()
            or storage.file_hash(Path(name)) != plan.provenance["files"][name]
        ):
            raise ShardwiseError(f"{name} changed during the run. Run the same command again.")


def require_same_model(plan: Plan) -> None:
    for stage in ("fits", "samples"):
        require_unchanged(plan, plan.survey["depends"].get(stage, {}).get("files", []))
