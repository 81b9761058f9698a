"""netCDF files whose variables lie along one row dimension."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from shardwise.errors import InputError
from shardwise.io.tables.source import Source, opening, rows_per_piece, signature


class NetCDF(Source):
    """A variable with a second dimension gives `X[0]`, `X[1]`, …"""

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
        kinds = [shaped[name].dtype.kind for name, _ in self._columns]
        self.worded = [at for at, kind in enumerate(kinds) if kind in "OSU"]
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

    def whole(self, positions: Sequence[int], rows: int) -> Iterator[pd.DataFrame]:
        with opening(self.path, "netCDF"), open_netcdf(self.path) as data:
            for start in range(0, self._length, rows):
                columns = {}
                for position in positions:
                    name, index = self._columns[position]
                    at: dict[str, Any] = dict.fromkeys(data[name].dims, index)
                    at[self._rows] = slice(start, start + rows)
                    columns[position] = _decoded(data[name].isel(at).values)
                yield pd.DataFrame(columns)


def open_netcdf(path: Path) -> Any:
    import xarray as xr

    # The netCDF C library reads zeros past the end of a truncated classic file. SciPy refuses.
    classic = signature(path)[:4] in (b"CDF\x01", b"CDF\x02")
    return xr.open_dataset(path, engine="scipy" if classic else "netcdf4", cache=False)


def _decoded(values: np.ndarray) -> np.ndarray:
    return np.char.decode(values, errors="backslashreplace") if values.dtype.kind == "S" else values
