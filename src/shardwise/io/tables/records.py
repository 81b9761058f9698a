"""Parse blocks of delimited text, and account for every line of them.

PyArrow reads a block whose lines are all rows, and Python's `csv` any other.
"""

import re
from collections.abc import Callable, Iterator
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.csv

from shardwise import limits
from shardwise.errors import InputError
from shardwise.io.tables.header import Header, is_number, split

BLANK = " \t\xa0\x1a"
# A spreadsheet's errors, such as #N/A, are cells and never comments.
_HASH = re.compile(r"^ *#(?!N/[ABD]|NV\b|[A-Z/0]+[!?])", re.MULTILINE)
QUOTE_ADVICE = 'Remove it, or put the cell in quotes and double those inside, as in "5"" disk".'


def is_comment(line: str, header: Header) -> bool:
    """Whether a line starts with `#` and cannot be a row."""
    if not _HASH.match(line):
        return False
    spaced = header.separator == " "
    cells = line.split(None if spaced else header.separator)
    cells[0] = cells[0].strip().lstrip("#")
    width = len(header.names)
    if "".join(cells[width:]).strip() and '"' not in line:
        return True
    prose = line.lstrip().startswith("# ")
    if len(cells) < width:
        listed = prose and f"{header.separator} " in line and "#" not in "".join(header.first_row)
        return spaced or listed or not any(map(is_number, cells[1:]))
    return prose and not any(map(is_number, cells)) and any(map(is_number, header.first_row))


class Records:
    """One pass over the lines below a header."""

    def __init__(self, header: Header, refusal: Callable[[int, str], InputError]) -> None:
        self._header, self._separator, self._refusal = header, header.separator, refusal
        self._width = len(header.names)
        self._hash_line: int | None = None
        self._any_plain = False

    def read(self, blocks: Iterator[str]) -> Iterator[tuple[np.ndarray, pa.Table]]:
        """Each block's rows as text, with the line on which each starts."""
        line, held = self._header.line + 1, ""
        for block in blocks:
            text, held = held + block, ""
            lines = np.arange(line, line + text.count("\n"))
            table = self._regular(text, len(lines))
            if table is None:
                lines, table, held = self._irregular(text, line)
            if self._hash_line and self._any_plain:
                raise self._refusal(
                    self._hash_line,
                    "this starts with '#', so it may be a row or a comment. If it is commented "
                    "out, delete it. If the '#' is part of a label, put another column first.",
                )
            yield lines, table
            line += text.count("\n") - held.count("\n")
            if len(held) > limits.MAX_LINE_BYTES:
                break
        if held:
            raise self._refusal(line, f"a quote opens here and is not closed. {QUOTE_ADVICE}")

    def _regular(self, text: str, lines: int) -> pa.Table | None:
        """The block, if each of its lines is one row."""
        if self._separator == " ":
            text = text.replace("\t", " ")
            while '"' not in text and "  " in text:
                text = text.replace("  ", " ")
            text = text.replace(" \n", "\n").replace("\n ", "\n").removeprefix(" ")
        # PyArrow knows neither runs of spaces as one separator, nor spaces before a quote.
        padding = "  " if self._separator == " " else rf'[\n{self._separator}] +"'
        padded = '"' in text and " " in text and re.search(padding, f"\n{text}")
        if padded or ("#" in text and _HASH.search(text)):
            return None
        width = max(self._width, min(len(self._header.first_row), self._width + 10))
        # A quote left open would swallow this last, empty line.
        content, names = f"{text}\n".encode(), [str(at) for at in range(width)]
        try:
            table = pyarrow.csv.read_csv(
                pa.BufferReader(content),
                pyarrow.csv.ReadOptions(
                    use_threads=False, block_size=len(content) + 1, column_names=names
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self._separator, newlines_in_values=True, ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    check_utf8=False, column_types=dict.fromkeys(names, pa.string())
                ),
            )
        except pa.ArrowInvalid:
            return None
        spare = [cell for column in table.columns[self._width :] for cell in column.unique()]
        if len(table) != lines + 1 or any(cell.as_py().strip() for cell in spare):
            return None
        self._any_plain |= bool(text.strip(BLANK + self._separator + "\n"))
        return table.slice(0, lines).select(range(self._width))

    def _irregular(self, text: str, first: int) -> tuple[np.ndarray, pa.Table, str]:
        """The line of each row in a block, the rows, and any that is left unfinished."""
        lines, starts, rows, start = text.split("\n")[:-1], [], [], 0
        for end, cells in split([*lines, "end"], self._separator):
            if end > len(lines):
                break
            record, line, start = lines[start:end], first + start, end
            if len(record) > 1:
                self._check_spanning(record, line)
            if not "".join(cells).strip(BLANK) or is_comment(record[0], self._header):
                continue
            if _HASH.match(record[0]):
                self._hash_line = self._hash_line or line
            elif not cells[0].startswith("#"):
                self._any_plain = True
            starts.append(line)
            rows.append(cells if len(cells) == self._width else self._fit(cells, record[0], line))
        columns = zip(*rows, strict=True) if rows else [()] * self._width
        table = pa.table({str(at): pa.array(one, pa.string()) for at, one in enumerate(columns)})
        return np.array(starts, int), table, "".join(f"{line}\n" for line in lines[start:])

    def _fit(self, cells: list[str], record: str, line: int) -> list[str]:
        """Empty cells at the end of a row may be left out, or be too many."""
        separator, width = self._separator, self._width
        count = f"{len(cells)} {'values' if cells[1:] else 'value'} under a header of {width}"
        if len(cells) < width and (separator == " " or self._header.row_names):
            raise self._refusal(
                line,
                f"{count}, so it is unclear which is missing. Fill it in, or remove the line if "
                "it belongs to a note or a second table.",
            )
        unpaired = [cell for cell in record.split(separator) if cell.count('"') % 2]
        # A quote that closes a cell stands at its end, not at the start of the next.
        if len(cells) < width and any(cell.startswith('"') for cell in unpaired[1::2]):
            raise self._refusal(line, f"a quote joins cells, leaving {count}. {QUOTE_ADVICE}")
        if "".join(cells[width:]).strip(BLANK):
            raise self._refusal(
                line,
                f"{count}. Put quotes around values that contain {separator!r}, or name every "
                "column. If this is a second table, remove it.",
            )
        return (cells + [""] * width)[:width]

    def _check_spanning(self, record: list[str], line: int) -> None:
        """A cell may hold line breaks. But two stray quotes make one cell of the rows between."""
        if self._width == 1 or sum(map(self._could_be_row, record)) > 1:
            raise self._refusal(
                line,
                f"a quote opens here and closes on line {line + len(record) - 1}, which would make "
                f"one row of several. If it is a ditto mark, write it out. {QUOTE_ADVICE}",
            )

    def _could_be_row(self, line: str) -> bool:
        cells = [cell.strip().strip('"') for cell in line.split(self._separator)]
        numeric = list(map(is_number, self._header.first_row))
        found = sum(map(is_number, cells))
        if len(cells) < self._width:
            return found >= max(sum(numeric), 2)
        # Quoted separators shift the cells, so either their count or their places may show it.
        gaps = ("", "na", "n/a", "#n/a", "nan", "null", ".")
        filled = [cell for cell in compress(cells, numeric) if cell.lower() not in gaps]
        placed = bool(filled) and all(map(is_number, filled))
        return 2 * found > sum(numeric) or placed or not any(numeric)
