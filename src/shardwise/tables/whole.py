"""A whole table in memory, by pandas' own readers, to check the reading in pieces against."""

from contextlib import suppress

import numpy as np
import pandas as pd

from shardwise.errors import InputError
from shardwise.tables import cells, convert
from shardwise.tables.binding import Binding
from shardwise.tables.source import Source
from shardwise.tables.table import Field, Table, decimal_mark, position


def whole_columns(table: Table, binding: Binding) -> dict[int, np.ndarray]:
    """Each column by its place in `binding.fields`, and after them the index of each row's file.

    Stacked in this order, they are a matrix of rows that `Binding.data` takes.
    """
    fields = [Field(*field) for field in binding.fields]
    files = []
    for index, source in enumerate(table.sources()):
        positions = [position(source, field.name) for field in fields]
        frame = source.whole(sorted(set(positions)))
        mark = decimal_mark(source, fields, frame)
        columns: list[np.ndarray] = [
            _column(source, frame[at], field, binding, mark).astype(binding.dtype(place))
            for place, (field, at) in enumerate(zip(fields, positions, strict=True))
        ]
        files.append([*columns, np.full(len(frame), index)])
    return {place: np.concatenate(parts) for place, parts in enumerate(zip(*files, strict=True))}


def _column(
    source: Source, values: pd.Series, field: Field, binding: Binding, mark: str | None
) -> np.ndarray:
    def locate(at: int) -> str:
        return f"{source.path}, row {at + 1} as pandas reads it, column '{field.name}'"

    if field.coded:
        codes = pd.Index(binding.levels[field.name]).get_indexer(cells.spelled(values))
        if (codes < 0).any():
            raise InputError(
                f"{locate(int(np.argmin(codes)))}: this label was not there when the table was "
                "checked. Run the analysis again, or save the table as plain CSV or Parquet."
            )
        return codes
    if not field.keys and mark != ",":
        with suppress(ValueError, TypeError):  # words, or digits in groups
            return values.to_numpy(object if values.dtype == "str" else None).astype(float)
    return convert.numbers(values, field.keys, mark, locate, set())[0]
