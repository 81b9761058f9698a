"""CSV, TSV and their relatives, as spreadsheets, R, pandas and people save them."""

import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.errors import InputError
from shardwise.io.tables import cells, lines
from shardwise.io.tables.header import LINES_SEARCHED, Header, find_header, is_number
from shardwise.io.tables.records import BLANK, QUOTE_ADVICE, Records, is_comment
from shardwise.io.tables.source import Source, opening, rows_per_piece

_BLOCK_BYTES, _BLOCK_BYTES_PER_COLUMN = 2**20, 2**11
_HEAD_BYTES, _HEAD_LINE_BYTES, _HEAD_LINES = 2**22, 2**20, 10_000
_TEXT = pd.StringDtype(na_value=np.nan)


class Delimited(Source):
    row_word = "line"

    def __init__(self, path: Path, expected: Sequence[str]) -> None:
        super().__init__(path, expected)
        header = self._find_header(expected)
        if header is None:
            raise InputError(
                f"{path}: the file is empty, or begins so. It needs a header and rows."
            )
        if header.wanted and header.stray_line:
            raise self.refusal(
                header.stray_line,
                f"this looks like a row, but the header is on {self.row_word} {header.line}. Put "
                "the header first, and keep one table in the file.",
            )
        inner = [line for name in header.names for line in name.split("\n")[1:]]
        rows = [line.split(header.separator) for line in inner if header.separator in line]
        if any(is_number(cell) for row in rows for cell in row):
            raise self.refusal(
                max(header.line - len(inner), 1),
                f"a quote opens here, and would make the rows below part of a name. {QUOTE_ADVICE}",
            )
        self._header, self.names = header, header.names
        self.decimal_commas = header.separator != ","
        first_row = [*header.first_row, *[""] * len(self.names)][: len(self.names)]
        self.worded = [at for at, cell in enumerate(first_row) if at == 0 or not is_number(cell)]

    def pieces(self, positions: Sequence[int]) -> Iterator[pd.DataFrame]:
        previous = None
        for numbers, table in Records(self._header, self.refusal).read(self._body()):
            table = pa.table(
                [pc.utf8_trim(one, BLANK) for one in table.columns], table.column_names
            )
            if (blank := _rows_of(table, [""] * len(self.names))).any():
                numbers, table = numbers[~blank], table.filter(~blank)
            if len(table) == 0:
                continue
            self._refuse_second_table(table, numbers, previous)
            previous = numbers[-1]
            columns = {at: _TEXT.__from_arrow__(table[at]) for at in positions}
            yield pd.DataFrame(columns, numbers, copy=False)

    def whole(self, positions: Sequence[int], rows: int) -> Iterator[pd.DataFrame]:
        header, width = self._header, len(self.names)
        separator = r"\s+" if header.separator == " " else re.escape(header.separator)
        # pandas' own `comment` would cut every line at a `#`. So comments are known by their start.
        comments = set()

        def text() -> Iterator[str]:
            yield header.separator.join(f"c{at}" for at in range(width)) + "\n"
            with lines.opened(self.path) as file:
                for _ in range(header.line):
                    file.readline()
                while block := file.readlines(2**18):
                    for line in (one for one in block if "#" in one and is_comment(one, header)):
                        comments.add(re.split(separator, line.strip())[0].strip(BLANK))
                    yield "".join(block)

        blocks = text()
        with opening(self.path, "a table by pandas"):
            for frame in pd.read_csv(
                SimpleNamespace(read=lambda _: next(blocks, ""), __iter__=None),
                sep=separator if header.separator == " " else header.separator,
                usecols=range(width),
                index_col=False,
                dtype="str",
                na_filter=False,
                skipinitialspace=True,
                chunksize=min(rows, rows_per_piece(width)),
            ):
                frame = frame.set_axis(range(width), axis=1).fillna("")
                frame = frame.apply(lambda column: column.str.strip(BLANK))
                yield frame[(frame != "").any(axis=1) & ~frame[0].isin(comments)][list(positions)]

    def _blocks(self, size: int) -> Iterator[str]:
        return lines.blocks(self.path, size)

    def _find_header(self, expected: Sequence[str]) -> Header | None:
        header = find_header(self._head(), ",;\t| ", expected)
        # With no separator at all, a comma belongs to a number.
        return replace(header, separator=";") if header and len(header.names) == 1 else header

    def _head(self) -> list[str]:
        head: list[str] = []
        uncommented = size = 0
        for line in (line for block in self._blocks(2**18) for line in io.StringIO(block)):
            if "\0" in line:
                raise InputError(
                    f"{self.path}: not a text table. Save it as CSV, Parquet, Feather or .xlsx."
                )
            head.append(line[:_HEAD_LINE_BYTES].removesuffix("\n"))
            uncommented, size = uncommented + (line.lstrip()[:1] not in "#"), size + len(line)
            if uncommented > LINES_SEARCHED or size > _HEAD_BYTES or len(head) > _HEAD_LINES:
                break
        return head

    def _body(self) -> Iterator[str]:
        above = self._header.line
        for block in self._blocks(_BLOCK_BYTES + _BLOCK_BYTES_PER_COLUMN * len(self.names)):
            *skipped, rest = block.split("\n", above)
            above -= len(skipped)
            if rest:
                yield rest

    def _refuse_second_table(
        self, table: pa.Table, numbers: np.ndarray, previous: int | None
    ) -> None:
        """Its header repeats the first, or is a row of words after a gap in rows of numbers."""
        suspect = _rows_of(table, self.names)
        # A gap may follow the header.
        after_gap = np.flatnonzero(np.diff(numbers, prepend=previous or numbers[0]) > 1)
        if any(map(is_number, self._header.first_row)):
            for column in table.columns:
                if len(after_gap):
                    after_gap = after_gap[~cells.is_number(column.take(after_gap).to_pandas())]
            suspect[after_gap] = True
        if suspect.any():
            row = table.slice(int(np.argmax(suspect)), 1).to_pylist()[0]
            raise self.refusal(
                numbers[np.argmax(suspect)],
                f"{next(filter(None, row.values()))[:80]!r} seems to start a note or a second "
                "table. Keep one table in the file, under one header.",
            )


def _rows_of(table: pa.Table, values: Sequence[str]) -> np.ndarray:
    """Which rows hold just these values."""
    same = np.ones(len(table), bool)
    for column, value in zip(table.columns, values, strict=True):
        if same.any():
            same &= pc.equal(column, value).to_numpy()
    return same
