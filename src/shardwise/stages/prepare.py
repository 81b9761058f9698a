"""Check all input and make the plan, before any job starts."""

import json
import platform
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path

from shardwise import limits, runtime, storage
from shardwise.errors import EXIT_BAD_INPUT, InputError, ShardwiseError
from shardwise.models import kind_of, problem_class
from shardwise.plan import Functions, Plan, store_folder, work_folder
from shardwise.settings import Config
from shardwise.stages import earlier
from shardwise.storage import Json

_PACKAGES = ("shardwise", "jax", "jaxlib", "numpyro", "flowjax", "numpy", "scipy", "snakemake")


def make_plan(
    config: Config, functions: Functions | None = None, stores: Sequence[Path] = ()
) -> Plan:
    """`stores` are the folders of converted input. By default the output folder has one."""
    kind = kind_of(config)
    with runtime.double_precision():
        stores = stores or [store_folder(Path(config.output))]
        survey = problem_class(kind).survey(config, functions or {}, stores)
    if config.start_from:
        source = str(earlier.check(config, survey))
        survey["files"].append(source)
        survey["depends"]["rounds"] = survey["depends"].get("rounds", {}) | {"files": [source]}
    if survey["shard_bytes"] > limits.MAX_SHARD_BYTES:
        raise InputError(
            f"The largest shard would hold {survey['shard_bytes'] / 2**30:.0f} GiB, and the limit "
            f"is {limits.MAX_SHARD_BYTES // 2**30} GiB. Raise `shards`, or use smaller groups."
        )
    known = survey.pop("hashes", {})
    hashes = {name: known.get(name) or storage.file_hash(Path(name)) for name in survey["files"]}
    provenance: Json = {
        "files": hashes,
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        "check": runtime.usage() | {"devices": []},
    }
    runtime.restart_clock()
    keys = _keys(config, survey, hashes)
    # Through JSON, so that a plan is the same whether or not it has been stored.
    return Plan(config, kind, storage.plain(survey), keys, provenance, functions or {})


def make_plans(config: Config, functions: Functions, *, keep: bool = True) -> list[Plan]:
    """The plan of each analysis of a batch, or of the only one. `keep=False` writes nothing."""
    plans = []
    with tempfile.TemporaryDirectory() as scratch:
        stores = [Path(scratch)] * (not keep) + [store_folder(Path(config.output))]
        for name, member in (config.members() or {"": config}).items():
            try:
                plans.append(make_plan(member, functions, stores))
            except InputError as error:
                if not name:
                    raise
                raise InputError(f"In the analysis '{name}': {error}") from None
    return plans


def make_plans_apart(config: Config, *, keep: bool) -> list[Plan]:
    """In a fresh process, which keeps JAX and the user's code out of this one."""
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "plans.json")
        command = [sys.executable, "-m", __name__, str(answer), *(["keep"] if keep else [])]
        content = config.model_dump_json(exclude_none=True, exclude_unset=True)
        result = subprocess.run(command, input=content, text=True, capture_output=True)
        if result.returncode == EXIT_BAD_INPUT and answer.exists():
            raise InputError(answer.read_text("utf-8"))
        if result.returncode != 0 or not answer.exists():
            raise ShardwiseError(
                f"Checking the input failed (status {result.returncode}):\n{result.stderr[-3000:]}"
            )
        return [Plan.from_json(plan) for plan in storage.read_json(answer)["plans"]]


def _keys(config: Config, survey: Json, hashes: dict[str, str]) -> dict[str, str]:
    """Each stage's key covers its own settings and the key of the stage before."""
    sampling = [config.sampler, config.sampling.model_dump()]
    each = config.mode == "each"
    settings = {
        "shards": [version("shardwise"), config.seed, survey["shards"]],
        "fits": sampling if each else [],
        "samples": [config.shard_prior] + ([] if each else sampling),
        "rounds": [config.combiner, config.draws_per_round, config.refinement.model_dump()],
        "results": [config.target_ess, config.max_rounds, survey.get("datasets")],
    }
    keys, key = {}, ""
    for stage, own in settings.items():
        depends = dict(survey["depends"].get(stage, {}))
        depends["files"] = [hashes[name] for name in depends.get("files", [])]
        keys[stage] = key = storage.digest(key, own, depends)
    return keys


def _main(answer: Path, keep: bool) -> int:
    config = Config.model_validate(json.load(sys.stdin))
    runtime.collect_rarely()
    runtime.claim(cores=1, gpus=0)
    # Bad input must leave nothing behind, so no folder is made for this.
    if keep and (work := work_folder(Path(config.output))).is_dir():
        runtime.cache_compilation(work)
    try:
        plans = make_plans(config, {}, keep=keep)
        storage.write_json(answer, {"plans": [plan.to_json() for plan in plans]})
    except InputError as error:
        storage.write_text(answer, str(error))
        return EXIT_BAD_INPUT
    return 0


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[1]), "keep" in sys.argv[2:]))
