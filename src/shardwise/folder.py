"""Take charge of an output folder: lock it, and clear whatever must not be reused."""

import shutil
from collections.abc import Iterable
from pathlib import Path

import filelock

from shardwise import ownership, storage
from shardwise.errors import DamagedFileError, InputError
from shardwise.plan import Plan, receipt_file, work_folder
from shardwise.stages import steps


def lock(output: Path) -> filelock.BaseFileLock:
    """An operating-system lock, which ends with its process however that ends."""
    ownership.require_own_work(output)
    held = _lock_of(output)
    try:
        work_folder(output).mkdir(parents=True, exist_ok=True)
        held.acquire(timeout=1)
    except filelock.Timeout:
        raise InputError(
            f"{output}: another run is using this folder. Wait for it, or change `output`."
        ) from None
    except OSError as error:
        raise InputError(f"`output`: cannot write to {output} ({error.strerror}).") from None
    return held


def is_locked(output: Path) -> bool:
    try:
        with _lock_of(output).acquire(timeout=0):
            return False
    except filelock.Timeout:
        return True
    except OSError:  # someone else's folder
        return False


def adopt(plan: Plan) -> None:
    """Make `plan` the folder's own. The caller holds the lock."""
    tidy(plan.output)
    if not (
        _repair(plan) and results_are_current(plan.output, plan.keys["results"], plan.result_files)
    ):
        set_results_aside(plan.output, plan.survey["files"])
    plan.save()


def tidy(output: Path) -> None:
    """Clear away what the jobs of an earlier run left unfinished."""
    for path in [*ownership.scratch_files(output), *ownership.job_files(output, ".progress")]:
        _remove(path)
    for log, _ in unfinished_logs(output):
        log.replace(log.with_suffix(".earlier"))


def unfinished_logs(output: Path) -> list[tuple[Path, str]]:
    """Each log of a job that is running, failed or was killed, with its last line."""
    last_lines = {
        log: (log.read_text("utf-8", "replace").strip().splitlines() or [""])[-1]
        for log in ownership.job_files(output, ".log")
    }
    return [(log, line) for log, line in last_lines.items() if line != "done"]


def _lock_of(output: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(work_folder(output) / "lock", thread_local=False)


def _repair(plan: Plan) -> bool:
    """Remove damaged files and all that came after a missing one. True if nothing is left to do."""
    for step in steps.before_results(plan):
        sound = [_keep_if_sound(plan, job, path) for job in step for path in job.outputs]
        if all(sound):
            continue
        stage, indices = step[0].stage, step[0].indices
        if stage != "inspect":
            _remove(plan.folder("results"))
        if stage in ("mcmc", "inspect"):
            return False
        if stage in ("shard", "fit", "sample", "combine"):
            later = {"shard": ["fits", "samples"], "fit": ["samples"]}.get(stage, [])
            for name in [*later, "rounds"]:
                _remove(plan.folder(name))
            return False
        round_ = indices[0]
        _remove(plan.batch_file(round_).parent if stage == "propose" else plan.weights_file(round_))
        for folder in plan.folder("rounds").glob("round-*"):
            if int(folder.name.removeprefix("round-")) > round_:
                _remove(folder)
        return False
    return True


def _keep_if_sound(plan: Plan, job: steps.Job, path: Path) -> bool:
    try:
        meta = storage.verify(path)
        # A job of a killed run can finish late, with statistics of a batch since replaced.
        if job.stage != "evaluate" or meta["batch"] == _batch_id(plan, job.indices[0]):
            return True
    except (FileNotFoundError, DamagedFileError):
        pass
    path.unlink(missing_ok=True)
    return False


def _batch_id(plan: Plan, round_: int) -> str:
    return str(storage.load_meta(plan.batch_file(round_))["id"])


def results_are_current(output: Path, key: str, files: list[Path]) -> bool:
    try:
        receipt = storage.read_json(receipt_file(output))
        found = {path.name: storage.file_hash(path) for path in files}
    except (FileNotFoundError, DamagedFileError):
        return False
    return bool(receipt["key"] == key and receipt["files"] == found)


def write_receipt(output: Path, key: str, files: list[Path]) -> None:
    hashes = {path.name: storage.file_hash(path) for path in files}
    storage.write_json(receipt_file(output), {"key": key, "files": hashes})


def set_results_aside(output: Path, inputs: Iterable[str]) -> None:
    """Old results must not pass for this run's, and are not deleted either."""
    old = [path for path in ownership.results(output) if not ownership.is_among(path, inputs)]
    if old:
        previous = output / "previous"
        taken = [int(path.name) for path in previous.glob("*") if path.name.isdecimal()]
        target = previous / str(max(taken, default=0) + 1)
        target.mkdir(parents=True)
        for path in old:
            path.replace(target / path.name)
    receipt_file(output).unlink(missing_ok=True)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
