"""Parquet and Feather, which store each column's type and the order of its categories."""

from collections.abc import Iterator, Sequence
from itertools import takewhile
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa

from shardwise.errors import InputError
from shardwise.io.tables.source import Source, opening, rows_per_piece

_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"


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
        self.worded = [*_worded(self._file.schema_arrow), *range(len(stored), len(self.names))]
        if self.rows:  # long texts are no labels, and a piece of them would fill the memory
            group = self._file.metadata.row_group(0)
            chunks = map(group.column, range(group.num_columns))
            long = {
                c.path_in_schema
                for c in chunks
                if c.total_uncompressed_size > 2**16 + 100 * c.num_values
            }
            self.worded = [at for at in self.worded if self.names[at] not in long]

    def pieces(self, positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        names, start = self._stored(positions), 1
        with opening(self.path, "Parquet"):
            size = rows_per_piece(len(positions))
            for batch in self._file.iter_batches(size, columns=names, use_threads=False):
                columns = {name: _column(self.path, name, batch[name]) for name in names}
                yield self._frame(columns, positions).set_axis(range(start, start + len(batch)))
                start += len(batch)

    def whole(self, positions: Sequence[int], rows: int) -> Iterator[pd.DataFrame]:
        with opening(self.path, "Parquet"):
            for frame in _scanned(self.path, "parquet", self._stored(positions), rows):
                yield self._frame(dict(frame), positions)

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
            schema = pa.ipc.open_file(file).schema
        self.names, self.worded = schema.names, _worded(schema)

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

    def whole(self, positions: Sequence[int], rows: int) -> Iterator[pd.DataFrame]:
        with opening(self.path, "Feather"):
            for frame in _scanned(self.path, "feather", [self.names[at] for at in positions], rows):
                yield frame.set_axis(list(positions), axis=1)


def _scanned(path: Path, form: str, names: list[str], rows: int) -> Iterator[pd.DataFrame]:
    """By the reader that pandas calls. Its index stays a column."""
    import pyarrow.dataset

    with pa.OSFile(str(path)) as file:
        kind = (
            pyarrow.dataset.ParquetFileFormat(pre_buffer=False, use_buffered_stream=True)
            if form == "parquet"
            else pyarrow.dataset.IpcFileFormat()
        )
        batches = kind.make_fragment(file).to_batches(
            columns={name: pyarrow.dataset.field(name) for name in names},
            batch_size=rows,
            batch_readahead=0,
            use_threads=False,
        )
        for batch in batches:
            yield batch.to_pandas(ignore_metadata=True, date_as_object=False)


def _worded(schema: pa.Schema) -> list[int]:
    return [
        at
        for at, one in enumerate(schema)
        if "string" in str(one.type) and not pa.types.is_nested(one.type)
        if len(schema.get_all_field_indices(one.name)) == 1
    ]


def _column(path: Path, name: str, values: pa.Array) -> pd.Series:
    if pa.types.is_nested(values.type):
        raise InputError(
            f"{path}, column '{name}': its cells are lists or records. Give each entry a column "
            f"of its own, named {name}[0], {name}[1], …"
        )
    return values.to_pandas(date_as_object=False)
