"""Run a job on the files that were sent with it, and pack its work when it ends or is evicted.

It runs in the job's scratch folder. The job sees links to what was sent, so any plain file among
them is new.
"""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from shardwise import runtime
from shardwise.errors import CAUSES, EXIT_FAILED
from shardwise.io import storage
from shardwise.models.analysis import work_folder
from shardwise.types import Json
from shardwise.workflow.plan import plan_file
from shardwise.workflow.transfer import environment, inputs, names, parcel
from shardwise.workflow.transfer.names import under

_CHECKPOINTS_PER_FETCH = 30
"""A node can vanish without warning. Each fetch costs a start, and perhaps a compilation."""


def main() -> int:
    order, sent, root = storage.read_json(Path(names.ORDER)), Path(names.SENT), Path(names.MIRROR)
    sent, root, output = sent.absolute(), root.absolute(), Path(order["output"])
    plan = storage.read_json(under(sent, plan_file(output)))
    if problem := environment.difference(plan["provenance"]["versions"], environment.versions()):
        print(f"\n{CAUSES[EXIT_FAILED]}the job's environment {problem}")
        return EXIT_FAILED
    shutil.rmtree(root, ignore_errors=True)
    shutil.copytree(sent, root, copy_function=os.symlink)
    for file in (under(root, Path(name)) for name in order["plans"]):
        storage.write_json(file, _moved(storage.read_json(file), set(order["names"]), root))
    work = under(root, work_folder(output))
    parcel.unpack(Path(names.SAVED), work)
    if restored := len(_new(work)):
        print(f"\ngoing on from {restored} file(s) that it had saved", flush=True)
    status = _run(order, root, work)
    _pack(work, under(sent, work_folder(output)), plan)
    return status


def _moved(value: Any, sent: set[str], root: Path) -> Any:
    """The plan, with the copies in place of the user's files."""
    if isinstance(value, dict):
        return {_moved(key, sent, root): _moved(one, sent, root) for key, one in value.items()}
    if isinstance(value, list):
        return [_moved(one, sent, root) for one in value]
    if isinstance(value, str) and {value, value.rpartition(":")[0]} & sent:
        # A path may pass through a folder that holds nothing which was sent: /a/b/../model.py
        for at in (at for at, part in enumerate(Path(value).parts) if part == ".."):
            under(root, Path(*Path(value).parts[:at])).mkdir(parents=True, exist_ok=True)
        return f"{root}{value}"
    return value


def _run(order: Json, root: Path, work: Path) -> int:
    is_evicted = threading.Event()
    signal.signal(signal.SIGTERM, lambda *_: is_evicted.set())
    (directory := under(root, Path(order["directory"]))).mkdir(parents=True, exist_ok=True)
    job = subprocess.Popen(
        [sys.executable, "-m", "shardwise.workflow.job", work.parent, *order["words"]],
        cwd=directory,
        env=os.environ | {names.MIRROR_VARIABLE: str(root)},
    )
    due = time.time() + _CHECKPOINTS_PER_FETCH * runtime.checkpoint_seconds()
    while job.poll() is None:
        if is_evicted.wait(0.2) or (time.time() > due and _saved_at(work) > due):
            for process in [*psutil.Process().children(recursive=True)]:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            job.wait()
            return EXIT_FAILED if is_evicted.is_set() else names.EXIT_TO_SAVE
    return EXIT_FAILED if job.returncode else 0


def _new(work: Path) -> list[Path]:
    folders = (folder for folder in work.glob("*-*/") if not folder.name.startswith("keys-"))
    return [path for folder in folders for path in inputs.stored(folder) if not path.is_symlink()]


def _saved_at(work: Path) -> float:
    """Not of the notes, which a job writes again as it resumes."""
    with suppress(FileNotFoundError):  # the job is running
        return max(
            (path.stat().st_mtime for path in _new(work) if path.suffix != ".json"), default=0
        )
    return 0


def _pack(work: Path, sent: Path, plan: Json) -> None:
    stages = [sent / f"{stage}-{key}" for stage, key in plan["keys"].items()]
    given = (path.relative_to(sent) for stage in stages for path in inputs.stored(stage))
    new = sorted(_new(work), key=lambda path: (path.parent.name == "done", path.stat().st_mtime_ns))
    with storage.atomic(Path(names.SAVED)) as scratch, zipfile.ZipFile(scratch, "w") as archive:
        archive.writestr(names.REMOVED, "\n".join(str(n) for n in given if not (work / n).exists()))
        for path in new:
            archive.write(path, path.relative_to(work))


if __name__ == "__main__":
    sys.exit(main())
