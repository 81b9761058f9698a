"""Rows to predict for, read with the types and category codes of a finished fit."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

import numpy as np

from shardwise.errors import InputError, suggest
from shardwise.io.tables.binding import Binding
from shardwise.io.tables.field import Field
from shardwise.io.tables.levels import bare
from shardwise.io.tables.table import Table
from shardwise.io.tables.whole import whole_pieces


def typical(rows: np.ndarray, *, every_level: bool) -> list[list[float]]:
    """For each field a middling value, or all the whole numbers that it has in `rows`."""
    found = []
    for column in rows.T:
        values = np.unique(column[~np.isnan(column)])
        is_level = every_level and np.all(values == values.round())
        found.append((values if is_level else values[len(values) // 2 :][:1]).tolist() or [0.0])
    return found


def typical_rows(values: list[list[float]]) -> np.ndarray:
    return np.column_stack([np.resize(one, max(map(len, values))) for one in values])


class NewRows:
    """A typical value holds the place of a cell that is `lacking`. Nothing may depend on it.

    Gaps stay NaN in a column where the fit had them too.
    """

    def __init__(
        self,
        files: list[str],
        binding: Binding,
        expected: list[str],
        values: list[list[float]],
        groups: Mapping[int, range],
        *,
        every_level: bool,
    ) -> None:
        """`groups` are the fields that may go beyond the values which the fit had."""
        self._table = Table(files, expected, totals=False)
        self.where, self._levels = str(self._table.files[0]), dict(binding.levels)
        self._fields = [Field(*field) for field in binding.fields]
        self._open = {
            self._fields[at].name for at in groups if "order" not in self._fields[at].keys
        }
        self.ends = dict.fromkeys(groups, (np.inf, -np.inf))
        """The least and the greatest value of each of those."""
        self.typical = typical_rows(values)
        passed = {int(at) for places in binding.columns.values() for at in np.ravel(places)}
        self._present = [at for at in sorted(passed) if self._table.has(self._fields[at].name)]
        if not self._present:
            raise InputError(
                f"{self.where}: it has none of the model's columns "
                f"({', '.join(one.name for one in self._fields[:20])}). Add those that predict."
            )
        self.count, (is_whole, is_flag) = 0, np.ones((2, len(values)), bool)
        gaps: dict[int, int] = {}
        for rows in self._read():
            for at in (at for at in self._present if np.isnan(rows[:, at]).any()):
                gaps.setdefault(at, self.count + int(np.argmax(np.isnan(rows[:, at]))) + 1)
            self.count += len(rows)
            for at, (least, most) in self.ends.items():
                own = np.nan_to_num(rows[:, at], nan=groups[at][0])
                self.ends[at] = min(least, own.min()), max(most, own.max())
            is_whole &= np.all((rows == rows.round()) | np.isnan(rows), axis=0)
            is_flag &= np.all(np.isin(rows, [0, 1]) | np.isnan(rows), axis=0)
        self.kept_gaps = [at for at in gaps if self._fields[at].keys.get("missing")]
        self.lacking = dict.fromkeys(sorted(passed - set(self._present)), "is absent") | {
            at: f"has a missing cell in row {row:,}"
            for at, row in gaps.items()
            if at not in self.kept_gaps
        }
        for at in (at for at in binding.booleans if not is_flag[at]):
            name = self._fields[at].name
            raise InputError(f"{self.where}: column '{name}' must be true or false, as in the fit.")
        # Ages that were whole numbers in the fit need not be so here.
        integers = [at for at in binding.integers if is_whole[at]]
        self.binding = replace(binding, integers=integers, levels=self._levels)
        for at, known in groups.items():
            if (most := int(self.ends[at][1])) > known[-1] + self.count:
                raise InputError(
                    f"{self.where}, column '{self._fields[at].name}': the fit had no such level "
                    f"as {most}. Number any new groups on from {known[-1] + 1}."
                )
            if every_level:
                values = [
                    *values[:at],
                    [*range(known[0], max(known[-1], most) + 1)],
                    *values[at + 1 :],
                ]
        self.typical = typical_rows(values)

    def pieces(self, size: int) -> Iterator[np.ndarray]:
        return _in_sizes(map(self._held, self._read()), size)

    def first_by_pandas(self, count: int) -> np.ndarray:
        """For the audit."""
        fields = [(one.name, one.coded, one.keys) for one in self._asked()]
        binding = replace(self.binding, fields=fields, integers=[], booleans=[])
        pieces = (
            self._held(self._widened(np.column_stack(list(columns.values()))[:, :-1]))
            for columns in whole_pieces(self._table, binding, count)
        )
        return next(_in_sizes(pieces, count))

    def _asked(self) -> list[Field]:
        """The levels of the fit take the place of any `order`."""
        return [
            replace(one, keys=({} if one.coded else one.keys) | {"missing": True})
            for one in (self._fields[at] for at in self._present)
        ]

    def _read(self) -> Iterator[np.ndarray]:
        codes = {n: {one: at for at, one in enumerate(own)} for n, own in self._levels.items()}
        for file, found in self._table.pieces(self._asked(), codes):
            for name, known in self._levels.items():
                added = list(islice(codes[name], len(known), None))
                if added and name in self._open:
                    self._levels[name] = known + added
                    spelled = set(map(bare, known))  # another spelling is no new group
                    added = [label for label in added if bare(label) in spelled]
                for label in added:
                    raise InputError(
                        f"{self._table.files[file]}, column '{name}': the fit had no level "
                        f"{label!r}, and so has no parameter for it. {suggest(label, known)} "
                        "Correct or remove its rows, or fit again with them."
                    )
            yield self._widened(found)

    def _widened(self, found: np.ndarray) -> np.ndarray:
        rows = self.typical[:1].repeat(len(found), axis=0)
        rows[:, self._present] = found
        return rows

    def _held(self, rows: np.ndarray) -> np.ndarray:
        is_lacking = np.isnan(rows) & np.isin(np.arange(rows.shape[1]), list(self.lacking))
        return np.where(is_lacking, self.typical[0], rows)


def _in_sizes(pieces: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    held = None
    for rows in pieces:
        held = rows if held is None else np.concatenate([held, rows])
        while len(held) >= size:
            yield held[:size]
            held = held[size:]
    if held is not None and len(held):
        yield held
