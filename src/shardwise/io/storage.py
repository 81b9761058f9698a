"""Atomic, versioned files. Arrays are stored as .npz, which carries checksums and no pickle."""

import hashlib
import io
import json
import math
import os
import shutil
import tempfile
import time
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from pathlib import Path
from typing import IO, Any

import numpy as np

from shardwise.errors import DamagedFileError, InputError, ShardwiseError
from shardwise.types import Arrays, Json

FORMAT_VERSION = 1
PARTIAL_SUFFIX = ".partial"
_META = "meta.json"
_DAMAGE = (zipfile.BadZipFile, KeyError, TypeError, ValueError, EOFError, NotImplementedError)
_SETTLED_SECONDS = 10  # two edits within one tick of a file system's clock would look alike
_hashes: dict[tuple[int, ...], str] = {}


@dataclass(frozen=True)
class Spilled:
    """A float64 array that lies on disk as raw bytes, to be stored without loading it."""

    path: Path
    shape: tuple[int, ...]


@contextmanager
def atomic(path: Path, *, shared: bool = False) -> Iterator[Path]:
    """Yield a scratch path that becomes `path` only if the block finishes.

    Its owner alone can read it, for it may hold private rows. A `shared` file follows the umask.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}{PARTIAL_SUFFIX}")
    try:
        scratch.touch(0o666 if shared else 0o600)
        yield scratch
        with scratch.open("rb+") as file:
            os.fsync(file.fileno())
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


@contextmanager
def scratch_folder() -> Iterator[Path]:
    with tempfile.TemporaryDirectory(prefix="shardwise-") as folder:
        yield Path(folder)


def scratch_pattern(names: str) -> str:
    """A regular expression for the scratch files of the files that `names` matches."""
    return rf"\.({names})\.[0-9a-f]{{8}}\{PARTIAL_SUFFIX}"


def is_writable(folder: Path) -> bool:
    """Whether files can be made in `folder`, which need not exist yet."""
    existing = next(place for place in (folder, *folder.parents) if os.path.lexists(place))
    return os.path.isdir(existing) and os.access(existing, os.W_OK | os.X_OK)  # noqa: PTH112


def require_writable(folder: Path, advice: str) -> None:
    if not is_writable(folder):
        raise InputError(f"Cannot write to {folder}: it is read-only, or not a folder. {advice}")


def write_text(path: Path, text: str, *, shared: bool = False) -> None:
    with atomic(path, shared=shared) as scratch:
        scratch.write_text(text, encoding="utf-8")


def write_json(path: Path, content: Json, *, shared: bool = False) -> None:
    write_text(path, _encode(content), shared=shared)


def read_json(path: Path) -> Json:
    with _reading(path):
        return _decode(path, path.read_bytes())


def save(path: Path, arrays: Mapping[str, np.ndarray | Spilled], meta: Json) -> None:
    with atomic(path) as scratch:
        _write(scratch, arrays, meta)


def load(path: Path, prefix: str = "") -> tuple[Arrays, Json]:
    """The arrays whose names begin so."""
    with _reading(path):
        return _read(path, path, prefix)


def to_bytes(arrays: Arrays, meta: Json) -> bytes:
    _write(buffer := io.BytesIO(), arrays, meta)
    return buffer.getvalue()


def from_bytes(content: bytes) -> tuple[Arrays, Json]:
    return _read(io.BytesIO(content), Path("a message from another process"))


def load_meta(path: Path) -> Json:
    with _reading(path), zipfile.ZipFile(path) as archive:
        return _decode(path, archive.read(_META))


def verify(path: Path) -> Json:
    """Like `load_meta`, after testing every array's checksum."""
    with _reading(path), zipfile.ZipFile(path) as archive:
        if member := archive.testzip():
            raise zipfile.BadZipFile(f"wrong checksum of {member}")
    return load_meta(path)


def file_hash(path: Path) -> str:
    """A file is read again only if the file system says that it has been touched."""
    with path.open("rb") as file:
        stat = os.fstat(file.fileno())
        identity = stat.st_dev, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
        if identity in _hashes:
            return _hashes[identity]
        is_settled = time.time() - stat.st_ctime > _SETTLED_SECONDS
        found = hashlib.file_digest(file, "sha256").hexdigest()
    if is_settled:
        _hashes[identity] = found
    return found


def array_hashes(arrays: Arrays) -> dict[str, str]:
    return {name: hashlib.sha256(one.tobytes()).hexdigest() for name, one in arrays.items()}


def digest(*parts: Any) -> str:
    """A short, stable name for JSON-like values."""
    return hashlib.sha256(json.dumps(plain(parts), sort_keys=True).encode()).hexdigest()[:12]


def _write(file: Path | IO[bytes], arrays: Mapping[str, np.ndarray | Spilled], meta: Json) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_META, _encode(meta))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                if isinstance(array, Spilled):
                    header = {"descr": "<f8", "fortran_order": False, "shape": array.shape}
                    np.lib.format.write_array_header_1_0(member, header)
                    with array.path.open("rb") as source:
                        shutil.copyfileobj(source, member)
                else:
                    np.lib.format.write_array(member, np.asarray(array), allow_pickle=False)


def _read(file: Path | IO[bytes], path: Path, prefix: str = "") -> tuple[Arrays, Json]:
    with zipfile.ZipFile(file) as archive:
        meta = _decode(path, archive.read(_META))
        arrays = {}
        for name in archive.namelist():
            if name != _META and name.startswith(prefix):
                with archive.open(name) as member:
                    arrays[name.removesuffix(".npy")] = np.lib.format.read_array(member)
        return arrays, meta


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise DamagedFileError(
            f"{path} is damaged ({error}). Run the analysis again to rebuild it."
        ) from error


def _encode(content: Json) -> str:
    return json.dumps(plain({"format_version": FORMAT_VERSION} | content), indent=1) + "\n"


def _decode(path: Path, text: bytes) -> Json:
    content: Json = json.loads(text)
    if content["format_version"] > FORMAT_VERSION:
        raise ShardwiseError(
            f"{path} has format version {content['format_version']}, and this shardwise reads "
            f"up to {FORMAT_VERSION}. Upgrade shardwise."
        )
    return content


def plain(value: Any) -> Any:
    """Strict JSON has no NumPy types, and null in place of NaN and infinity."""
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if is_dataclass(value):
        value = {one.name: getattr(value, one.name) for one in fields(value)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list) and set(map(type, value)) == {str}:  # labels, by the million
        return value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return value
