"""One table over one or more files, read in pieces of bounded size."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from shardwise import limits
from shardwise.errors import InputError, suggest
from shardwise.tables import cells
from shardwise.tables.formats import open_source
from shardwise.tables.source import Source, rows_per_piece
from shardwise.text import fold


@dataclass(frozen=True)
class Field:
    """A column, as numbers or as category codes."""

    name: str
    coded: bool


class Table:
    def __init__(self, files: Sequence[str], expected: Sequence[str]) -> None:
        self.files = [Path(file) for file in files]
        self._expected = expected
        self.first = open_source(self.files[0], expected)
        if len(self.first.names) > limits.MAX_COLUMNS:
            raise InputError(
                f"{self.files[0]}: {len(self.first.names):,} columns are above the limit of "
                f"{limits.MAX_COLUMNS:,}. Keep only those that the model uses."
            )

    def has(self, name: str) -> bool:
        return fold(name) in map(fold, self.first.names)

    def text_columns(self, names: Sequence[str]) -> set[str]:
        """Those of `names` that hold categories, judged by the first rows."""
        positions = {name: position(self.first, name) for name in names}
        piece = next(self.first.pieces(sorted(set(positions.values()))), None)
        if piece is None:
            raise self._no_rows(self.files[0])
        return {n for n, at in positions.items() if not cells.looks_numeric(piece[at].head(5000))}

    def pieces(
        self, fields: Sequence[Field], codes: dict[str, dict[str, int]]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each file's index with a matrix of its rows. New labels are added to `codes`.

        Pieces are cut by row count alone, so nothing later depends on the format of the file.
        """
        size = rows_per_piece(len(fields))
        for index, path in enumerate(self.files):
            source = open_source(path, self._expected) if index else self.first
            held, any_rows = np.zeros((0, len(fields))), False
            for matrix in _matrices(source, fields, codes):
                held, any_rows = np.concatenate([held, matrix]), True
                while len(held) >= size:
                    yield index, held[:size]
                    held = held[size:]
            if not any_rows:
                raise self._no_rows(path)
            if len(held):
                yield index, held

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
    source: Source, fields: Sequence[Field], codes: dict[str, dict[str, int]]
) -> Iterator[np.ndarray]:
    positions = [position(source, field.name) for field in fields]
    numeric = sorted({at for at, field in zip(positions, fields, strict=True) if not field.coded})
    mark: str | None = None
    for number, piece in enumerate(source.pieces(sorted(set(positions)))):
        if number == 0:
            mark = cells.decimal_mark(piece[numeric], source.decimal_commas)
        matrix = np.empty((len(piece), len(fields)))
        for column, (field, at) in enumerate(zip(fields, positions, strict=True)):
            locate = partial(_locate, source, piece.index, source.names[at])
            if field.coded:
                known = codes.setdefault(field.name, {})
                matrix[:, column] = _encode(cells.labels(piece[at], locate), known, locate)
            else:
                matrix[:, column] = cells.numbers(piece[at], mark, locate)
        yield matrix


def _encode(labels: pd.Series, known: dict[str, int], locate: cells.Locate) -> np.ndarray:
    local, names = pd.factorize(labels)
    lookup = np.array([known.setdefault(name, len(known)) for name in names])
    if len(known) > limits.MAX_LEVELS:
        raise InputError(
            f"{locate(len(labels) - 1)}: more than {limits.MAX_LEVELS:,} distinct values, which "
            "is the limit for groups and categories. Use a coarser column."
        )
    return lookup[local]


def _locate(source: Source, rows: pd.Index, name: str, at: int) -> str:
    return f"{source.path}, {source.row_word} {rows[at]}, column '{name}'"
