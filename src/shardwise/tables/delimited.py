"""CSV, TSV and their relatives, as spreadsheets and people save them."""

import csv
import re
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import Any

import pandas as pd

from shardwise.errors import InputError
from shardwise.tables.source import Source, rows_per_piece
from shardwise.text import detect_encoding, fold

_SEPARATORS = (",", ";", "\t", "|", " ")
_HEAD_LINES = 200
_LONGEST_LINE = 2**20


class Delimited(Source):
    row_word = "line"

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        super().__init__(path, expected)
        self._encoding = detect_encoding(path).replace("utf_8", "utf_8_sig")
        with path.open(encoding=self._encoding, errors="replace", newline="") as file:
            head = list(islice(iter(lambda: file.readline(_LONGEST_LINE), ""), _HEAD_LINES))
        if any("\0" in line or len(line) == _LONGEST_LINE for line in head):
            raise InputError(f"{path}: not a text table. Save it as CSV, TSV, Parquet or netCDF.")
        if not any(line.strip() for line in head):
            raise InputError(f"{path}: the file is empty. It needs a header and rows.")
        patterns = [fold(pattern) for pattern in expected]
        candidates = [_best_header(head, separator, patterns) for separator in _SEPARATORS]
        best = max(range(len(candidates)), key=lambda index: candidates[index][0])
        _, self._header_lines, self.names = candidates[best]
        self._separator = _SEPARATORS[best]
        if len(self.names) == 1:  # no separator at all, so a comma belongs to a number
            self._separator = ";"
        self.decimal_commas = self._separator != ","

    def pieces(self, positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        rows = self._rows(positions)
        while piece := dict(islice(rows, rows_per_piece(2 * len(positions)))):
            yield pd.DataFrame(list(piece.values()), list(piece), list(positions), dtype="str")

    def whole(self, positions: Sequence[int]) -> pd.DataFrame:
        frame = pd.read_csv(
            self.path,
            sep=r"\s+" if self._separator == " " else self._separator,
            encoding=self._encoding,
            skiprows=self._header_lines,
            names=range(len(self.names)),
            usecols=range(len(self.names)),
            dtype="str",
            na_filter=False,
            skipinitialspace=True,
        )
        return frame[(frame != "").any(axis=1)][list(positions)]

    def _rows(self, positions: Sequence[int]) -> Iterator[tuple[int, list[str]]]:
        # The csv module, not pandas, because messages need each row's true line number.
        width = len(self.names)
        with self.path.open(encoding=self._encoding, errors="replace", newline="") as file:
            reader = _reader(islice(file, self._header_lines, None), self._separator)
            try:
                for row in reader:
                    if not "".join(row).strip(" \t\xa0\x1a"):
                        continue
                    line = self._header_lines + reader.line_num
                    if len(row) != width:
                        if row[0].startswith("#"):
                            continue
                        row = self._fit(row, line)
                    yield line, [row[position] for position in positions]
            except csv.Error as error:
                line = self._header_lines + reader.line_num
                raise InputError(f"{self.path}, line {line}: {error}. Check its quotes.") from None

    def _fit(self, row: list[str], line: int) -> list[str]:
        width = len(self.names)
        if "".join(row[width:]).strip():
            raise InputError(
                f"{self.path}, line {line}: {len(row)} values under a header of {width}. Put "
                f"quotes around values that contain {self._separator!r}, or name every column."
            )
        return row + [""] * (width - len(row))


def _reader(lines: Iterator[str], separator: str) -> Any:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _best_header(
    head: list[str], separator: str, patterns: list[str]
) -> tuple[tuple[int, ...], int, list[str]]:
    """The likeliest header under one separator: its score, its last line and its names."""
    reader = _reader(iter(head), separator)
    try:
        rows = [(reader.line_num, row) for row in reader if "".join(row).strip()]
    except csv.Error:
        rows = []
    best: tuple[tuple[int, ...], int, list[str]] = ((-1,), 0, [])
    for index, (line, row) in enumerate(rows[: _HEAD_LINES // 2]):
        names = [name.strip() for name in row]
        if names[0].startswith("#") and names[0] != "#":  # NumPy comments out its header
            names[0] = names[0].lstrip("# ")
        elif names[0] == "#" and separator == " ":
            names = names[1:]
        while len(names) > 1 and not names[-1]:
            names.pop()
        folded = [fold(name) for name in names]
        found = sum(any(n == p or fnmatchcase(n, p) for n in folded) for p in patterns)
        below = [cells for _, cells in rows[index + 1 : index + 6]]
        even = all(len(cells) == len(row) or len(cells) == len(names) for cells in below)
        # Spaces separate the words of a title too, so they count only above rows to match.
        if separator == " " and not even:
            continue
        worded = not any(re.fullmatch(r"[-+]?[\d.,]+([eE][-+]?\d+)?", name) for name in names)
        above_numbers = bool(below) and any(re.match(r"\s*[-+.]?\d", cell) for cell in below[0])
        width = 0 if separator == " " and found else len(names)
        score = (found, even, worded, above_numbers, width, -index)
        best = max(best, (score, line, names), key=lambda candidate: candidate[0])
    return best
