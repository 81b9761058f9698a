"""Tell shardwise's own files from the user's, which are never moved, overwritten or deleted.

A name proves nothing, because `output` may be any folder. A file is ours by its content, or by
lying in a folder of `work/` that is named by a hash.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from shardwise.errors import DamagedFileError, InputError
from shardwise.io import storage
from shardwise.models.analysis import work_folder
from shardwise.models.kinds import PRODUCTS
from shardwise.workflow.plan import plan_file, receipt_file

_RESULTS = (
    *("posterior.nc", "summary.json", "report.html", "diagnostics.csv", "comparison.csv"),
    *(name for names in PRODUCTS.values() for name in names),
)
_RECORDS = ("plan.json", "receipt.json", "batch.json")
_HASHED = r"(shards|fits|samples|rounds|results)-[0-9a-f]{12}|input/[0-9a-f]{12}"
# With the jobs of earlier releases, whose logs may still be there.
_JOB = (
    r"shard|refine|results|compare|combine|mcmc|(propose|reduce|inspect)-\d+"
    r"|(fit|sample|evaluate-\d+)-\d+(to\d+)?"
)

_END_BYTES = 2**18
_JSON = rb'\A\{\n "format_version": \d+,\n'
# What each kind of file holds near its start or its end.
_MARKS = {
    ".json": _JSON + rb' "trusted"',
    ".csv": rb"\A[^\n]*,format_version\r\n",
    ".html": rb'<meta name="format_version" content="\d+">\n<title>shardwise',
    ".tex": rb"\A% shardwise, format_version \d+\n",
    ".pdf": rb"/Keywords\s\(format_version\s\d+\)",
}
_LOG = rb"(?m)\A\Z|^(process \d+ on \S+, \d+ core|on \w+://)"


def require_room(output: Path, results: list[Path], inputs: Iterable[str]) -> None:
    """Refuse a run that would write over a file that it reads, or one that is not ours."""
    require_own_work(output)
    for path in results:
        if is_among(path, inputs):
            raise InputError(
                f"`output`: the run would write its {path.name} over {path}, which is its input. "
                "Name another folder, or rename that file."
            )
    listed = _receipt(output)
    _refuse_any(path for path in results if os.path.lexists(path) and not _is_result(path, listed))
    _refuse_any(path for path in _named_like_jobs(output) if not _is_job_file(path))


def require_own_work(output: Path) -> None:
    """As much of `require_room` as taking the lock needs."""
    work = work_folder(output)
    folders = [output, work, output / "logs", output / "previous"]
    _refuse_any(path for path in folders if os.path.lexists(path) and not path.is_dir())
    if not _hashed_folders(output):  # among which a strange record is a damaged one
        records = [work / name for name in _RECORDS if os.path.lexists(work / name)]
        _refuse_any(path for path in records if not _holds(path, _JSON))
        if not records and _holds(work / "lock", rb"(?s)."):
            _refuse_any([work / "lock"])


def require_replaceable(path: Path, header: bytes, inputs: Iterable[str]) -> None:
    """For a command that writes one file. An earlier table is known by how its header ends."""
    if is_among(path, inputs):
        raise InputError(f"{path} is an input of this command. Name a new file to write.")
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    marks = {".nc": rb"\A\x89HDF(?s:.*)predictions_of", ".pdf": _MARKS[".pdf"]}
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
    """The result files of an earlier run."""
    listed = _receipt(output)
    return [path for name in {*_RESULTS, *listed} if _is_result(path := output / name, listed)]


def job_files(output: Path, suffix: str) -> list[Path]:
    return [one for one in _named_like_jobs(output) if one.suffix == suffix and _is_job_file(one)]


def scratch_files(output: Path) -> Iterator[Path]:
    """What killed jobs left half written."""
    places = {
        output: "|".join(map(re.escape, _RESULTS)),
        output / "logs": rf"({_JOB})\.(log|progress)",
        work_folder(output): "|".join(map(re.escape, _RECORDS)),
    }
    for folder, names in places.items():
        pattern = storage.scratch_pattern(names)
        yield from (path for path in folder.glob(".*") if re.fullmatch(pattern, path.name))
    for folder in _hashed_folders(output):
        yield from folder.rglob(f".*{storage.PARTIAL_SUFFIX}")


def _refuse_any(foreign: Iterable[Path]) -> None:
    for path in foreign:
        raise InputError(
            f"`output`: the run needs the name {path}, and what is there is not a file that "
            "shardwise wrote. Name another folder, or move it away."
        )


def _hashed_folders(output: Path) -> list[Path]:
    work = work_folder(output)
    found = [*work.glob("*/"), *work.glob("input/*/")]
    return [path for path in found if re.fullmatch(_HASHED, str(path.relative_to(work)))]


def _receipt(output: Path) -> dict[str, str]:
    """The hash of each result file, as it was written."""
    try:
        files = storage.read_json(receipt_file(output))["files"]
    except (FileNotFoundError, DamagedFileError):
        return {}
    return {Path(name).name: known for name, known in files.items()}


def _is_result(path: Path, listed: dict[str, str]) -> bool:
    """Results outlast `work/` and the receipt in it. Only a listed one can count as cut short."""
    if not path.is_file():
        return False
    if path.suffix in _MARKS and _holds(path, _MARKS[path.suffix]):
        return True
    if path.name in listed and listed[path.name] == storage.file_hash(path):
        return True
    if _holds(path, rb"\A\x89HDF"):
        return _is_own_hdf5(path, if_damaged=path.name in listed)
    return path.name in listed and path.stat().st_size == 0


def _is_own_hdf5(path: Path, *, if_damaged: bool) -> bool:
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            kinds = {"inference_library", "hyperparameters"}
            return "format_version" in file.attrs and not kinds.isdisjoint(file.attrs)
    except OSError:
        return if_damaged


def _named_like_jobs(output: Path) -> list[Path]:
    pattern = rf"({_JOB})\.(log|earlier|progress)"
    return [path for path in sorted(output.glob("logs/*")) if re.fullmatch(pattern, path.name)]


def _is_job_file(path: Path) -> bool:
    if path.suffix == ".progress":
        return not path.exists() or _holds(path, _JSON)  # a running job may just have removed it
    # If Python could not start, the log of a job has only the complaint.
    return _holds(path, _LOG) or (
        _holds(plan_file(path.parents[1]), _JSON) and _holds(path, rb"[Pp]ython")
    )


def _holds(path: Path, pattern: bytes) -> bool:
    """Whether a plain file has `pattern` near its start or its end."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        start = file.read(_END_BYTES)
        file.seek(max(len(start), path.stat().st_size - _END_BYTES))
        return re.search(pattern, start + file.read()) is not None
