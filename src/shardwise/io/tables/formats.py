"""Recognise a table's format by its content, and the files in a folder."""

from collections.abc import Sequence
from pathlib import Path

from shardwise.errors import InputError
from shardwise.io.tables.arrow import Feather, Parquet
from shardwise.io.tables.delimited import Delimited
from shardwise.io.tables.excel import Workbook
from shardwise.io.tables.netcdf import NetCDF, open_netcdf
from shardwise.io.tables.source import Source, opening, signature
from shardwise.io.text import natural_order

__all__ = ["files_in", "open_netcdf", "open_source", "opening"]

_SIGNATURES: dict[bytes, type[Source]] = {
    b"PAR1": Parquet,
    b"ARROW1": Feather,
    b"PK\x03\x04": Workbook,
    b"\x89HDF": NetCDF,
    b"CDF\x01": NetCDF,
    b"CDF\x02": NetCDF,
    b"CDF\x05": NetCDF,
}
_UNREAD = {
    b"\xd0\xcf\x11\xe0": "an .xls or encrypted workbook. Save it as .xlsx, with no password.",
    b"FEA1": "Feather of version 1. Write it with Arrow, which writes version 2.",
    b"BZh9": "compressed by bzip2. Unpack it, or use gzip.",
    b"\xfd7zXZ": "compressed by xz. Unpack it, or use gzip.",
    b"\x28\xb5\x2f\xfd": "compressed by Zstandard. Unpack it, or use gzip.",
}


def open_source(path: Path, expected: Sequence[str]) -> Source:
    with opening(path, "a table"):
        start = signature(path)
    for mark, problem in _UNREAD.items():
        if start.startswith(mark):
            raise InputError(f"{path}: this is {problem}")
    kind = next((kind for mark, kind in _SIGNATURES.items() if start.startswith(mark)), Delimited)
    return kind(path, expected)


def files_in(path: Path) -> list[Path]:
    """A file, or the parts of a table in a folder. Writers hide theirs behind `_` and `.`."""
    if not path.is_dir():
        return [path]
    files = []
    for file in sorted(path.rglob("*"), key=lambda one: natural_order(str(one))):
        hidden = any(part.startswith(("_", ".")) for part in file.relative_to(path).parts)
        if hidden or (file.is_dir() and not file.is_symlink()):
            continue
        with opening(file, "Parquet"):
            if not signature(file).startswith(b"PAR1"):
                raise InputError(
                    f"{file}: not a Parquet file, in a folder that `data` names. Move it, or "
                    f"name the files by a glob, such as {path / '*'}{file.suffix}."
                )
        if Parquet(file, []).rows:
            files.append(file)
    if not files:
        raise InputError(f"{path}: this folder holds no Parquet file with rows. Name the table.")
    return files
