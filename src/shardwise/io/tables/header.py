"""Find a text table's header: the line that names the columns which the model asks for."""

import csv
import fnmatch
import re
from bisect import bisect
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from shardwise import limits
from shardwise.io.text import fold

LINES_SEARCHED = 200
"""Besides those that start with `#`."""
_NUMBER = re.compile(
    r"\s*[-+−]?(?:[.,]?\d[\d.,]*|\d{1,3}(?: \d{3})+[.,]?\d*)(?:[eEdD][-+]?\d+)?\s*"
)


@dataclass(frozen=True)
class Header:
    separator: str
    line: int
    """The line on which it ends."""
    names: list[str]
    """The first is empty if the rows begin with their own names, as R and pandas write them."""
    row_names: bool
    wanted: int
    """How many of the wanted columns it names."""
    first_row: list[str]
    stray_line: int | None
    """The first of several lines above it that look like its rows."""


@dataclass(frozen=True)
class _Row:
    line: int
    text: str
    cells: list[str]

    @property
    def commented(self) -> bool:
        return self.text.lstrip().startswith("#")


def is_number(cell: str) -> bool:
    return len(cell) < 1000 and _NUMBER.fullmatch(cell) is not None


def find_header(lines: list[str], separators: str, expected: Sequence[str]) -> Header | None:
    """The search ends at the first rows under wanted names, so a later table never wins."""
    patterns = [
        re.compile(f"{re.escape(p)}\\Z|{fnmatch.translate(p)}") for p in map(fold, expected)
    ]
    any_pattern = re.compile("|".join(pattern.pattern for pattern in patterns))
    end, candidates = len(lines) + 1, []
    for separator in separators:
        rows = _rows(lines, separator, end)
        plain = [row for row in rows if not row.commented]
        for index, row in enumerate(rows):
            if row.line >= end:
                break
            start = bisect(plain, row.line, key=lambda one: one.line)
            below = plain[start : start + 5] or rows[index + 1 : index + 6]
            names = _names(row, separator)
            row_names = _has_row_names(row, names, below, separator)
            names = ["", *names] if row_names else names
            matching = {at: n for at, n in enumerate(map(fold, names)) if any_pattern.match(n)}
            wanted = sum(any(map(pattern.match, matching.values())) for pattern in patterns)
            fits = [len(one.cells) in (len(row.cells), len(names)) for one in below]
            first = below[0].cells if below else []
            # Spaces separate the words of a title too, so they need two rows to match.
            spaced = separator == " "
            matched = all(fits[: 1 + spaced])
            named = wanted >= min(2, len(patterns)) and not (spaced or row.commented)
            named = named and len(below) > 1 and all(fits[:2]) and len(names) > 1
            if matched and below and (named or any(is_number(first[at]) for at in matching)):
                end = min(end, below[0].line)
            elif spaced and not all(fits):
                if 2 * len(matching) <= len(names):
                    continue
                wanted = min(wanted, 1)
            width = 0 if spaced and wanted else len(names)
            # Split at spaces, a header that begins with a tab only seems to lack a name.
            has_names = row_names and not (spaced and row.text.startswith("\t"))
            score = (wanted, all(fits), any(map(is_number, first)), has_names, width, -index)
            candidates.append((score, row.line, (separator, names, row_names, first, plain)))
    candidates = [one for one in candidates if one[1] < end]
    if not candidates:
        return None
    score, line, (separator, names, row_names, first, plain) = max(candidates, key=lambda c: c[0])
    strays = [row.line for row in plain if row.line < line and _alike(row.cells, first)]
    return Header(
        separator, line, names, row_names, score[0], first, strays[0] if strays[1:] else None
    )


def split(lines: list[str], separator: str) -> Iterator[tuple[int, list[str]]]:
    """Each record's cells, after the number of the line on which it ends."""
    csv.field_size_limit(max(csv.field_size_limit(), 4 * limits.MAX_LINE_BYTES))
    tidy = (line.strip().replace("\t", " ") if separator == " " else line for line in lines)
    reader = csv.reader((f"{line}\n" for line in tidy), delimiter=separator, skipinitialspace=True)
    return ((reader.line_num, cells) for cells in reader)


def _rows(lines: list[str], separator: str, end: int) -> list[_Row]:
    return [
        _Row(line, lines[line - 1], cells[: 4 * limits.MAX_COLUMNS])  # enough to be refused
        for line, cells in split(lines[: end + 10], separator)
        if "".join(cells).strip()
    ]


def _names(row: _Row, separator: str) -> list[str]:
    names = [name.strip() for name in row.cells]
    if names[0].startswith("#") and names[0] != "#":  # NumPy comments out its header
        names[0] = names[0].lstrip("# ")
    elif names[0] == "#" and separator == " ":
        names = names[1:]
    while len(names) > 1 and not names[-1]:
        names.pop()
    return names


def _has_row_names(header: _Row, names: list[str], below: list[_Row], separator: str) -> bool:
    """One value too many in each row may also be a decimal comma, so more evidence is needed."""
    if not below or len(header.cells) != len(names):
        return False
    if not all(len(row.cells) == len(names) + 1 and row.cells[-1].strip() for row in below):
        return False
    labels = [row.cells[0] for row in below]
    quoted = all(row.text.startswith('"') for row in [header, *below])
    counting = all(map(str.isdecimal, labels)) and all(
        (len(one), one) < (len(other), other) for one, other in pairwise(labels)
    )
    worded = separator == "\t" and not any(map(is_number, labels))
    unquoted = (counting or worded) + header.text.startswith(" ") + (len(names) > 1) >= 2
    return len(set(labels)) == len(labels) and (quoted or (separator in " \t" and unquoted))


def _alike(cells: list[str], row: list[str]) -> bool:
    """Lines such as `Samples,20` above a table are notes, however well they fit it."""
    numbers = list(map(is_number, cells))
    return (numbers[0] or sum(numbers) > 1) and numbers == list(map(is_number, row))
