"""Turn one column's cells into numbers or labels, refusing whatever is unclear."""

import re
from collections.abc import Callable
from enum import IntEnum

import numpy as np
import pandas as pd
import pyarrow as pa

from shardwise.errors import InputError

_MISSING = "|".join(
    [
        r"|NA|na|-?(?:NaN|nan|NAN)|NaT|None|<NA>|(?i:n/a|n\.a\.|<missing>|<undefined>)|\?",
        r"\.[A-Za-z_]?",  # Stata and SAS
        r"\\N|(?i:null|[(<\[]null[)>\]])",  # SQL
        r"#(?:N/[ABD]|N/A N/A|NA|NV|[\pL/¡¿]+0?[!?])|Err:\d{3}|\(blank\)",  # spreadsheets
        r"-?1\.#(?:IND|QNAN)",  # C on Windows
    ]
)
"""As programs spell it, so that `none` and `Na` are labels like any other."""
NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_GROUPED = {
    ".": r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?",
    ",": r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?",
}
_FORTRAN = r"[+-]?(?:\d*\.\d+|\d+\.)d[+-]?\d+|[+-]?\d+d[+-]\d+"
# Any spelling that `numbers` reads under one decimal mark or the other.
_SPELLED = (
    r"[-+]?(?:(?:\d+|\d{1,3}(?:[.,' ]\d{3})+)(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
    rf"|[-+]?inf(?:inity)?|{_FORTRAN}"
)

type Locate = Callable[[int], str]
"""Names the file, row and column of the cell at a position in a piece."""


class Kind(IntEnum):
    """The type of a column of numbers. Of two parts of a column, the later kind holds both."""

    BOOLEAN = 0
    INTEGER = 1
    FLOAT = 2


def as_text(cells: pd.Series) -> pd.Series:
    if cells.dtype.kind in "Mm":  # pandas would spell a time by what the others in its piece need
        cells = cells.map(lambda time: str(time).removesuffix(" 00:00:00"), na_action="ignore")
    text = cells.astype("str").fillna("").str.strip()
    return text if text.str.isascii().all() else text.str.normalize("NFC").str.strip()


def is_missing(text: pd.Series, *, among_numbers: bool = False) -> pd.Series:
    """Among numbers, where no word is a label, letter case does not matter."""
    return text.str.fullmatch(_MISSING, case=not among_numbers)


def is_number(text: pd.Series) -> pd.Series:
    return plain(text).str.fullmatch(_SPELLED)


def looks_numeric(cells: pd.Series) -> bool:
    """Whether most cells are numbers, so that the rest are slips and not categories."""
    if pd.api.types.is_numeric_dtype(cells):
        return True
    text = plain(as_text(cells))
    text = text[~is_missing(text, among_numbers=True)]
    needed = 1.0 if isinstance(cells.dtype, pd.CategoricalDtype) else 0.5
    return bool(text.isin(list(_BOOLEANS)).all() or is_number(text).mean() >= needed)


def numbers(cells: pd.Series, mark: str, locate: Locate) -> tuple[np.ndarray, Kind]:
    """`mark` is the decimal mark: "none" is a point, where digits are never grouped."""
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(float, na_value=np.nan)
        kind = {"b": Kind.BOOLEAN, "f": Kind.FLOAT}.get(cells.dtype.kind, Kind.INTEGER)
    else:
        text = cells if cells.dtype == "str" else as_text(cells)
        read = _cast(text) if mark != "," else None
        if read is None:
            # Such columns repeat their few values, or else cost little more this way.
            rows, distinct = pd.factorize(as_text(text))
            text = _respell(
                pd.Series(distinct), mark, lambda at: locate(int(np.argmax(rows == at)))
            )
            read = text.replace(_BOOLEANS).astype("float64[pyarrow]").to_numpy(float)[rows]
        values, kind = read, _spelled_kind(text, read)
    if not np.isfinite(values).all():
        first = int(np.flatnonzero(~np.isfinite(values))[0])
        raise missing(locate(first), str(values[first]))
    return values, kind


def spelled(cells: pd.Series) -> list[str]:
    """Whole numbers get one spelling, so that 7, 7.0 and a stored integer are the same label."""
    return as_text(cells).str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True).tolist()


def label_order(names: list[str]) -> list[str]:
    if all(map(re.compile(NUMBER).fullmatch, names)):
        return sorted(names, key=lambda name: (float(name), name))
    return sorted(names)


def _cast(text: pd.Series) -> np.ndarray | None:
    strings = pa.array(text.array)
    try:
        strings[:20].cast(pa.float64())  # to fail on every cell takes far longer than to succeed
        return strings.cast(pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def plain(text: pd.Series) -> pd.Series:
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC").str.replace("−", "-")
    return text.str.lower()


def _spelled_kind(text: pd.Series, values: np.ndarray) -> Kind:
    if (values != np.round(values)).any():
        return Kind.FLOAT
    if text.iloc[0] in _BOOLEANS and text.isin(list(_BOOLEANS)).all():
        return Kind.BOOLEAN
    return Kind.FLOAT if text.str.contains(r"\.|\d[eE]").any() else Kind.INTEGER


def _respell(text: pd.Series, mark: str, locate: Locate) -> pd.Series:
    """Numbers as Python writes them, and the words for true and false in lower case."""
    clean = plain(text)
    clean = clean.mask(clean.str.fullmatch(_FORTRAN), clean.str.replace("d", "e"))
    if mark != "none":
        spaced = clean.str.fullmatch(r"[+-]?\d{1,3}(?:[ ']\d{3})+(?:[.,]\d*)?")
        grouped = spaced | clean.str.fullmatch(_GROUPED[mark])
        if grouped.any():
            grouping = r"[ '.]" if mark == "," else r"[ ',]"
            clean = clean.mask(grouped, clean.str.replace(grouping, "", regex=True))
    if mark == ",":
        clean = clean.str.replace(".", "not decimal").str.replace(",", ".")
    if not (valid := clean.str.fullmatch(NUMBER) | clean.isin(list(_BOOLEANS))).all():
        first = int(np.argmin(valid))
        cell = text.iloc[first]
        infinite = clean.iloc[first].lstrip("+-") == "inf"
        if infinite or is_missing(text, among_numbers=True).iloc[first]:
            raise missing(locate(first), cell)
        if is_number(text).iloc[first]:
            raise InputError(
                f"{locate(first)}: {cell!r} is stored as text, and its marks are unclear. Convert "
                "the column to numbers in the spreadsheet."
                if mark == "none"
                else f"{locate(first)}: {cell!r} is no number with the decimal mark {mark!r}. "
                "Write the whole column in one way."
            )
        raise InputError(
            f"{locate(first)}: {cell[:80]!r} is not a number. Correct it, or under `arguments` "
            "convert it with `unit` or `replace`, or pass categories as `{codes: NAME}`."
        )
    return clean


class MissingCellError(InputError):
    """A model that masks the cell can still take the table."""


def missing(where: str, cell: str) -> InputError:
    shown = f"is {'NaN' if cell == 'nan' else cell}" if cell else "is empty"
    return MissingCellError(f"{where}: the value {shown}. Fill it in, or remove the row.")
