"""What 1,234 and 01/02/2024 mean in a column: what its other cells show, or else nothing."""

import numpy as np
import pandas as pd

from shardwise.errors import InputError
from shardwise.io.tables import cells, convert
from shardwise.io.tables.field import Field
from shardwise.io.tables.source import Source

_OTHER = {".": ",", ",": "."}


class Notation:
    """One pass over one file's columns of numbers and dates."""

    def __init__(self, source: Source, fields: dict[int, Field]) -> None:
        """`fields` are by position."""
        self._source, self._fields, self._has_read_ahead = source, fields, False
        self._shown: dict[int, dict[str, tuple[int, str]]] = {at: {} for at in fields}
        """The first row and cell to show each sign. See `_number_signs` and `date_signs`."""

    def of(self, piece: pd.DataFrame) -> dict[int, str]:
        """Each column's decimal mark, or for dates "day" or "month", whichever comes first."""
        if not self._has_read_ahead:
            self._note(piece)
            if any(map(self._is_open, self._fields)):
                self._has_read_ahead = True
                for later in self._source.pieces(sorted(self._fields)):
                    self._note(later)
        in_file = {self._own(at) for at in self._fields} & set(_OTHER)
        return {at: self._settled(at, in_file) for at in self._fields}

    def _note(self, piece: pd.DataFrame) -> None:
        for at, field in self._fields.items():
            values, shown, keys = piece[at], self._shown[at], field.keys
            if values.dtype.kind in "biufMm" or keys.keys() & {"decimal", "format"}:
                continue
            text = values if values.dtype == "str" and not keys else cells.as_text(values)
            if "replace" in keys:
                text = text[~text.isin(list(keys["replace"]))]
            if "since" in keys:
                signs = convert.date_signs(text)
            elif self._source.grouped_digits:
                signs = _number_signs(convert.without_unit(text, keys), set(shown))
            else:
                continue
            for sign, rows in signs.items():
                if sign not in shown and rows.any():
                    row = rows.index[np.argmax(rows)]
                    shown[sign] = row, text[row]

    def _own(self, at: int) -> str | None:
        """What the column's own cells show."""
        shown = self._shown[at]
        found = sorted(shown.keys() & {".", ",", "day", "month"}, key=shown.__getitem__)
        if len(found) > 1:
            row, cell = shown[found[0]]
            what = "decimal mark" if "." in found else "order of day and month"
            raise self._error(
                at,
                found[1],
                f"has another {what} than {cell!r} on {self._source.row_word} {row}. Write the "
                "whole column in one way.",
            )
        return found[0] if found else None

    def _is_open(self, at: int) -> bool:
        shown, own = self._shown[at], self._own(at)
        if own in _OTHER:  # beside 0,5 a point may group thousands, or be a slip
            return f"?{_OTHER[own]}" in shown and _OTHER[own] + own not in shown
        return own is None and any(sign.startswith("?") for sign in shown)

    def _settled(self, at: int, in_file: set[str | None]) -> str:
        shown, own, keys = self._shown[at], self._own(at), self._fields[at].keys
        if not self._is_open(at):
            return own or keys.get("decimal") or ("." if self._source.grouped_digits else "none")
        if "?" in shown:
            raise self._error(
                at,
                "?",
                "could have the day or the month first. Say which beside the column under "
                '`arguments`, with `format: "%d/%m/%Y"` or `format: "%m/%d/%Y"` and the like.',
            )
        unclear = [mark for mark in ".," if f"?{mark}" in shown and mark != own]
        mark, other, is_csv = unclear[-1], _OTHER[unclear[-1]], not self._source.decimal_commas
        if own is None and len(unclear) == 1:
            if in_file == {mark} or (is_csv and mark == "." and not in_file):
                return mark
            # That other columns have the other mark is not enough to make this one group digits.
            if in_file == {other} and ("100" in shown or (is_csv and mark == ",")):
                return other
        raise self._error(
            at,
            f"?{mark}",
            "has a mark that could be decimal or could group thousands. Save the file with commas "
            "between columns and plain decimal points, or under `arguments` give the column "
            f'`decimal: "{mark}"` if it is decimal, and `decimal: "{other}"` if it groups.',
        )

    def _error(self, at: int, sign: str, problem: str) -> InputError:
        row, cell = self._shown[at][sign]
        return InputError(f"{self._source.cell(row, at)}: {cell!r} {problem}")


def _number_signs(text: pd.Series, known: set[str]) -> dict[str, pd.Series]:
    """The cells like 1,234 ("?,"), like 0,5 (","), like 1.234,5 (".,"), and like 567 ("100")."""
    # Once a column has shown its mark, only the other can show more.
    marks = [m for m in _OTHER.keys() - known if text.str.contains(m, regex=False).any()]
    if not marks and (known & _OTHER.keys() or not known & {"?.", "?,"}):
        return {}
    is_usual = marks == ["."] and "," not in known
    if is_usual and (clear := text.str.fullmatch(r"-?\d+\.(?:\d\d?|\d{4,})")).any():
        return {".": clear}
    text = cells.plain(text).str.strip().str.lstrip("+-")
    signs = {"100": text.str.fullmatch(r"[1-9]\d\d")}
    for mark, other in _OTHER.items():
        unclear = text.str.fullmatch(rf"[1-9]\d?\d?[{mark}]\d{{3}}")
        decimal = text.str.fullmatch(rf"(?:\d[\d' ]*[{mark}]\d*|[{mark}]\d+)(?:[ed][-+]?\d+)?")
        groups = rf"[1-9]\d?\d?(?:[{other}]\d{{3}})+(?:[{mark}]\d*|[{other}]\d{{3}})"
        grouped = text.str.fullmatch(groups)
        signs |= {f"?{mark}": unclear, mark: (decimal & ~unclear) | grouped, other + mark: grouped}
    return signs
