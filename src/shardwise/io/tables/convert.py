"""Dates, times and quantities: the keys that make them numbers, and advice on which to give."""

import json
import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from shardwise.errors import InputError
from shardwise.io.config.tables import SECONDS
from shardwise.io.tables import cells
from shardwise.io.tables.cells import Kind, Locate
from shardwise.types import Json

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_ISO_DATE = r"\d{4}-\d\d(?:-\d\d(?:[t ].*)?)?"
_DATE = (
    r"(?:[a-z]+,? )?(?:\d{1,4}[-/.]\d{1,2}[-/.]\d{1,4}|\d{1,2}/\d{4}|\d{4}/\d\d"
    rf"|(?:\d{{1,4}}[a-z]{{0,2}}[-/. ]*)?{_MONTH}[-/, ]*\d).*|\d+[-/ ]{_MONTH}|q[1-4][-/ ]\d+"
)
_NUMERIC_DATE = r"^(?:[A-Za-z]+,? )?(\d\d?)[-/. ] ?(\d\d?)[-/. ] ?(\d{4})"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_TIME = r"\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:z|utc|gmt|[-+]\d\d:?\d\d))?"
# pandas fills in whatever is left out, and swaps a month above 12 with the day.
_WHOLE_DATE = (
    rf"(?:[a-z]+,? )?(?:(?:{_DAY}(?: of)?[-/ ]?)?{_MONTH}[-/, ]*\d{{4}}"
    rf"|{_MONTH}[-/ ]+{_DAY}[-/, ]+(?:{_TIME} )?\d{{4}}"
    rf"|\d{{4}}[-/. ](?:0?[1-9]|1[0-2]|{_MONTH})[-/. ]\d\d?)(?:[, :]+(?:at )?{_TIME})?"
)
_DURATION = r"-?(?:\d+ days?,? ?\+?)?\d+:\d\d:\d\d(?:\.\d+)?|-?\d+ days?"
_CLOCK = r"\d+:\d\d.*"
_AMOUNT = r"[-+−]?[.,]?\d(?:[\d.,]*\d)?(?:e[-+]?\d+)?"
_PREFIX = r"[$€£¥]|usd|eur|gbp|chf|ph|(?:hour|day|week|month|year|age)"
_QUANTITY = rf"[-+−(<>=≤≥~≈± ]*(?:{_PREFIX})?[ _]?{_AMOUNT}.*"


def stated(keys: Json) -> list[str]:
    """The keys of which each must apply to some cell, as messages show them."""
    unit = [f"unit: {keys['unit']}"] if "unit" in keys else []
    return unit + [f"replace: {marker}" for marker in keys.get("replace", {})]


def numbers(
    values: pd.Series, keys: Json, notation: str, locate: Locate, applied: set[str]
) -> tuple[np.ndarray, Kind]:
    """A column's numbers under its keys. Those that a cell needed are added to `applied`.

    `notation` is what `Notation.of` gives.
    """
    if not keys.keys() - {"decimal"}:
        return cells.numbers(values, notation, locate)
    converted = np.full(len(values), np.nan)
    if keys.get("missing"):
        is_text = not pd.api.types.is_numeric_dtype(values)
        gaps = (
            cells.is_missing(cells.as_text(values), among_numbers=True)
            if is_text
            else values.isna()
        )
        marked = cells.as_text(values).isin(list(keys["replace"])) if "replace" in keys else False
        there = np.flatnonzero(~gaps | marked)
        others = {key: one for key, one in keys.items() if key != "missing"}
        kind = Kind.FLOAT
        if len(there):
            given = values.iloc[there], others, notation, lambda at: locate(int(there[at])), applied
            converted[there], kind = numbers(*given)
        return converted, kind if len(there) == len(values) else Kind.FLOAT
    if "replace" in keys:
        text = pd.Series(cells.spelled(values))
        for marker, number in keys["replace"].items():
            if (marked := text == cells.spelled(pd.Series([marker]))[0]).any():
                converted[marked] = number
                applied.add(f"replace: {marker}")
    rest = np.flatnonzero(np.isnan(converted))
    if len(rest) == 0:
        return converted, Kind.FLOAT
    values = values.iloc[rest]

    def locate_rest(at: int) -> str:
        return locate(rest[at])

    if _are_times(values, keys):
        converted[rest] = _seconds(values, keys, notation, locate_rest) / SECONDS[keys["unit"]]
        applied.add(f"unit: {keys['unit']}")
    else:
        bare = without_unit(values, keys)
        if bare is not values and (bare != cells.as_text(values)).any():
            applied.add(f"unit: {keys['unit']}")
        converted[rest] = cells.numbers(bare, notation, locate_rest)[0]
    return converted, Kind.FLOAT


def without_unit(values: pd.Series, keys: Json) -> pd.Series:
    if "unit" not in keys or pd.api.types.is_numeric_dtype(values):
        return values
    unit = re.escape(keys["unit"]) + ("?" if keys["unit"] in SECONDS else "")  # 1 day, 2 days
    text = cells.as_text(values).str.replace(rf"^([-+−]?){unit}|{unit}$", r"\1", regex=True)
    return text.str.strip()


def date_signs(text: pd.Series) -> dict[str, pd.Series]:
    """Which dates must have the day first, which the month, and which could have either."""
    text = text[text.str.match(_NUMERIC_DATE)]
    one, two = (
        text.str.replace(f"(?s){_NUMERIC_DATE}.*", part, regex=True).astype("int64[pyarrow]")
        for part in (r"\1", r"\2")
    )
    return {"day": one > 12, "month": two > 12, "?": one != two}


def remedy(column: str, labels: Sequence[str]) -> str | None:
    """How to pass these labels as numbers, if they look like dates, times or quantities."""
    text = pd.Series(list(labels), dtype="str")
    lower, plain = text.str.lower(), cells.is_number(text)
    if plain.all():  # they are codes because the config says so
        return None

    def advice(shown: pd.Series, what: str, keys: str) -> str:
        name = column if column.isidentifier() else json.dumps(column, ensure_ascii=False)
        return (
            f"It holds {what}, such as {text[shown].iloc[0][:80]!r}. Convert them under "
            f"`arguments`, as in `{{column: {name}, {keys}}}`."
        )

    dates = "since: 2024-01-01, unit: days"
    for pattern, what, keys in [
        (_ISO_DATE, "dates", dates),
        (f"{_WHOLE_DATE}|{_NUMERIC_DATE}.*", "dates", dates),
        (_DATE, "dates", f'{dates}, format: "%d/%m/%Y"'),
        (_DURATION, "times", "unit: hours"),
        (_CLOCK, "times", 'unit: hours, format: "%H:%M"'),
    ]:
        if (matching := lower.str.fullmatch(pattern)).mean() >= 0.5:
            return advice(matching, what, keys)
    quantities = lower.str.fullmatch(_QUANTITY)
    if not plain.any() and quantities.mean() < 0.5:
        return None
    units = text.str.replace(f"(?i){_AMOUNT}", "", n=1, regex=True).str.strip()
    with_unit = quantities & units.str.fullmatch(r"[^\d<>=≤≥~≈±()+−*-][^\d()]*")
    if with_unit.any() and units[with_unit].nunique() == 1:
        unit = json.dumps(units[with_unit].iloc[0], ensure_ascii=False)
        return advice(with_unit, "numbers with a unit", f"unit: {unit}")
    marker = json.dumps(text[~plain].iloc[0][:80], ensure_ascii=False)
    return advice(~plain, "numbers with units or markers", f"replace: {{{marker}: NUMBER}}")


def _are_times(values: pd.Series, keys: Json) -> bool:
    if keys.get("unit") not in SECONDS:
        return False
    if "since" in keys or "format" in keys or values.dtype.kind in "Mm":
        return True
    # "5 hours" under `unit: hours` is a quantity like any other.
    text = cells.as_text(values)
    return bool(text.str.contains(":").any() or text.str.fullmatch(_DURATION).all())


def _read_times(text: pd.Series, written: str) -> pd.Series:
    return pd.to_datetime(text, format=written, errors="coerce", utc=True).dt.as_unit("us")


def _dates(given: pd.Series, first: str) -> pd.Series:
    """In any spelling that leaves no doubt, given whether the day or the month comes `first`."""
    if given.dtype.kind == "M":
        return _read_times(given, "ISO8601")
    text = given.str.replace(
        _NUMERIC_DATE, r"\3-\2-\1" if first == "day" else r"\3-\1-\2", regex=True
    )
    text = text.str.replace(
        r"^(\d{4})[年년] ?(\d\d?)[月월] ?(\d\d?)[日일]", r"\1-\2-\3", regex=True
    )
    times = _read_times(text.where(text.str.match(r"\d")), "ISO8601")  # pandas would take "now"
    rest = text[times.isna()]
    rest = rest[rest.str.fullmatch(_WHOLE_DATE, case=False)]
    times[rest.index] = _read_times(rest, "mixed")
    return times


def _seconds(values: pd.Series, keys: Json, notation: str, locate: Locate) -> np.ndarray:
    """Times that name no zone are taken as they read, which is to say as UTC."""
    written = keys.get("format")
    if values.dtype.kind == "M" and "since" not in keys:
        raise InputError(f"{locate(0)}: it holds dates. Add `since`, the date to count from.")
    if values.dtype.kind == "m" and "since" in keys:
        raise InputError(f"{locate(0)}: it holds lengths of time, not dates. Remove `since`.")
    if values.dtype.kind in "Mm" and written:
        raise InputError(
            f"{locate(0)}: its times are stored as such, not as text. Remove `format`."
        )
    given = values if values.dtype.kind in "Mm" else cells.as_text(values)
    if "since" in keys or written:
        try:
            times = _read_times(given, written) if written else _dates(given, notation)
        except (ValueError, re.error) as error:
            raise InputError(f"{locate(0)}: its `format` is not valid ({error}).") from None
        # A time of day is read as one on the first day of 1900.
        start = pd.to_datetime(keys.get("since", "1900-01-01"), utc=True)
        elapsed = times - start
    elif values.dtype.kind == "m":
        elapsed = values
    else:
        elapsed = pd.to_timedelta(given.where(given.str.fullmatch(_DURATION)), errors="coerce")
    if (unread := elapsed.isna()).any():
        first = int(np.argmax(unread))
        text = cells.as_text(values.iloc[[first]])
        cell = text.iloc[0]
        if cells.is_missing(text, among_numbers=True).all():
            raise cells.missing(locate(first), cell)
        form = f"the form {written or '12:00:00'}"
        if "since" in keys and not written:
            form = "a clear form, such as 2024-01-31 12:00 or 31 Jan 2024"
        raise InputError(
            f"{locate(first)}: {cell[:80]!r} is not a time of {form}. Correct it, or say how it is "
            'written with `format`, such as "%d/%m/%y" or "%H:%M". Dates need `since`.'
        )
    return elapsed.dt.total_seconds().to_numpy(float)
