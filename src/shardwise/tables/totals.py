"""Refuse a row of totals under a table, which would be fitted as one more observation."""

import re

import numpy as np

from shardwise.tables.source import LAST_ROWS, Source

_WORD = re.compile(
    r"(?:.* )?(?:sub-?)?totals?\W*|totals? (?:\(.*|of .*|for .*|all.*)"
    r"|(?:sums?|mean|average|avg|median|all|overall|summe|gesamt|somme|totale|totaal|合[計计])\W*",
    re.IGNORECASE,
)
_ROWS_SEARCHED = 3


class Totals:
    """Running sums of one file's columns of numbers."""

    def __init__(self, columns: int) -> None:
        self._sums, self._nonzero, self._largest = np.zeros((3, columns))
        self._count = 0
        # The latest rows. The very last is not in the sums yet.
        self._recent, self._lines = np.zeros((0, columns)), np.zeros(0, int)

    def add(self, rows: np.ndarray, lines: np.ndarray) -> None:
        for part in (self._recent[-1:], rows[:-1]):
            with np.errstate(over="ignore", invalid="ignore"):
                self._sums += part.sum(axis=0)
            self._nonzero += np.count_nonzero(part, axis=0)
            self._largest = np.maximum(self._largest, np.abs(part).max(axis=0, initial=0))
            self._count += len(part)
        self._recent = np.concatenate([self._recent, rows[-LAST_ROWS:]])[-LAST_ROWS:]
        self._lines = np.append(self._lines, lines)[-_ROWS_SEARCHED:]

    def check(self, source: Source) -> None:
        if source.ending is None or self._count < 2:
            return
        rows = [list(row.values()) for row in source.ending.to_pylist()]
        advice = "Remove it, or if it is an observation, move it to the top."
        for back in range(min(_ROWS_SEARCHED, self._count - 1), 0, -1):
            at, label = next((at, cell) for at, cell in enumerate(rows[-back]) if cell)
            if _WORD.fullmatch(label) and all(row[at] != label for row in rows[:-back]):
                problem = f"{label!r} seems to mark a row of totals or averages. {advice}"
                raise source.refusal(self._lines[-back], problem)
        if self._adds_up(rows):
            problem = f"this seems to hold the totals or averages of the rows above. {advice}"
            raise source.refusal(self._lines[-1], problem)

    def _adds_up(self, rows: list[list[str]]) -> bool:
        """Small counts add up by chance, so the fewer the other signs, the more rows it takes."""
        last = self._recent[-1]

        def equals(values: np.ndarray, tolerance: float) -> np.ndarray:
            return np.isclose(last, values, rtol=tolerance, atol=0) & (last != 0)

        for at, label in enumerate(rows[-1]):
            if _WORD.fullmatch(label):  # each group may have its own total
                labels = [row[at] for row in rows[-2::-1]] + [label]
                group = self._recent[:-1][::-1][: labels.index(label)]
                if len(group) > 1 and equals(group.sum(axis=0), 1e-3).any():
                    return True
        large = np.abs(last) > self._largest
        unlabelled = not rows[-1][0] and all(row[0] for row in rows[:-1])
        if unlabelled or any(map(_WORD.fullmatch, rows[-1])):
            averaged = equals(self._sums / self._count, 1e-3) & (last != np.round(last))
            return bool((averaged | (large & equals(self._sums, 1e-3))).any())
        summed = large & equals(self._sums, 1e-9)
        return bool(self._nonzero[summed].sum() >= 8 and (self._nonzero[summed] > 2).all())
