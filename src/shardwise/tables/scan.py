"""One pass over a whole table, in bounded memory, for what no single shard can know."""

from dataclasses import dataclass

import numpy as np

from shardwise.tables.binding import Binding
from shardwise.tables.cells import label_order
from shardwise.tables.sample import RowSample
from shardwise.tables.table import Field, Table

_MOST_ANCHORS = 2000


@dataclass(frozen=True)
class Scan:
    file_rows: np.ndarray
    integral: np.ndarray
    levels: dict[str, list[str]]
    group_rows: np.ndarray
    """The number of rows at each level of the column that deals them."""
    sample: np.ndarray
    """See `RowSample`. It holds each column's least and greatest value."""
    anchors: np.ndarray
    """Rows that between them show every value of each column of few whole numbers."""


def scan(table: Table, binding: Binding, whole_groups: bool = False) -> Scan:
    fields = [Field(*field) for field in binding.fields]
    codes: dict[str, dict[str, int]] = {}
    file_rows = np.zeros(len(table.files), dtype=int)
    integral = np.ones(len(fields), dtype=bool)
    group_rows = np.zeros(0, dtype=int)
    drawn = RowSample(len(fields), binding.dealt_by if whole_groups else None)
    anchors: dict[int, dict[float, np.ndarray]] = {
        at: {} for at in binding.columns.values() if isinstance(at, int)
    }
    for file, rows in table.pieces(fields, codes):
        file_rows[file] += len(rows)
        integral &= np.all((rows == np.round(rows)) & (np.abs(rows) < 2**53), axis=0)
        drawn.add(rows)
        if binding.dealt_by is not None:
            counts = np.bincount(rows[:, binding.dealt_by].astype(int), minlength=len(group_rows))
            group_rows = counts + np.pad(group_rows, (0, len(counts) - len(group_rows)))
        for at in list(anchors):
            values, first = np.unique(rows[:, at], return_index=True)
            if not integral[at] or len(anchors[at].keys() | set(values)) > _MOST_ANCHORS:
                del anchors[at]
            else:
                anchors[at] = dict(zip(values, rows[first], strict=True)) | anchors[at]

    # Codes were given in order of appearance. Renumber them in sorted order.
    levels = {name: label_order(list(known)) for name, known in codes.items()}
    old_codes = {name: [codes[name][label] for label in levels[name]] for name in levels}
    shown = [row for by_value in anchors.values() for row in by_value.values()]
    sample = drawn.rows()
    anchor_rows = np.unique(np.array(shown or sample[:1]), axis=0)
    for at, field in enumerate(fields):
        if field.coded:
            for rows in (sample, anchor_rows):
                rows[:, at] = np.argsort(old_codes[field.name])[rows[:, at].astype(int)]
    if binding.dealt_by is not None:
        group_rows = group_rows[old_codes[fields[binding.dealt_by].name]]
    return Scan(file_rows, integral, levels, group_rows, sample, anchor_rows)
