"""Check all input and make the plan, before any job starts."""

import json
import platform
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

from shardwise import limits, runtime, storage
from shardwise.errors import EXIT_BAD_INPUT, InputError, ShardwiseError
from shardwise.models import kind_of, problem_class
from shardwise.plan import Functions, Plan, work_folder
from shardwise.settings import Config
from shardwise.storage import Json

_PACKAGES = ("shardwise", "jax", "jaxlib", "numpyro", "flowjax", "numpy", "scipy", "snakemake")


def make_plan(config: Config, functions: Functions | None = None) -> Plan:
    kind = kind_of(config)
    with runtime.double_precision():
        survey = problem_class(kind).survey(config, functions or {})
    if survey["shard_bytes"] > limits.MAX_SHARD_BYTES:
        raise InputError(
            f"The largest shard would hold {survey['shard_bytes'] / 2**30:.0f} GiB, and the limit "
            f"is {limits.MAX_SHARD_BYTES // 2**30} GiB. Raise `shards`, or use smaller groups."
        )
    hashes = {name: storage.file_hash(Path(name)) for name in survey["files"]}
    provenance = {
        "files": hashes,
        "versions": {"python": platform.python_version()} | {p: version(p) for p in _PACKAGES},
        "check_cpu_seconds": runtime.usage()["cpu_seconds"],
    }
    keys = _keys(config, survey, hashes)
    # Through JSON, so that a plan is the same whether or not it has been stored.
    return Plan(config, kind, storage.plain(survey), keys, provenance, functions or {})


def make_plan_apart(config: Config, *, cache: bool) -> Plan:
    """In a fresh process, which keeps JAX and the user's code out of this one."""
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "plan.json")
        command = [sys.executable, "-m", __name__, str(answer), *(["cache"] if cache else [])]
        content = config.model_dump_json(exclude_none=True)
        result = subprocess.run(command, input=content, text=True, capture_output=True)
        if result.returncode == EXIT_BAD_INPUT and answer.exists():
            raise InputError(answer.read_text("utf-8"))
        if result.returncode != 0 or not answer.exists():
            raise ShardwiseError(
                f"Checking the input failed (status {result.returncode}):\n{result.stderr[-3000:]}"
            )
        return Plan.from_json(storage.read_json(answer))


def _keys(config: Config, survey: Json, hashes: dict[str, str]) -> dict[str, str]:
    """Each stage's key covers its own settings and the key of the stage before."""
    sampling = [config.sampler, config.sampling.model_dump()]
    each = config.mode == "each"
    settings = {
        "shards": [version("shardwise"), config.seed, survey["shards"]],
        "fits": sampling if each else [],
        "samples": [config.shard_prior] + ([] if each else sampling),
        "rounds": [config.combiner, config.draws_per_round],
        "results": [config.target_ess, config.max_rounds, survey.get("datasets")],
    }
    keys, key = {}, ""
    for stage, own in settings.items():
        depends = dict(survey["depends"].get(stage, {}))
        depends["files"] = [hashes[name] for name in depends.get("files", [])]
        keys[stage] = key = storage.digest(key, own, depends)
    return keys


def _main(answer: Path, cache: bool) -> int:
    config = Config.model_validate(json.load(sys.stdin))
    runtime.claim(cores=1, gpus=0)
    if cache:
        runtime.cache_compilation(work_folder(Path(config.output)))
    try:
        storage.write_json(answer, make_plan(config).to_json())
    except InputError as error:
        storage.write_text(answer, str(error))
        return EXIT_BAD_INPUT
    return 0


if __name__ == "__main__":
    sys.exit(_main(Path(sys.argv[1]), "cache" in sys.argv[2:]))
