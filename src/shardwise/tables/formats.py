"""Binary table formats, and recognition of any format by its content."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shardwise.errors import InputError
from shardwise.tables.delimited import Delimited
from shardwise.tables.source import Source, rows_per_piece
from shardwise.text import natural_order


class Parquet(Source):
    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        import pyarrow.parquet

        super().__init__(path, expected)
        with opening(path, "Parquet"):
            self._file = pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
        self.names = self._file.schema_arrow.names

    def pieces(self, positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        names = [self.names[position] for position in positions]
        start = 1
        with opening(self.path, "Parquet"):
            size = rows_per_piece(len(names))
            for batch in self._file.iter_batches(size, columns=names, use_threads=False):
                piece = pd.DataFrame(
                    {p: batch[n].to_pandas() for p, n in zip(positions, names, strict=True)}
                )
                yield piece.set_axis(range(start, start + len(piece)))
                start += len(piece)

    def whole(self, positions: Sequence[int]) -> pd.DataFrame:
        frame = pd.read_parquet(self.path, to_pandas_kwargs={"ignore_metadata": True})
        return pd.DataFrame({position: frame[self.names[position]] for position in positions})


class NetCDF(Source):
    """Variables along one row dimension. One with a second dimension gives `X[0]`, `X[1]`, …"""

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        super().__init__(path, expected)
        with opening(path, "netCDF"), open_netcdf(path) as data:
            shaped = {str(n): v for n, v in data.variables.items() if v.ndim in (1, 2)}
            asked = {pattern.lower() for pattern in expected}
            wanted = [v for name, v in shaped.items() if name.lower() in asked]
            voters = wanted or [v for name, v in shaped.items() if name in data.data_vars]
            if not voters:
                raise InputError(f"{path}: no variable has one or two dimensions. Save a table.")
            self._rows = min(voters, key=lambda variable: variable.ndim).dims[0]
            self._length = data.sizes[self._rows]
            self._columns: list[tuple[str, int | None]] = []
            for name, variable in shaped.items():
                if self._rows in variable.dims:
                    width = variable.size // max(self._length, 1)
                    indices = [None] if variable.ndim == 1 else range(width)
                    self._columns += [(name, index) for index in indices]
        self.names = [n if index is None else f"{n}[{index}]" for n, index in self._columns]

    def pieces(self, positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        size = rows_per_piece(len(positions))
        wanted = {position: self._columns[position] for position in positions}
        with opening(self.path, "netCDF"), open_netcdf(self.path) as data:
            for start in range(0, self._length, size):
                part = data.isel({self._rows: slice(start, start + size)})
                values = {
                    name: _decoded(part[name].transpose(self._rows, ...).values)
                    for name in {name for name, _ in wanted.values()}
                }
                piece = pd.DataFrame(
                    {p: values[n] if i is None else values[n][:, i] for p, (n, i) in wanted.items()}
                )
                yield piece.set_axis(range(start + 1, start + 1 + len(piece)))

    def whole(self, positions: Sequence[int]) -> pd.DataFrame:
        columns = {}
        with opening(self.path, "netCDF"), open_netcdf(self.path) as data:
            for position in positions:
                name, index = self._columns[position]
                across = {one: index for one in data[name].dims if one != self._rows}
                columns[position] = _decoded(data[name].isel(across).values)
        return pd.DataFrame(columns)


_SIGNATURES: dict[bytes, type[Source]] = {
    b"PAR1": Parquet,
    b"\x89HDF": NetCDF,
    b"CDF\x01": NetCDF,
    b"CDF\x02": NetCDF,
    b"CDF\x05": NetCDF,
}


def files_in(path: Path) -> list[Path]:
    """A file, or the parts of a table in a folder. Writers hide theirs behind `_` and `.`."""
    if not path.is_dir():
        return [path]
    import pyarrow.parquet

    files = []
    for file in sorted(path.rglob("*"), key=lambda one: natural_order(str(one))):
        hidden = any(part.startswith(("_", ".")) for part in file.relative_to(path).parts)
        if hidden or not file.is_file():
            continue
        with opening(file, "Parquet"):
            if _signature(file) != b"PAR1":
                raise InputError(
                    f"{file}: not a Parquet file, in a folder that `data` names. Move it, or "
                    f"name the files by a glob, such as {path / '*'}{file.suffix}."
                )
            files += [file] if pyarrow.parquet.read_metadata(file).num_rows else []
    if not files:
        raise InputError(f"{path}: this folder holds no Parquet file with rows. Name the table.")
    return files


def open_source(path: Path, expected: Sequence[str]) -> Source:
    signature = _signature(path)
    if signature.startswith((b"PK\x03\x04", b"\x1f\x8b", b"\xd0\xcf\x11\xe0")):
        raise InputError(f"{path}: a workbook or compressed file. Unpack it, or save it as CSV.")
    return _SIGNATURES.get(signature, Delimited)(path, expected)


def open_netcdf(path: Path) -> Any:
    import xarray as xr

    # The netCDF C library reads zeros past the end of a truncated classic file. SciPy refuses.
    classic = _signature(path) in (b"CDF\x01", b"CDF\x02")
    return xr.open_dataset(path, engine="scipy" if classic else "netcdf4", cache=False)


@contextmanager
def opening(path: Path, expected: str) -> Iterator[None]:
    """Turn a library's failure to read a file into one message."""
    try:
        yield
    except InputError:
        raise
    except (OSError, ValueError, TypeError, IndexError, RuntimeError) as error:
        raise InputError(
            f"{path}: cannot be read as {expected} ({str(error).partition(chr(10))[0]}). "
            "Check that it is that kind of file, and that it is complete."
        ) from None


def _signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4)


def _decoded(values: np.ndarray) -> np.ndarray:
    return np.char.decode(values) if values.dtype.kind == "S" else values
