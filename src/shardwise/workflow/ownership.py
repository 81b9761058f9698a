"""Keep a run from overwriting or deleting a file of the user's, for `output` may be any folder.

A run is refused if a name that it needs is taken, unless an earlier run there had that name too.
What lies under an earlier run's names is moved to `previous/`, and so is never lost either.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from shardwise.errors import DamagedFileError, InputError
from shardwise.io import storage
from shardwise.models.analysis import work_folder
from shardwise.models.kinds import product_names
from shardwise.types import Json
from shardwise.workflow.plan import (
    BATCH_RESULTS,
    RESULTS,
    batch_file,
    batch_products,
    manifest_file,
    plan_file,
)

_HASHED = r"(shards|fits|samples|rounds|results)-[0-9a-f]{12}|input/[0-9a-f]{12}"
_JOB = r"shard|refine|results|compare|products|propose-\d+"
_JOB += r"|(fit|sample|calibrate|evaluate-\d+)-\d+(to\d+)?"
_RECORD = rb'\A\{\n "format_version": '
_LOG = rb"\A\Z|\Aprocess \d+ on \S+, \d+ core|\Aon \w+://"
_END_BYTES = 2**18


def require_room(output: Path, names: list[str], inputs: Iterable[str]) -> None:
    """Refuse a run that would write over a file that it reads, or one that is not ours."""
    require_own_work(output)
    earlier = _earlier_names(output)
    for path in (output / name for name in names):
        if is_among(path, inputs):
            raise InputError(
                f"`output`: the run would write its {path.name} over {path}, which is its input. "
                "Name another folder, or rename that file."
            )
        if os.path.lexists(path) and not (path.name in earlier and path.is_file()):
            raise _taken(path)
    for path in [] if earlier else job_files(output, ".log", ".earlier", ".progress"):
        if not (_holds(path, _LOG) or record(path)):
            raise _taken(path)


def require_own_work(output: Path) -> None:
    """As much of `require_room` as taking the lock needs."""
    work = work_folder(output)
    for path in (output, work, output / "logs", output / "previous"):
        if os.path.lexists(path) and not path.is_dir():
            raise _taken(path)
    if not _hashed_folders(output):  # among which a strange record is a damaged one
        for path in (plan_file(output), batch_file(output), manifest_file(output), work / "lock"):
            if path.exists() and path.stat().st_size and not record(path):
                raise _taken(path)


def require_replaceable(path: Path, header: bytes, inputs: Iterable[str]) -> None:
    """For a command that writes one file. An earlier table is known by how its header ends."""
    if is_among(path, inputs):
        raise InputError(f"{path} is an input of this command. Name a new file to write.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    marks = {".nc": rb"\A\x89HDF(?s:.*)predictions_of", ".pdf": rb"/Keywords\s\(format_version\s"}
    marks |= {".json": _RECORD} | dict.fromkeys([".h5", ".hdf5"], rb"\A\x89HDF(?s:.*)reweighted_to")
    mark = marks.get(path.suffix, rb"\A[^\n]*,(" + header + rb")\r\n")
    if os.path.lexists(path) and not _holds(path, rb"\A\Z|" + mark):
        raise InputError(
            f"{path} exists, and this command did not write it. Name a new file, or delete it."
        )
    storage.require_writable(path.absolute().parent, "Name a file in another folder.")


def is_among(path: Path, files: Iterable[str]) -> bool:
    """Under any of its names, as links give it several."""
    return path.exists() and any(Path(one).exists() and path.samefile(one) for one in files)


def results(output: Path) -> list[Path]:
    """The results and products of an earlier run."""
    return [output / name for name in sorted(_earlier_names(output)) if (output / name).is_file()]


def set_aside(output: Path, files: list[Path]) -> None:
    if files:
        previous = output / "previous"
        taken = [int(path.name) for path in previous.glob("*") if path.name.isdecimal()]
        target = previous / str(max(taken, default=0) + 1)
        target.mkdir(parents=True)
        for path in files:
            path.replace(target / path.name)


def job_files(output: Path, *suffixes: str) -> list[Path]:
    found = (path for path in sorted(output.glob("logs/*")) if path.suffix in suffixes)
    return [path for path in found if re.fullmatch(_JOB, path.stem)]


def scratch_files(output: Path) -> Iterator[Path]:
    """What killed jobs left half written."""
    places = {
        output: "|".join(map(re.escape, _earlier_names(output))),
        output / "logs": rf"({_JOB})\.(log|progress)",
        work_folder(output): r"(plan|batch|manifest)\.json",
    }
    for folder, names in places.items():
        pattern = storage.scratch_pattern(names)
        yield from (path for path in folder.glob(".*") if re.fullmatch(pattern, path.name))
    for folder in _hashed_folders(output):
        yield from folder.rglob(f".*{storage.PARTIAL_SUFFIX}")


def _earlier_names(output: Path) -> set[str]:
    """By its summary, which outlasts `work/`, or by its plan, if it has not finished."""
    summary, names = record(output / "summary.json"), set[str]()
    records = [record(plan_file(output)), record(batch_file(output))]
    for one in [summary, *records] if "trusted" in summary else records:
        if "analyses" in one:
            names |= {*BATCH_RESULTS, *batch_products(bool(one.get("variants")))}
        elif "config" in one:
            names |= {*RESULTS, *product_names(one["config"])}
    return names


def record(path: Path) -> Json:
    """A JSON file that shardwise wrote, or else nothing."""
    try:
        return storage.read_json(path) if _holds(path, _RECORD) else {}
    except DamagedFileError:
        return {}


def _taken(path: Path) -> InputError:
    return InputError(
        f"`output`: the run needs the name {path}, and no earlier run is known to have written "
        "what is there. Name another folder, or move it away."
    )


def _hashed_folders(output: Path) -> list[Path]:
    work = work_folder(output)
    found = [*work.glob("*/"), *work.glob("input/*/")]
    return [path for path in found if re.fullmatch(_HASHED, str(path.relative_to(work)))]


def _holds(path: Path, pattern: bytes) -> bool:
    """Whether a plain file has `pattern` near its start or its end."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_END_BYTES)
        file.seek(max(len(start), path.stat().st_size - _END_BYTES))
        return re.search(pattern, start + file.read()) is not None
