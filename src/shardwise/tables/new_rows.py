"""Rows to predict for, read with the types and category codes of a finished fit."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import numpy as np

from shardwise.errors import InputError, suggest
from shardwise.tables.binding import Binding
from shardwise.tables.table import Field, Table


def typical(rows: np.ndarray, *, every_level: bool) -> list[list[float]]:
    """For each field a middling value, or all the whole numbers that it has in `rows`."""
    found = []
    for column in rows.T:
        values = np.unique(column[~np.isnan(column)])
        is_level = every_level and np.all(values == values.round())
        found.append((values if is_level else values[len(values) // 2 :][:1]).tolist() or [0.0])
    return found


class NewRows:
    """A column that is absent or has gaps, as the outcome may, gets a typical value instead."""

    def __init__(
        self, files: list[str], binding: Binding, expected: list[str], values: list[list[float]]
    ) -> None:
        self._table = Table(files, expected)
        self.where, self._levels = str(self._table.files[0]), binding.levels
        self._fields = [Field(*field) for field in binding.fields]
        self.typical = np.column_stack([np.resize(v, max(map(len, values))) for v in values])
        passed = {int(at) for places in binding.columns.values() for at in np.ravel(places)}
        self._present = [at for at in sorted(passed) if self._table.has(self._fields[at].name)]
        self._binding = binding
        if not self._present:
            raise InputError(
                f"{self.where}: it has none of the model's columns "
                f"({', '.join(one.name for one in self._fields[:20])}). Add those that predict."
            )
        self.count, (is_whole, is_flag, is_full) = 0, np.ones((3, len(values)), bool)
        for rows in self._read():
            self.count += len(rows)
            is_whole &= np.all((rows == rows.round()) | np.isnan(rows), axis=0)
            is_flag &= np.all(np.isin(rows, [0, 1]) | np.isnan(rows), axis=0)
            is_full &= ~np.isnan(rows).any(axis=0)
        may_lack = [bool(one.keys.get("missing")) for one in self._fields]
        self._present = [at for at in self._present if is_full[at] or may_lack[at]]
        self.absent = {at: self._fields[at].name for at in sorted(passed - set(self._present))}
        for at in (at for at in binding.booleans if not is_flag[at]):
            name = self._fields[at].name
            raise InputError(f"{self.where}: column '{name}' must be true or false, as in the fit.")
        # Ages that were whole numbers in the fit need not be so here.
        self.binding = replace(binding, integers=[at for at in binding.integers if is_whole[at]])

    def pieces(self, size: int) -> Iterator[np.ndarray]:
        held = self.typical[:0]
        for rows in self._read():
            held = np.concatenate([held, rows])
            while len(held) >= size:
                yield held[:size]
                held = held[size:]
        if len(held):
            yield held

    def another_value(self, at: int) -> float:
        value = self.typical[0, at]
        if at in self._binding.booleans or at in self._binding.integers:
            return float(value - 1 if value > 0 else value + 1)
        return float(1.37 * value + 0.1)

    def _read(self) -> Iterator[np.ndarray]:
        codes = {n: {one: at for at, one in enumerate(own)} for n, own in self._levels.items()}
        fields = [self._fields[at] for at in self._present]
        # The levels of the fit take the place of any `order`.
        fields = [
            replace(one, keys={} if one.coded else one.keys | {"missing": True}) for one in fields
        ]
        for file, found in self._table.pieces(fields, codes):
            for name, known in self._levels.items():
                for label in islice(codes[name], len(known), None):
                    raise InputError(
                        f"{self._table.files[file]}, column '{name}': the fit had no level "
                        f"{label!r}, and so has no parameter for it. {suggest(label, known)} "
                        "Correct or remove its rows, or fit again with them."
                    )
            rows = self.typical[:1].repeat(len(found), axis=0)
            rows[:, self._present] = found
            yield rows
