"""The rows on which a model is tried before the run: all of a small table, part of a large one."""

import numpy as np

_MOST_ROWS, _MOST_CELLS, _FEWEST_ROWS = 2**16, 2**19, 400


class RowSample:
    """Random rows from anywhere in a table, in its order, and those at each column's extremes.

    With `group`, the column of that index, its groups are drawn whole.
    """

    def __init__(self, width: int, group: int | None, most: int = _MOST_ROWS) -> None:
        self._size = max(min(_MOST_CELLS // width, most), _FEWEST_ROWS)
        self._group, self._rng, self._seen = group, np.random.default_rng(0), 0
        # A last column numbers the rows. Those with the lowest lots stay.
        self._drawn = self._extremes = np.zeros((0, width + 1))
        self._lots, self._group_lots, self._bar = np.zeros(0), np.zeros(0), 1.0

    def add(self, rows: np.ndarray) -> None:
        def numbered(at: np.ndarray) -> np.ndarray:
            return np.column_stack([rows[at], self._seen + at])

        ends = np.concatenate([self._extremes, numbered(extremes(rows))])
        self._extremes = ends[extremes(ends[:, :-1])]
        lots = self._draw_lots(rows)
        entering = np.flatnonzero(lots < self._bar)
        self._drawn = np.concatenate([self._drawn, numbered(entering)])
        self._lots = np.concatenate([self._lots, lots[entering]])
        if len(self._lots) > self._size:
            kept = np.argsort(self._lots, kind="stable")[: self._size]
            self._drawn, self._lots = self._drawn[kept], self._lots[kept]
            self._bar = self._lots[-1]
        self._seen += len(rows)

    def rows(self) -> np.ndarray:
        both = np.concatenate([self._drawn, self._extremes])
        return both[np.unique(both[:, -1], return_index=True)[1], :-1]

    def _draw_lots(self, rows: np.ndarray) -> np.ndarray:
        if self._group is None:
            return self._rng.random(len(rows))
        groups = rows[:, self._group].astype(int)
        new = max(groups.max() + 1 - len(self._group_lots), 0)
        self._group_lots = np.append(self._group_lots, self._rng.random(new))
        return self._group_lots[groups]


def extremes(rows: np.ndarray) -> np.ndarray:
    """With a missing cell of each column that has any."""
    gaps = np.isnan(rows)
    if not gaps.any():
        return np.unique([rows.argmin(axis=0), rows.argmax(axis=0)])
    ends = [np.where(gaps, np.inf, sign * rows).argmin(axis=0) for sign in (1, -1)]
    return np.unique([*ends, gaps.argmax(axis=0)])
