"""Take charge of an output folder: lock it, and clear whatever must not be reused."""

import errno
import shutil
from collections.abc import Iterable
from pathlib import Path

import filelock
import psutil

from shardwise.errors import DamagedFileError, InputError
from shardwise.io import storage
from shardwise.models.analysis import work_folder
from shardwise.workflow import graph, ownership
from shardwise.workflow.plan import Plan, manifest_file
from shardwise.workflow.stages import manifests

_NO_FLOCK = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)
_LOCAL_LOCKS = {"localflock", "nolock", "local_lock=flock", "local_lock=all"}  # Lustre's and NFS's


def lock(output: Path) -> filelock.BaseFileLock:
    """An operating-system lock, which ends with its process however that ends."""
    ownership.require_own_work(output)
    held = _lock_of(output)
    try:
        work_folder(output).mkdir(parents=True, exist_ok=True)
        work_folder(output).chmod(0o700)  # which holds copies of the input
        held.acquire(timeout=1)
    except filelock.Timeout:
        raise InputError(
            f"{output}: another run is using this folder. Wait for it, or change `output`."
        ) from None
    except OSError as error:
        if error.errno in _NO_FLOCK:
            raise InputError(
                f"`output`: the file system of {output} gives no `flock` locks, so two runs could "
                "spoil each other's work. Name a folder on another, or ask for Lustre to be "
                "mounted with `flock`, or NFS with its lock service."
            ) from None
        raise InputError(f"`output`: cannot write to {output} ({error.strerror}).") from None
    return held


def lock_notes(output: Path) -> list[str]:
    """Whether a lock on it would be seen by this machine alone."""
    mounts = [m for m in psutil.disk_partitions(all=True) if output.is_relative_to(m.mountpoint)]
    return [
        f"{mount.mountpoint} is mounted with `{option}`, so its locks hold on one machine only. "
        "Do not start this run, or ask for its `status`, from another machine while it runs."
        for mount in sorted(mounts, key=lambda mount: len(mount.mountpoint))[-1:]
        for option in sorted(_LOCAL_LOCKS.intersection(mount.opts.split(",")))[:1]
    ]


def is_locked(output: Path) -> bool:
    if not work_folder(output).is_dir():  # which trying the lock would make
        return False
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
        _repair(plan)
        and manifests.holds(plan.manifest_file, plan.keys["results"], plan.result_files)
    ):
        set_results_aside(plan.output, plan.description.files)
    plan.save()


def tidy(output: Path) -> None:
    """Clear away what the jobs of an earlier run left unfinished."""
    for path in [*ownership.scratch_files(output), *ownership.job_files(output, ".progress")]:
        _remove(path)
    for log, _ in unfinished_logs(output):
        log.replace(log.with_suffix(".earlier"))


def unfinished_logs(output: Path) -> list[tuple[Path, str]]:
    """Each log of a job that is running, failed or was killed, with its last line."""
    last_lines = {log: last_line(log) for log in ownership.job_files(output, ".log")}
    return [(log, line) for log, line in last_lines.items() if line != "done"]


def last_line(log: Path) -> str:
    return (log.read_text("utf-8", "replace").strip().splitlines() or [""])[-1]


def _lock_of(output: Path) -> filelock.BaseFileLock:
    return filelock.FileLock(
        work_folder(output) / "lock", mode=0o600, thread_local=False, fallback_to_soft=False
    )


def _repair(plan: Plan) -> bool:
    """Remove damaged files and all that came after a missing one. True if nothing is left to do."""
    _remove(plan.done_file("").parent)
    folders = {"shard": "shards", "fit": "fits", "sample": "samples"}
    order = [*folders.values(), "rounds", "results"]
    for stage in filter(folders.__contains__, graph.stages(plan, queued=False)):
        sound = [
            keep_if_sound(path) for job in graph.jobs(plan, stage) for path in job.outputs(plan)
        ]
        if not all(sound):
            for name in order[order.index(folders[stage]) + 1 :]:
                _remove(plan.folder(name))
            return False
    for path in plan.folder("results").glob("wave-*/*.npz"):
        keep_if_sound(path)
    manifest, staged = plan.staged(plan.manifest_file), list(map(plan.staged, plan.result_files))
    if not manifests.holds(manifest, plan.keys["results"], staged):
        _remove(manifest)
    return manifest.exists()


def keep_if_sound(path: Path) -> bool:
    try:
        storage.verify(path)
    except (FileNotFoundError, DamagedFileError):
        path.unlink(missing_ok=True)
        return False
    return True


def set_results_aside(output: Path, inputs: Iterable[str]) -> None:
    """Old results must not pass for this run's, and are not deleted either."""
    old = [path for path in ownership.results(output) if not ownership.is_among(path, inputs)]
    ownership.set_aside(output, old)
    manifest_file(output).unlink(missing_ok=True)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
