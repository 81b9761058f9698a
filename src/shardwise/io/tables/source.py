"""What a file format provides. To add one, subclass `Source` and name it in `formats.py`."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from zipfile import BadZipFile

import pandas as pd

from shardwise.errors import InputError

_CELLS_PER_PIECE = 500_000
_DAMAGE = (OSError, ValueError, TypeError, LookupError, RuntimeError, EOFError, SyntaxError)


class Source(ABC):
    names: list[str]
    """The column names, as the file spells them."""
    row_word = "row"
    """What the index of a piece counts."""
    decimal_commas = False
    """Whether a comma in a number may be its decimal mark."""
    grouped_digits = True
    """Whether a mark in a number may group its thousands."""
    worded: list[int]
    """The positions of the columns that may hold words."""

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        """`expected` holds patterns for the wanted names, which help to find a header."""
        self.path = path

    @abstractmethod
    def pieces(self, positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        """The columns at `positions`, labelled by position and indexed by row number."""

    @abstractmethod
    def whole(self, positions: Sequence[int], rows: int) -> Iterator[pd.DataFrame]:
        """The same columns by another reader, at most `rows` at a time, to check `pieces` by."""

    def row(self, row: int) -> str:
        return f"{self.path}, {self.row_word} {row}"

    def cell(self, row: int, position: int) -> str:
        return f"{self.row(row)}, column '{self.names[position]}'"

    def refusal(self, row: int, problem: str) -> InputError:
        return InputError(f"{self.row(row)}: {problem}")


def rows_per_piece(columns: int) -> int:
    return max(100, _CELLS_PER_PIECE // max(columns, 1))


def signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


@contextmanager
def opening(path: Path, expected: str) -> Iterator[None]:
    """Turn a library's failure to read a file into one message."""
    try:
        yield
    except InputError:
        raise
    except (*_DAMAGE, BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path}: cannot be read as {expected} ({str(error).partition(chr(10))[0][:200]}). "
            "Check that it is that kind of file, and that it is complete."
        ) from None
