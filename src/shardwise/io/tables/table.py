"""One table over one or more files, read in pieces of bounded size."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from shardwise import limits
from shardwise.errors import InputError, suggest
from shardwise.io.tables import cells, convert, levels
from shardwise.io.tables.field import Field, Seen
from shardwise.io.tables.formats import files_in, open_source
from shardwise.io.tables.notation import Notation
from shardwise.io.tables.source import Source, rows_per_piece
from shardwise.io.tables.totals import Totals, refusal, row_labels
from shardwise.io.text import fold

_ROWS_JUDGED = 5000


class Table:
    def __init__(
        self, files: Sequence[str], expected: Sequence[str], *, totals: bool = True
    ) -> None:
        """A folder among `files` stands for the Parquet files in it.

        `totals` says whether to refuse a row that holds the totals of others.
        """
        self.totals = totals
        self.files = [file for name in files for file in files_in(Path(name))]
        self._expected = expected
        self.first = open_source(self.files[0], expected)
        if len(self.first.names) > limits.MAX_COLUMNS:
            raise InputError(
                f"{self.files[0]}: {len(self.first.names):,} columns are above the limit of "
                f"{limits.MAX_COLUMNS:,}. Keep only those that the model uses."
            )

    def sources(self) -> Iterator[Source]:
        yield self.first
        yield from (open_source(path, self._expected) for path in self.files[1:])

    def has(self, name: str) -> bool:
        return fold(name) in map(fold, self.first.names)

    def text_columns(self, names: Sequence[str]) -> set[str]:
        """Those of `names` that hold categories, judged by the first rows."""
        positions = {name: position(self.first, name) for name in names}
        first: list[pd.DataFrame] = []
        for piece in self.first.pieces(sorted(set(positions.values()))):
            first.append(piece)  # which may be short: a file keeps the batches it was written in
            if sum(map(len, first)) >= _ROWS_JUDGED:
                break
        if not first:
            raise self._no_rows(self.files[0])
        rows = pd.concat(first).head(_ROWS_JUDGED)
        return {name for name, at in positions.items() if not cells.looks_numeric(rows[at])}

    def pieces(
        self,
        fields: Sequence[Field],
        codes: dict[str, dict[str, int]],
        seen: Sequence[Seen] = (),
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each file's index with a matrix of its rows. New labels are added to `codes`.

        Pieces are cut by row count alone, so nothing later depends on the format of the file.
        """
        size = rows_per_piece(len(fields))
        seen = seen or [Seen() for _ in fields]
        numeric = [column for column, field in enumerate(fields) if not field.coded]
        overall = [Totals(numeric, 1)] if len(self.files) > 1 else []
        for index, source in enumerate(self.sources()):
            sums = [Totals(numeric, len(self.files)), *overall] if self.totals else []
            held, any_rows = np.zeros((0, len(fields))), False
            for matrix in _matrices(source, fields, codes, seen, sums):
                held, any_rows = np.concatenate([held, matrix]) if len(held) else matrix, True
                while len(held) >= size:
                    yield index, held[:size]
                    held = held[size:]
            if not any_rows:
                raise self._no_rows(source.path)
            for totals in sums if index == len(self.files) - 1 else sums[:1]:
                totals.check()
            if len(held):
                yield index, held
        pa.default_memory_pool().release_unused()  # or it stays with the process beside JAX

    @staticmethod
    def _no_rows(path: Path) -> InputError:
        return InputError(f"{path}: there are no rows under the header. Add data.")


def position(source: Source, name: str) -> int:
    """Where a column is. An exact match wins over one that differs in case or spacing."""
    exact = [index for index, found in enumerate(source.names) if found == name]
    matches = exact or [i for i, found in enumerate(source.names) if fold(found) == fold(name)]
    if not matches:
        raise InputError(
            f"{source.path}: there is no column '{name}'. {suggest(name, source.names)} Rename "
            "the column, or say where the argument comes from under `arguments`."
        )
    if len(matches) > 1:
        raise InputError(f"{source.path}: {len(matches)} columns are named '{name}'. Rename one.")
    return matches[0]


def _matrices(
    source: Source,
    fields: Sequence[Field],
    codes: dict[str, dict[str, int]],
    seen: Sequence[Seen],
    sums: list[Totals],
) -> Iterator[np.ndarray]:
    positions = [position(source, field.name) for field in fields]
    numeric = {at: field for at, field in zip(positions, fields, strict=True) if not field.coded}
    notation = Notation(source, numeric)
    worded = [at for at in source.worded if sums and at not in numeric]
    worded = sorted({*worded[:10], *worded[-10:]})
    for piece in source.pieces(sorted({*positions, *worded})):
        matrix, written = np.empty((len(piece), len(fields))), notation.of(piece)
        for column, (field, at, facts) in enumerate(zip(fields, positions, seen, strict=True)):
            locate = partial(_locate, source, piece.index, at)
            if field.coded:
                known = codes.setdefault(field.name, {})
                matrix[:, column] = levels.encode(piece[at], field, known, facts, locate)
                kind = cells.Kind.INTEGER
            else:
                try:
                    matrix[:, column], kind = convert.numbers(
                        piece[at], field.keys, written[at], locate, facts.applied
                    )
                except InputError:
                    if sums:
                        _refuse_named_total(source, piece, sorted({at, *worded}), at)
                    raise
            facts.kind = max(facts.kind, kind)
        labels = row_labels(piece, worded)
        for totals in sums:
            totals.add(matrix, labels, source, piece.index)
        yield matrix


def _refuse_named_total(source: Source, piece: pd.DataFrame, worded: list[int], at: int) -> None:
    """Such a row has its word, or nothing, where others have a date or a serial number."""
    text = cells.as_text(piece[at])
    for row, label in row_labels(piece, worded).items():
        if label and text.iloc[row] in ("", label):
            raise refusal(source.row(piece.index[row]), label) from None


def _locate(source: Source, rows: pd.Index, position: int, at: int) -> str:
    return source.cell(rows[at], position)
