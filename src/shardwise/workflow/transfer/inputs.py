"""What one job reads: the folders of some stages, without the files of other jobs' shards."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from shardwise.workflow import graph
from shardwise.workflow.plan import Plan, plan_file, store_folder

_FOLDERS = {
    "fit": ("shards", "fits"),
    "sample": ("shards", "fits", "samples"),
    "evaluate": ("shards", "fits"),
    "calibrate": (),
}
_EVERY_FOLDER = "shards", "fits", "samples", "rounds", "results"


def of_work(plan: Plan, job: graph.Job) -> list[Path]:
    """Including what an earlier attempt has saved."""
    folders = [plan.folder(name) for name in _FOLDERS.get(job.stage, _EVERY_FOLDER)]
    if job.stage == "evaluate":
        folders.append(plan.request_file(job.wave).parent)
    found = {path for folder in folders for path in stored(folder)}
    found |= {path for path in job.outputs(plan) if path.exists()}
    if job.stage in _FOLDERS:
        files = plan.shard_file, plan.fits_file, plan.samples_file
        others = [shard for shard in range(plan.shards) if shard not in job.shards]
        theirs = [file(shard) for shard in others for file in files]
        theirs += [plan.answer_file(job.wave, shard) for shard in others]
        stems = {path.stem for path in theirs}
        found = {path for path in found if path.name.partition(".")[0] not in stems}
    elif plan.base:  # a variant starts from the rounds of its base
        base = Plan.load(plan.base)
        found |= {plan_file(base.output), *base.result_files, *stored(base.folder("rounds"))}
    done = plan.done_file(job.name).parent
    return [plan_file(plan.output), *sorted(path for path in found if path.parent != done)]


def of_user(plan: Plan, job: graph.Job) -> list[Path]:
    """The model's code. The job that judges the results gets the table or converted input too."""
    described, stages = plan.description, ["fits", "samples"]
    if job.stage not in _FOLDERS:
        stages += ["shards", "rounds"]
    names = [name for stage in stages for name in described.files_of(stage)]
    if job.stage == "calibrate":  # which checks each of its fits as a run does
        names = list(described.files)
    found = list(map(Path, names))
    if job.stage not in _FOLDERS or job.stage == "calibrate":
        stores = [store_folder(output) for output in (plan.output, *plan.output.parents[:2])]
        found += [one for one in _paths(described.facts) if any(map(one.is_relative_to, stores))]
    for path in map(Path, plan.config.cluster.files or []):
        inside = stored(path) if path.is_dir() else [path]
        found += [one for one in inside if not one.is_relative_to(plan.output)]
    if plan.base and job.stage not in _FOLDERS:
        found += of_user(Plan.load(plan.base), job)
    return list(dict.fromkeys(found))


def stored(folder: Path) -> list[Path]:
    """Without hidden files, such as those that are half written."""
    found = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    return [folder / path for path in found if not any(p.startswith(".") for p in path.parts)]


def _paths(facts: Any) -> Iterator[Path]:
    if isinstance(facts, dict | list):
        for one in facts.values() if isinstance(facts, dict) else facts:
            yield from _paths(one)
    elif isinstance(facts, str) and facts.startswith("/"):
        yield Path(facts)
