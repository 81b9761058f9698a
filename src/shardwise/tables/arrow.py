"""Parquet and Feather, which store each column's type and the order of its categories."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from shardwise.errors import InputError
from shardwise.tables.source import Source, opening, rows_per_piece

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_AS_STORED = {"ignore_metadata": True, "date_as_object": False}
"""pandas' index stays a column."""


class Parquet(Source):
    """Folders above the file with names such as `site=a` are columns too, as writers mean them."""

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        import pyarrow.parquet

        super().__init__(path, expected)
        with opening(path, "Parquet"):
            self._file = pyarrow.parquet.ParquetFile(path, buffer_size=2**20, pre_buffer=False)
            stored, self.rows = self._file.schema_arrow.names, self._file.metadata.num_rows
        folders = takewhile(lambda name: "=" in name, reversed(path.parent.parts))
        self._constant = {
            unquote(name): "" if value == _NO_VALUE else unquote(value)
            for name, _, value in (folder.partition("=") for folder in folders)
            if unquote(name) not in stored
        }
        self.names = [*stored, *self._constant]

    def pieces(self, positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        names, start = self._stored(positions), 1
        with opening(self.path, "Parquet"):
            size = rows_per_piece(len(positions))
            for batch in self._file.iter_batches(size, columns=names, use_threads=False):
                columns = {name: _column(self.path, name, batch[name]) for name in names}
                yield self._frame(columns, positions).set_axis(range(start, start + len(batch)))
                start += len(batch)

    def whole(self, positions: Sequence[int]) -> pd.DataFrame:
        with opening(self.path, "Parquet"), self.path.open("rb") as file:
            names = self._stored(positions)
            frame = pd.read_parquet(file, columns=names, to_pandas_kwargs=_AS_STORED)
        return self._frame(dict(frame), positions)

    def _stored(self, positions: Sequence[int]) -> list[str]:
        """At least one, for the number of rows."""
        names = [self.names[position] for position in positions]
        return [name for name in names if name not in self._constant] or self.names[:1]

    def _frame(self, columns: dict[str, pd.Series], positions: Sequence[int]) -> pd.DataFrame:
        values, index = columns | self._constant, next(iter(columns.values())).index
        return pd.DataFrame({at: values[self.names[at]] for at in positions}, index)


class Feather(Source):
    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        super().__init__(path, expected)
        with opening(path, "Feather"), pa.OSFile(str(path)) as file:
            self.names = pa.ipc.open_file(file).schema.names

    def pieces(self, positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        options = pa.ipc.IpcReadOptions(included_fields=list(positions), use_threads=False)
        size, start = rows_per_piece(len(positions)), 1
        with opening(self.path, "Feather"), pa.OSFile(str(self.path)) as file:
            reader = pa.ipc.open_file(file, options=options)
            for stored in map(reader.get_batch, range(reader.num_record_batches)):
                stored.validate(full=True)  # the format has no checksum
                for batch in (stored.slice(at, size) for at in range(0, len(stored), size)):
                    columns = {
                        at: _column(self.path, self.names[at], values)
                        for at, values in zip(sorted(positions), batch.columns, strict=False)
                    }
                    yield pd.DataFrame(columns).set_axis(range(start, start + len(batch)))
                    start += len(batch)

    def whole(self, positions: Sequence[int]) -> pd.DataFrame:
        with opening(self.path, "Feather"):
            frame = pd.read_feather(self.path)
        return pd.DataFrame({at: _column_or_index(frame, self.names[at]) for at in positions})


def _column(path: Path, name: str, values: pa.Array) -> pd.Series:
    if pa.types.is_nested(values.type):
        raise InputError(
            f"{path}, column '{name}': its cells are lists or records. Give each entry a column "
            f"of its own, named {name}[0], {name}[1], …"
        )
    return values.to_pandas(date_as_object=False)


def _column_or_index(frame: pd.DataFrame, name: str) -> pd.Series:
    columns = frame.rename(columns=str)
    return (columns if name in columns else columns.reset_index())[name].reset_index(drop=True)
