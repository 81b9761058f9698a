"""A table as pandas reads it, for the audit to check our own reading against.

It takes from that reading only where the header is and what separates the cells. So nothing here
may call `cells`, `convert`, `levels`, `notation` or `records`.
"""

import csv
import io
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial

import numpy as np
import pandas as pd

from shardwise.errors import InputError
from shardwise.io.config.tables import SECONDS
from shardwise.io.tables.binding import Binding
from shardwise.io.tables.source import Source, rows_per_piece
from shardwise.io.tables.table import Table, position
from shardwise.types import Json

type Columns = dict[int, np.ndarray]
_DAY_AND_MONTH = r"^(?:[A-Za-z]+,? )?(\d\d?)[-/. ]+\d\d?[-/. ]+\d{4}"


def whole_columns(table: Table, binding: Binding, *, text: bool = False) -> Columns:
    """Each column by its place in `binding.fields`, and after them the index of each row's file.

    Labels are places in `binding.levels`, so that the columns stack to the rows that
    `Binding.data` takes. With `text` they are strings, and None where pandas sees a gap.
    """
    pieces = list(whole_pieces(table, binding, rows_per_piece(len(binding.fields)), text=text))
    return {place: np.concatenate([piece[place] for piece in pieces]) for place in pieces[0]}


def whole_pieces(
    table: Table, binding: Binding, rows: int, *, text: bool = False
) -> Iterator[Columns]:
    """The same for at most `rows` rows at a time. A workbook is held in memory whole."""
    levels = {name: pd.Index(labels, dtype=object) for name, labels in binding.levels.items()}
    for index, source in enumerate(table.sources()):
        wanted = [(position(source, field[0]), *field) for field in binding.fields]
        numeric = {at: keys for at, _, coded, keys in wanted if not coded}
        habits = cache(partial(_habits, source, numeric))
        for frame in source.whole(sorted({at for at, *_ in wanted}), rows):
            columns = []
            for place, (at, name, coded, keys) in enumerate(wanted):
                if coded:
                    values = _labels(frame[at], keys, levels[name], text)
                else:
                    readings = _readings(frame[at], keys)
                    habit = habits()[at] if len(readings) > 1 else next(iter(readings), "")
                    values = readings.get(habit, np.full(len(frame), np.nan))
                if pd.isna(values).any() and not keys.get("missing"):
                    raise InputError(
                        f"{source.path}, column '{name}': pandas finds a gap, or a value that was "
                        "not there when the table was checked. Run the analysis again, or save "
                        "the table as plain CSV or Parquet."
                    )
                if not (coded and text):
                    # Cast to integers, a fraction that we misread would agree with us.
                    typed = np.nan_to_num(values).astype(binding.dtype(place))
                    values = typed if (typed == values).all() else values
                columns.append(values)
            if len(frame):
                yield dict(enumerate([*columns, np.full(len(frame), index)]))


def _labels(values: pd.Series, keys: Json, levels: pd.Index, text: bool) -> np.ndarray:
    rows, distinct = pd.factorize(values, use_na_sentinel=False)
    labels = _text(pd.Series(distinct)).str.normalize("NFC")
    labels = labels.str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)
    # In rows to predict for, the levels are those of the fit, where `NA` may have been declared.
    if keys.get("missing"):
        labels = labels.where(labels.isin(levels))
    elif "order" not in keys and not getattr(values.dtype, "ordered", False):
        saved = io.StringIO(labels.to_csv(index=False, header=["label"], quoting=csv.QUOTE_ALL))
        labels = labels.mask(pd.read_csv(saved, dtype="str", skip_blank_lines=False).label.isna())
    if text:
        return labels.to_numpy(object, na_value=None)[rows]
    codes = levels.get_indexer(labels.to_numpy(object))
    return np.where(codes < 0, np.nan, codes)[rows]


def _readings(values: pd.Series, keys: Json) -> dict[str, np.ndarray]:
    """The column's numbers under each habit of writing that fits all its cells."""
    if pd.api.types.is_numeric_dtype(values) and not keys.keys() & {"replace", "format", "since"}:
        return {"": values.to_numpy(float, na_value=np.nan)}
    text = _text(values)
    markers = {one.removesuffix(".0"): number for one, number in keys.get("replace", {}).items()}
    replaced = np.full(len(text), np.nan)
    if markers:
        replaced = text.str.replace(r"[.,]0$", "", regex=True).map(markers).to_numpy(float)
    skipped = ~np.isnan(replaced)
    if keys.get("missing"):
        skipped |= text.str.contains(r"(?i)^(?:\D*|.*#.*|Err:.*)$") & ~text.str.fullmatch(
            "(?i)true|false|yes|no"
        )
    text, unit = text[~skipped], keys.get("unit", "")
    is_duration = values.dtype.kind == "m" or (unit in SECONDS and text.str.contains(":").any())
    if "since" in keys or "format" in keys:
        found = _times(text, keys, stored=values.dtype.kind == "M")
    elif is_duration or (unit in SECONDS and text.str.fullmatch(r"-?\d+ days?").all()):
        found = {"": pd.to_timedelta(text, errors="coerce").dt.total_seconds() / SECONDS[unit]}
    else:
        for word in filter(None, [unit, unit[:-1] if unit in SECONDS else ""]):
            text = text.str.replace(word, "")
        found = _numbers(text, keys.get("decimal", ".,"))
    readings = {habit: replaced.copy() for habit in found}
    for habit, numbers in found.items():
        readings[habit][~skipped] = numbers
    return readings


def _numbers(text: pd.Series, marks: str) -> dict[str, pd.Series]:
    with suppress(ValueError):  # the quick way, which serves most columns
        plain = text.astype("float64[pyarrow]").to_numpy(float)
        dotted = text[text.str.contains(".", regex=False)]
        if dotted.empty:
            return {"": plain}
        if "." in marks and not dotted.str.fullmatch(r"[-+]?[1-9]\d?\d?\.\d\d\d").all():
            return {".": plain}
    if not text.str.isascii().all():
        text = text.str.normalize("NFKC").str.replace("−", "-")
    text = text.str.lower().replace({"true": "1", "yes": "1", "false": "0", "no": "0"})
    text = text.str.replace(r"[\s']", "", regex=True).str.replace("d", "e")
    found, is_marked = {}, text.str.contains("[.,]").any()
    for mark in marks if is_marked else ".":
        other = "," if mark == "." else "."
        grouped = rf"[-+]?[1-9]\d?\d?({re.escape(other)}\d\d\d)+({re.escape(mark)}\d*)?"
        if text[text.str.contains(other, regex=False)].str.fullmatch(grouped).all():
            bare = text.str.replace(other, "").str.replace(mark, ".")
            try:
                found[mark if is_marked else ""] = bare.to_numpy(object).astype(float)
            except ValueError:
                continue
    return found


def _times(text: pd.Series, keys: Json, stored: bool) -> dict[str, pd.Series]:
    written = "mixed" if stored else keys.get("format", "mixed")
    if written == "mixed":
        text = text.str.replace("[年月년월] ?", "-", regex=True).str.replace(
            "[日일]", "", regex=True
        )
    start = pd.to_datetime(keys.get("since", "1900-01-01"), utc=True)
    read = partial(pd.to_datetime, format=written, errors="coerce", utc=True)
    found = {"": read(text).dt.as_unit("us")}
    if written == "mixed" and (first := text.str.extract(_DAY_AND_MONTH)[0]).notna().any():
        by_day = found[""].mask(first.notna(), read(text, dayfirst=True).dt.as_unit("us"))
        found = {"day": by_day} | ({} if (first.astype(float) > 12).any() else {"month": found[""]})
    return {h: (one - start).dt.total_seconds() / SECONDS[keys["unit"]] for h, one in found.items()}


def _habits(source: Source, fields: dict[int, Json]) -> dict[int, str]:
    """A column of numbers that can be read in two ways all the way down follows the others."""
    shown: dict[int, str] = {}
    for frame in source.whole(sorted(fields), rows_per_piece(len(fields))):
        for at in fields.keys() - shown.keys():
            if len(readings := _readings(frame[at], fields[at])) == 1 and "" not in readings:
                (shown[at],) = readings
    marks = {mark for at, mark in shown.items() if "decimal" not in fields[at]} & {".", ","}
    usual = "," if marks == {","} else "."
    return {at: shown.get(at, "month" if "since" in keys else usual) for at, keys in fields.items()}


def _text(values: pd.Series) -> pd.Series:
    if values.dtype.kind in "Mm":
        values = values.map(str, na_action="ignore").astype("str").str.removesuffix(" 00:00:00")
    return values.astype("str").fillna("").str.strip()
