"""What a file format provides. To add one, subclass `Source` and name it in `formats.py`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path

import pandas as pd

_CELLS_PER_PIECE = 500_000


class Source(ABC):
    names: list[str]
    """The column names, as the file spells them."""
    row_word = "row"
    """What the index of a piece counts."""
    decimal_commas = False
    """Whether a comma in a number may be its decimal mark."""
    grouped_digits = True
    """Whether a mark in a number may group its thousands."""

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        """`expected` holds patterns for the wanted names, which help to find a header."""
        self.path = path

    @abstractmethod
    def pieces(self, positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        """The columns at `positions`, labelled by position and indexed by row number."""

    @abstractmethod
    def whole(self, positions: Sequence[int]) -> pd.DataFrame:
        """The same columns at once, by pandas' or xarray's own reader, to check `pieces` by."""


def rows_per_piece(columns: int) -> int:
    return max(100, _CELLS_PER_PIECE // max(columns, 1))
