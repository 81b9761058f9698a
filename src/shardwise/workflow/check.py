"""Check all input and make the plan, before any job starts."""

import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from importlib.metadata import version
from pathlib import Path

from shardwise import limits, runtime
from shardwise.errors import EXIT_BAD_INPUT, InputError, ShardwiseError, exit_refused, explain
from shardwise.io import storage
from shardwise.io.config import Config, unused
from shardwise.models import loading, storable
from shardwise.models.analysis import Functions, work_folder
from shardwise.models.description import Dependence, Description
from shardwise.models.kinds import kind_of, model_class
from shardwise.types import Json
from shardwise.workflow.batch import Batch
from shardwise.workflow.plan import Plan, store_folder
from shardwise.workflow.stages import earlier

_PACKAGES = ("shardwise", "jax", "jaxlib", "numpyro", "flowjax", "numpy", "scipy", "snakemake")
_READ_ONLY = "{} is read-only. Name another folder as `output`, or change its permissions."


def make_plan(
    config: Config, functions: Functions | None = None, stores: Sequence[Path] = ()
) -> Plan:
    """`stores` are the folders of converted input. By default the output folder has one."""
    kind = kind_of(config)
    loading.forget()
    runtime.make_room_to_compile()
    with runtime.double_precision(), exit_refused():
        stores = stores or [store_folder(Path(config.output))]
        found = model_class(kind).describe(config, functions or {}, stores)
    storable.require_storable(config, found)
    _require_size(config, found)
    idle = unused.by_analysis(config, found.space.is_large, found.refiner, found.sampler)
    found = replace(found, notes=[*found.notes, *idle])
    if config.start_from:
        source = str(earlier.check(config, found.space))
        of_rounds = replace(found.depends.get("rounds", Dependence()), files=[source])
        depends = found.depends | {"rounds": of_rounds}
        found = replace(found, files=found.files | {source: None}, depends=depends)
    if found.cost.bytes > limits.MAX_SHARD_BYTES:
        raise InputError(
            f"The largest shard would hold {found.cost.bytes / 2**30:.0f} GiB, and the limit "
            f"is {limits.MAX_SHARD_BYTES // 2**30} GiB. Raise `shards`, or use smaller groups."
        )
    hashes = {name: known or storage.file_hash(Path(name)) for name, known in found.files.items()}
    provenance: Json = {
        "files": hashes,
        "versions": _versions(),
        "check": runtime.lap() | {"devices": []},
    }
    plan = Plan(config, kind, found, _keys(config, found, hashes), provenance)
    # Through JSON, so that a plan is the same whether or not it has been stored.
    return replace(Plan.from_json(plan.to_json()), config=config, functions=functions or {})


def make_plans(config: Config, functions: Functions, *, keep: bool = True) -> list[Plan]:
    """The plan of each analysis of a batch, or of the only one. `keep=False` writes nothing."""
    plans, output = list[Plan](), Path(config.output)
    read_only = [one for one in (output, work_folder(output), output / "logs") if _is_shut(one)]
    if keep and read_only:
        raise InputError(f"`output`: {_READ_ONLY.format(read_only[0])}")
    with tempfile.TemporaryDirectory() as scratch:
        stores = [store_folder(output)] if keep else [Path(scratch), store_folder(output)]
        for name, member in (config.members() or {"": config}).items():
            try:
                own = {"model": functions[f"{name}/model"]} if f"{name}/model" in functions else {}
                plans.append(earlier.linked(make_plan(member, functions | own, stores), plans))
            except InputError as error:
                if not name:
                    raise
                raise InputError(f"In the analysis '{name}': {error}") from None
    Batch(output, plans).require_room()
    plans[0].description.notes.extend(
        f"A run will stop: {_READ_ONLY.format(p)}" for p in read_only[:1]
    )
    return plans


@cache
def _versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


def _require_size(config: Config, found: Description) -> None:
    needing_few = {
        "`mode: each`": found.fits,
        f"`refinement.method: {config.refinement.method}`": (
            config.refinement.method in ("importance", "flow")
        ),
        f"`sampler: {config.sampler}`": config.sampler == "flow"
        or (config.sampler == "nuts" and bool(found.sampled_effects)),
        "`cluster.rounds: queued`": config.cluster.rounds == "queued",
    }
    space = max(
        [found.space, found.fits.space if found.fits else found.space],
        key=lambda one: one.dimension,
    )
    for setting in (
        name for name, is_set in needing_few.items() if is_set and found.sampled_effects
    ):
        raise InputError(
            f"Chains sample the effects in '{found.sampled_effects[0]}' on their shards, which "
            f"{setting} does not allow. Remove that setting."
        )
    for setting in (name for name, is_set in needing_few.items() if is_set and space.is_large):
        raise InputError(
            f"The model has {space.dimension:,} parameters, and {setting} takes at most "
            f"{limits.MAX_DENSE_PARAMETERS}. Remove that setting, or use fewer parameters."
        )


def _is_shut(folder: Path) -> bool:
    return not folder.is_file() and not storage.is_writable(folder)


def make_plans_privately(config: Config, *, keep: bool = True) -> list[Plan]:
    """For a process of our own, in which every failure has to become one message."""
    try:
        with runtime.private_files(Path(config.output)):
            return make_plans(config, {}, keep=keep)
    except (ShardwiseError, OSError, MemoryError):
        raise
    except Exception as error:
        place = traceback.extract_tb(error.__traceback__)[-1]
        raise ShardwiseError(
            f"Checking the input failed at {place.filename}, line {place.lineno}: "
            f"{explain(error)[1]}"
        ) from None


def make_plans_apart(config: Config, *, keep: bool) -> list[Plan]:
    """In a fresh process, which keeps JAX and the user's code out of this one."""
    with tempfile.TemporaryDirectory() as scratch:
        answer = Path(scratch, "plans.json")
        command = [sys.executable, "-m", __name__, str(answer), *(["keep"] if keep else [])]
        content = config.model_dump_json(exclude_none=True, exclude_unset=True)
        environment = os.environ | runtime.lead() | runtime.SAME_HASHES
        result = subprocess.run(
            command, input=content.encode(), capture_output=True, env=environment
        )
        if not answer.exists():
            raise crash(config, result.returncode, result.stderr)
        found = storage.read_json(answer)
    if "plans" not in found:
        raise (InputError if found["status"] == EXIT_BAD_INPUT else ShardwiseError)(found["cause"])
    return [Plan.from_json(plan) for plan in found["plans"]]


def crash(config: Config, status: int, printed: bytes) -> ShardwiseError:
    """Of a process that ended during the check."""
    last = printed.decode(errors="replace").strip().rpartition("\n")[2][:300]
    said = f" Its last words were: {last}" if last else ""
    if status < 0:
        return ShardwiseError(
            f"The check of the input was ended by a signal ({signal.strsignal(-status)}). "
            f"It may have run out of memory, or the model's code may have crashed.{said}"
        )
    code = " or ".join(filter(None, [config.model, config.population])) or "the model"
    return InputError(
        f"The check of the input exited early, with status {status}. Remove any exit "
        f"from {code}.{said}"
    )


def _keys(config: Config, found: Description, hashes: dict[str, str]) -> dict[str, str]:
    """Each stage's key covers its own settings and the key of the stage before."""
    sampling = [config.sampler, config.sampling.model_dump()]
    each = config.mode == "each"
    settings = {
        "shards": [_versions()["shardwise"], config.seed, found.shards],
        "fits": sampling if each else [],
        "samples": [config.shard_prior, config.subsample] + ([] if each else sampling),
        "rounds": [config.combiner, config.draws_per_round, config.refinement.model_dump()],
        "results": [config.target_ess, config.max_rounds],
    }
    keys, key = {}, ""
    for stage, own in settings.items():
        depends = found.depends.get(stage, Dependence())
        files = [hashes[name] for name in depends.files]
        keys[stage] = key = storage.digest(key, own, files, depends.values)
    return keys


def _main(answer: Path, keep: bool) -> None:
    config = Config.model_validate(json.load(sys.stdin.buffer))
    runtime.follow()
    runtime.collect_rarely()
    runtime.claim(cores=1, gpus=0)
    runtime.cache_compilation()
    try:
        plans = make_plans_privately(config, keep=keep)
        storage.write_json(answer, {"plans": [plan.to_json() for plan in plans]})
    except Exception as error:
        status, cause = explain(error)
        storage.write_json(answer, {"status": status, "cause": cause})


if __name__ == "__main__":
    _main(Path(sys.argv[1]), "keep" in sys.argv[2:])
    os._exit(0)  # tearing down JAX is slow
