"""A manifest says which plan some result files belong to, and that they are whole."""

import shutil
from pathlib import Path

from shardwise.errors import DamagedFileError
from shardwise.io import storage
from shardwise.workflow.plan import Plan


def write(manifest: Path, key: str, files: list[Path]) -> None:
    hashes = {path.name: storage.file_hash(path) for path in files}
    storage.write_json(manifest, {"key": key, "files": hashes})


def holds(manifest: Path, key: str, files: list[Path]) -> bool:
    try:
        stated = storage.read_json(manifest)
        found = {path.name: storage.file_hash(path) for path in files}
    except (FileNotFoundError, DamagedFileError):
        return False
    return bool(stated["key"] == key and stated["files"] == found)


def publish(plan: Plan) -> None:
    """Copy the finished results from the work folder to the output folder, the manifest last."""
    for path in [*plan.result_files, plan.manifest_file]:
        with storage.atomic(path, shared=path != plan.manifest_file) as scratch:
            shutil.copyfile(plan.staged(path), scratch)
