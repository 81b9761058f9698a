"""An .xlsx workbook, whose sheet goes through the same checks as a CSV file."""

import csv
import io
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from datetime import datetime
from pathlib import Path
from typing import Any

import pandas as pd

from shardwise import limits
from shardwise.errors import InputError
from shardwise.io.tables import lines
from shardwise.io.tables.delimited import Delimited
from shardwise.io.tables.header import Header, find_header
from shardwise.io.tables.records import BLANK, is_comment
from shardwise.io.tables.source import opening

MAX_UNPACKED_BYTES = 2**29
_FORMAT = "an .xlsx workbook"


class Workbook(Delimited):
    row_word = "row"
    grouped_digits = False

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        with opening(path, _FORMAT), zipfile.ZipFile(path) as archive:
            if "[Content_Types].xml" not in archive.namelist():
                raise InputError(
                    f"{path}: an archive, but no .xlsx workbook. Save the table as CSV."
                )
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(
                    f"{path}: unpacked, this workbook is above the limit of "
                    f"{MAX_UNPACKED_BYTES // 2**20} MiB. Save the table as CSV or Parquet."
                )
        self.names, self._sheet = [], ""
        super().__init__(path, expected)

    def whole(self, positions: Sequence[int], rows: int) -> Iterator[pd.DataFrame]:
        with self._reading():
            frame = pd.read_excel(
                self.path,
                self._sheet,
                header=None,
                dtype=object,
                na_filter=False,
                engine="openpyxl",
            )
        frame = frame.iloc[self._header.line :].map(_as_text)
        kept = [
            bool("".join(row).strip(BLANK)) and not is_comment(",".join(row), self._header)
            for row in frame.itertuples(index=False)
        ]
        frame = frame.loc[kept, list(positions)].astype("str")
        yield from (frame.iloc[start : start + rows] for start in range(0, len(frame), rows))

    def _find_header(self, expected: Sequence[str]) -> Header | None:
        """The table is on the sheet that names most of the wanted columns."""
        with self._book() as book:
            titles = [sheet.title for sheet in book.worksheets]
        headers = {}
        for self._sheet in titles:
            if header := find_header(self._head(), ",", expected):
                headers[self._sheet] = header
        if not headers:
            return None
        most = max(header.wanted for header in headers.values())
        best = [title for title, header in headers.items() if header.wanted == most]
        if most and len(best) > 1:
            raise InputError(
                f"{self.path}: the sheets {' and '.join(map(repr, best[:2]))} both have the "
                "model's columns. Keep one, or save each as a file and list them under `data`."
            )
        self._sheet = best[0]
        return headers[self._sheet]

    def _blocks(self, size: int) -> Iterator[str]:
        text = io.StringIO()
        writer = csv.writer(text, lineterminator="\n")
        with self._book() as book:
            sheet = book[self._sheet]
            sheet.reset_dimensions()  # some writers state too few rows
            for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
                if sum(len(cell) for cell in row if isinstance(cell, str)) > limits.MAX_LINE_BYTES:
                    raise lines.too_long(self.path, number)
                writer.writerow([*map(_as_text, row), *[""] * (len(self.names) - len(row))])
                if text.tell() > size:
                    yield text.getvalue()
                    text.seek(0)
                    text.truncate()
        yield text.getvalue()

    @contextmanager
    def _book(self) -> Iterator[Any]:
        import openpyxl

        # Given a name, openpyxl would judge the file by its ending.
        with opening(self.path, _FORMAT), self.path.open("rb") as file:
            with self._reading():
                book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with closing(book):
                yield book

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """openpyxl warns of styles that it would drop on saving."""
        with opening(self.path, _FORMAT), warnings.catch_warnings(action="ignore"):
            yield


def _as_text(value: Any) -> str:
    """On one line, so that lines and rows are numbered alike."""
    if isinstance(value, datetime):
        return str(value).removesuffix(" 00:00:00")
    return "" if value is None else " ".join(str(value).splitlines())
