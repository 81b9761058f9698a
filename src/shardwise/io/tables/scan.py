"""One pass over a whole table, in bounded memory, for what no single shard can know."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from shardwise.errors import InputError
from shardwise.io.tables import convert
from shardwise.io.tables.binding import Binding
from shardwise.io.tables.cells import Kind
from shardwise.io.tables.levels import ordered_levels
from shardwise.io.tables.sample import RowSample
from shardwise.io.tables.table import Field, Seen, Table

_MOST_ANCHORS = 2000


@dataclass(frozen=True)
class Scan:
    file_rows: np.ndarray
    booleans: list[int]
    """Places in the binding's fields, as are `integers` and `integral`."""
    integers: list[int]
    """The columns of integers, and those of category codes."""
    integral: list[int]
    """The columns of floats whose values are all whole numbers."""
    levels: dict[str, list[str]]
    ordered: list[str]
    """The coded columns whose order is stated, by `order` or by the file."""
    measures: dict[str, str]
    """See `Binding.measures`."""
    group_rows: np.ndarray
    """The number of rows at each level of the column that deals them."""
    sample: np.ndarray
    """See `RowSample`. It holds each column's least and greatest value."""
    anchors: np.ndarray
    """Rows that between them show every value of each column of few whole numbers."""

    def complete(self, binding: Binding) -> Binding:
        """The binding, with what only a pass over the whole table can tell."""
        numbers = {name: _as_numbers(labels) for name, labels in self.levels.items()}
        counting = [
            name for name, one in numbers.items() if np.all(np.diff(one, append=one[-1] + 1) == 1)
        ]
        misread = {
            name: f"The model compares column '{name}' with text, and also computes with it. It "
            "holds numbers, so compare it with a number."
            for name in binding.relabelled
            if not np.isnan(numbers[name]).any()
        }
        return replace(
            binding,
            integers=self.integers,
            booleans=self.booleans,
            levels=self.levels,
            measures=self.measures | misread,
            ordered=sorted({*self.ordered, *counting} - {*binding.relabelled}),
        )


def scan(table: Table, binding: Binding, whole_groups: bool = False) -> Scan:
    fields = [Field(*field) for field in binding.fields]
    codes: dict[str, dict[str, int]] = {}
    seen = [Seen() for _ in fields]
    file_rows = np.zeros(len(table.files), dtype=int)
    integral = np.ones(len(fields), dtype=bool)
    group_rows = np.zeros(0, dtype=int)
    drawn = RowSample(len(fields), binding.dealt_by if whole_groups else None)
    anchors: dict[int, dict[float, np.ndarray]] = {
        at: {} for at in binding.columns.values() if isinstance(at, int)
    }
    for file, rows in table.pieces(fields, codes, seen):
        file_rows[file] += len(rows)
        for at in np.flatnonzero(integral).tolist():
            values = rows[:, at]
            integral[at] = (values == np.round(values)).all() and np.abs(values).max() < 2**53
        drawn.add(rows)
        if binding.dealt_by is not None:
            counts = np.bincount(rows[:, binding.dealt_by].astype(int), minlength=len(group_rows))
            group_rows = counts + np.pad(group_rows, (0, len(counts) - len(group_rows)))
        for at in list(anchors):
            if not integral[at]:
                del anchors[at]
                continue
            first = np.flatnonzero(~pd.Series(rows[:, at]).duplicated())
            values = rows[first, at]
            if len(anchors[at].keys() | set(values)) > _MOST_ANCHORS:
                del anchors[at]
            else:
                anchors[at] = dict(zip(values, rows[first], strict=True)) | anchors[at]

    _require_applied(table, binding, fields, seen)
    shown = [row for by_value in anchors.values() for row in by_value.values()]
    sample = drawn.rows()
    anchor_rows = np.unique(np.array(shown or sample[:1]), axis=0)
    levels, measures = {}, {}
    for at, field in enumerate(fields):
        if not field.coded:
            continue
        passed, found = at in binding.columns.values(), list(codes[field.name])
        groups = whole_groups and at == binding.dealt_by
        where = f"{table.files[0]}, column '{field.name}'"
        levels[field.name] = ordered_levels(where, found, field, seen[at], passed, groups)
        # Codes were given in order of appearance.
        new_codes = pd.Index(levels[field.name]).get_indexer(found)
        for rows in (sample, anchor_rows):
            rows[:, at] = new_codes[rows[:, at].astype(int)]
        if at == binding.dealt_by:
            group_rows = np.bincount(new_codes, group_rows, len(levels[field.name])).astype(int)
        if passed and (remedy := convert.remedy(field.name, found)):
            measures[field.name] = (
                f"{where}: the model does arithmetic on its category codes 0, 1, …, which are not "
                f"its values. {remedy}"
            )

    # Integers past 2**53 have been rounded on their way here.
    kinds = [one.kind if exact else Kind.FLOAT for one, exact in zip(seen, integral, strict=True)]
    return Scan(
        file_rows=file_rows,
        booleans=[at for at, kind in enumerate(kinds) if kind == Kind.BOOLEAN],
        integers=[at for at, kind in enumerate(kinds) if kind == Kind.INTEGER],
        integral=[at for at, kind in enumerate(kinds) if kind == Kind.FLOAT and integral[at]],
        levels=levels,
        ordered=[
            field.name
            for field, one in zip(fields, seen, strict=True)
            if field.coded and ("order" in field.keys or any(one.orders.values()))
        ],
        measures=measures,
        group_rows=group_rows,
        sample=sample,
        anchors=anchor_rows,
    )


def _require_applied(table: Table, binding: Binding, fields: list[Field], seen: list[Seen]) -> None:
    for name, at in binding.columns.items():
        places = [at] if isinstance(at, int) else at
        applied = set().union(*(seen[place].applied for place in places))
        for key in convert.stated(fields[places[0]].keys):
            if key not in applied:
                raise InputError(
                    f"{table.files[0]}: `{key}` under `arguments.{name}` applies to no cell of "
                    f"column '{fields[places[0]].name}'. Correct it, or remove it."
                )


def _as_numbers(labels: list[str]) -> np.ndarray:
    return pd.to_numeric(pd.Series(labels), errors="coerce").to_numpy(float)
