"""Turn one column's cells into numbers or labels, refusing whatever is unclear."""

import re
from collections.abc import Callable

import numpy as np
import pandas as pd

from shardwise.errors import InputError

_MISSING = ["", "na", "n/a", "#n/a", "nan", "null", "."]
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_BOOLEANS = {"true": "1", "false": "0", "yes": "1", "no": "0"}
_GROUPED = {
    ".": r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?",
    ",": r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d*)?",
}
_EITHER = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"

type Locate = Callable[[int], str]
"""Names the file, row and column of the cell at a position in a piece."""


def as_text(cells: pd.Series) -> pd.Series:
    text = cells.astype("str").fillna("").str.strip()
    return text if text.str.isascii().all() else text.str.normalize("NFC").str.strip()


def looks_numeric(cells: pd.Series) -> bool:
    """Whether most cells are numbers, so that the rest are slips and not categories."""
    if pd.api.types.is_numeric_dtype(cells):
        return True
    text = as_text(cells).str.normalize("NFKC").str.lower()
    text = text[~text.isin(_MISSING)]
    digits = text.str.fullmatch(r"[-+−(<>~$€£]*\s?[\d.,' ]*\d[\d.,' ]*(?:e[+-]?\d+)?\s?[%)€]?")
    return bool(text.isin(list(_BOOLEANS)).all() or digits.mean() >= 0.5)


def decimal_mark(piece: pd.DataFrame, commas_likely: bool) -> str | None:
    """The mark that a piece's unambiguous numbers use. None if only forms like 1,234 occur."""
    texts = [
        as_text(cells.head(5000)).str.normalize("NFKC")
        for _, cells in piece.items()
        if not pd.api.types.is_numeric_dtype(cells)
    ]
    text = pd.concat(texts) if texts else pd.Series([], dtype="str")
    clear = text[~text.str.fullmatch(_EITHER)]
    commas = clear.str.fullmatch(r"[+-−]?(?:[\d.' ]*,\d+|\d+(?:\.\d{3}){2,})(?:[eE][+-]?\d+)?")
    points = clear.str.fullmatch(r"[+-−]?(?:[\d,' ]*\.\d+|\d+(?:,\d{3}){2,})(?:[eE][+-]?\d+)?")
    if commas.sum() != points.sum():
        return "," if commas.sum() > points.sum() else "."
    unclear = text[text.str.fullmatch(_EITHER)]
    return None if unclear.str.contains(",").any() or (commas_likely and len(unclear)) else "."


def numbers(cells: pd.Series, mark: str | None, locate: Locate) -> np.ndarray:
    if pd.api.types.is_numeric_dtype(cells):
        values = cells.to_numpy(float, na_value=np.nan)
    elif mark == "." and (plain := _cast(cells)) is not None:
        values = plain
    else:
        values = _parse(as_text(cells), mark, locate)
    if not np.isfinite(values).all():
        first = int(np.flatnonzero(~np.isfinite(values))[0])
        raise _missing(locate(first), str(values[first]))
    return values


def labels(cells: pd.Series, locate: Locate) -> pd.Series:
    """Whole numbers get one spelling, so that 7, 7.0 and a stored integer are the same label."""
    text = as_text(cells)
    # "NA" can be a real label, such as North America. Only an empty cell is missing.
    if (empty := text == "").any():
        raise _missing(locate(int(np.argmax(empty))), "")
    return text.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)


def label_order(names: list[str]) -> list[str]:
    if all(re.fullmatch(_NUMBER, name) for name in names):
        return sorted(names, key=lambda name: (float(name), name))
    return sorted(names)


def near_twins(names: list[str]) -> list[str]:
    """The first labels that differ only in letter case, spacing or a final full stop."""
    alike: dict[str, list[str]] = {}
    for name in names:
        alike.setdefault(" ".join(name.casefold().rstrip(".").split()), []).append(name)
    return next((twins for twins in alike.values() if len(twins) > 1), [])


def _cast(text: pd.Series) -> np.ndarray | None:
    try:
        return text.astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)
    except (ValueError, TypeError, NotImplementedError):
        return None


def _parse(text: pd.Series, mark: str | None, locate: Locate) -> np.ndarray:
    clean = text.str.normalize("NFKC").str.replace("−", "-").str.lower().replace(_BOOLEANS)
    if mark is None and (unclear := clean.str.fullmatch(_EITHER)).any():
        first = int(np.argmax(unclear))
        raise InputError(
            f"{locate(first)}: the mark in {text.iloc[first]!r} could be decimal or could group "
            "thousands. Save the file with commas between columns and plain decimal points."
        )
    spaced = clean.str.fullmatch(r"[+-]?\d{1,3}(?:[ ']\d{3})+(?:[.,]\d*)?")
    grouped = clean.str.fullmatch(_GROUPED[mark or "."])
    grouping = r"[ '.]" if mark == "," else r"[ ',]"
    clean = clean.mask(spaced | grouped, clean.str.replace(grouping, "", regex=True))
    if mark == ",":
        clean = clean.str.replace(",", ".")
    if not (valid := clean.str.fullmatch(_NUMBER)).all():
        first = int(np.argmin(valid))
        if clean.iloc[first] in _MISSING:
            raise _missing(locate(first), text.iloc[first])
        raise InputError(
            f"{locate(first)}: {text.iloc[first]!r} is not a number. Correct it, or if the column "
            "holds categories, pass it as `{codes: NAME}` under `arguments`."
        )
    return clean.to_numpy(object).astype(float)


def _missing(where: str, cell: str) -> InputError:
    shown = f"is {'NaN' if cell == 'nan' else cell}" if cell else "is empty"
    return InputError(f"{where}: the value {shown}. Fill it in, or remove the row.")
