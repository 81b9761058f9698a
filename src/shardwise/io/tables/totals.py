"""Refuse a row of totals, which would be fitted as one more observation.

A row counts as the total of others if it is nearer to their sums than chance would put an
observation. A label lowers the evidence needed, and so do further rows that each sum the next run,
as subtotals do. Only a few rows are kept for this, with the running sums before each: the first,
the last, the labelled and the largest. benchmarks/totals.py counts the errors of both kinds.
"""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shardwise.errors import InputError
from shardwise.io.tables.source import Source

_TOTAL = (
    r"(?:(?:sub|grand)[- _]?)?totals?|(?:gesamt|zwischen)?summe|(?:ins)?gesamt|totale|totaal|итого"
    r"|всего|[合小总總][計计]|Σ"
)
_OTHER = "sums?|somme|suma|mean|average|avg|median|all|overall|mittelwert|moyenne"
"""These name real levels too, and so need more from the numbers."""
_WORD = rf"(?:{_TOTAL}|{_OTHER})\W*|.*[ _](?:sub-?)?totals?\W*|(?:sub-?)?totals?[ (:_-].*"
_MOST_COLUMNS, _ROWS_KEPT, _EARLY_ROWS = 12, 48, 5000
_ODDS, _ODDS_IF_LABELLED = 300, 10
"""Against chance, for a row in a likely place. Each other place that is tried raises them."""


class _Row(NamedTuple):
    number: int
    where: str
    label: str | None
    """A word for a total, or empty if the row lacks the name that others have."""
    values: np.ndarray
    before: np.ndarray
    """The sums of the rows above, and those of their squares."""


class Totals:
    """Of one file, or of a whole table. Among more `files`, chance has more tries."""

    def __init__(self, columns: list[int], files: int) -> None:
        self._columns = columns[:: 1 + max(len(columns) - 1, 0) // _MOST_COLUMNS]
        self._odds, self._count = _ODDS * files, 0
        self._labels: Counter[str] = Counter()
        self._sums, self._word_sums = np.zeros((2, 2, len(self._columns)))
        self._rows: list[_Row] = []

    @np.errstate(all="ignore")
    def add(self, matrix: np.ndarray, labels: dict[int, str], source: Source, at: pd.Index) -> None:
        values = np.nan_to_num(matrix[:, self._columns])
        powers, numbers = _powers(values), self._count + np.arange(len(values))
        kept = _kept(numbers, values, list(labels))
        running = self._sums + np.cumsum(np.add.reduceat(powers, kept), axis=0)
        rows = self._rows + [
            _Row(numbers[one], source.row(at[one]), labels.get(one), values[one].copy(), before)
            for one, before in zip(kept, [self._sums, *running], strict=False)
        ]
        labelled = [place for place, row in enumerate(rows) if row.label is not None]
        numbers, values = np.array([r.number for r in rows]), np.array([r.values for r in rows])
        self._rows = [rows[place] for place in _kept(numbers, values, labelled)]
        self._sums, self._count = running[-1], self._count + len(matrix)
        self._word_sums += powers[[one for one, label in labels.items() if label]].sum(axis=0)
        self._labels.update(label[:40] for label in labels.values())

    @np.errstate(all="ignore")
    def check(self) -> None:
        if self._count < 3:
            return
        self._numbers = np.array([row.number for row in self._rows])
        self._values = np.array([row.values for row in self._rows])
        self._before = np.array([row.before for row in self._rows])
        is_rare = self._labels.total() <= 3  # or else it may well be a level like any other
        self._labelled = np.array([is_rare and row.label is not None for row in self._rows])
        self._steps = _steps(self._values)
        by_words = self._named, self._of_each_run, self._pooled
        for test in (*by_words, self._of_all, self._largest, self._chained):
            if row := test():
                raise refusal(row.where, row.label)

    def _named(self) -> _Row | None:
        """A word that one row alone has needs no sums, since a total of rates is not their sum."""
        for row in self._rows:
            is_last = row.number >= max(self._count - 3, 2)
            if row.label and self._labels[row.label[:40]] == 1:
                is_bare = re.fullmatch(rf"(?i)(?:{_TOTAL})\W*", row.label)
                is_odd = self._labels.total() - self._labels[""] <= 3
                if is_bare or (is_odd and (is_last or row.number == 0)):
                    return row
            if row.label == "" and is_last and self._labels[""] <= 3:
                is_mean = np.isclose(row.values, self._sums[0] / self._count, 1e-3, 0)
                if (is_mean & (row.values % 1 != 0)).mean() > 0.5:
                    return row
        return None

    def _of_all(self) -> _Row | None:
        """A row that sums all the others, or half of them if they include subtotals."""
        others = self._sums - _powers(self._values)
        is_end = np.isin(self._numbers, [0, self._count - 1])
        sizes = np.abs(self._values)
        rank = (sizes >= sizes[:, None]).sum(axis=1).min(axis=1, initial=self._count)
        odds = self._odds * np.where(is_end, 1, 3 * rank)
        odds = np.where(self._labelled, _ODDS_IF_LABELLED * self._labels.total(), odds)
        score = np.maximum(
            self._evidence(self._values, others, self._labelled),
            self._evidence(2 * self._values, others, self._labelled) - np.log(30),
        )
        return self._rows[np.argmax(score - np.log(odds))] if (score > np.log(odds)).any() else None

    def _of_each_run(self) -> _Row | None:
        """Rows with a word that each hold the sums or means of the run beside them."""
        words = [at for at, row in enumerate(self._rows) if row.label][:_ROWS_KEPT]
        is_mean = any(
            re.fullmatch(f"(?i)(?:{_OTHER})\\W*", self._rows[at].label or "") for at in words
        )
        for side in (1, -1) if len(words) > 1 else ():
            heads = np.array(words[::side])
            ends = np.append(len(self._rows), heads[:-1])
            skip = side < 0 and self._labels.total() > _ROWS_KEPT  # the last kept is not the last
            runs, lengths = self._runs(heads[int(skip) :], ends[int(skip) :], side)
            values = self._values[heads[int(skip) :]][lengths > 0]
            runs, lengths = runs[lengths > 0], lengths[lengths > 0, None]
            mean = runs[:, 0] / lengths
            spread = np.sqrt((runs[:, 1] / lengths - mean**2).clip(min=0))
            summed = np.abs(values - runs[:, 0]) <= 0.01 * np.abs(values)
            # A total's rate is a mean with unknown weights.
            leeway = (0.05 if is_mean else 1) * spread + 0.51 * self._steps
            averaged = np.abs(values - mean) <= leeway
            telling = 3 * (summed & ~averaged) + (3 if is_mean else 1) * (spread > 2 * self._steps)
            fitting = (summed | averaged).all(axis=0)
            if len(runs) > 1 and telling[:, fitting].sum() >= (7 if fitting.all() else 16):
                return self._rows[words[0]]
        return None

    def _pooled(self) -> _Row | None:
        """Rows with a word that together sum the others, at one or more levels, in any order."""
        words = self._labels.total() - self._labels[""]
        rest, others = self._sums - self._word_sums, self._count - words
        for levels in (1, 2, 3) if 1 < words < 2 * others else ():
            miss = np.maximum(2 * np.abs(self._word_sums[0] / levels - rest[0]), self._steps)
            ratio = np.sqrt(rest[1] / others / (self._word_sums[1] / words))
            chance = miss / np.sqrt(rest[1]) * np.minimum(ratio, 1) ** min(words, 8)
            chance[~(miss <= np.maximum(self._steps, 0.05 * np.abs(rest[0])))] = 1
            if _surprise(chance) > np.log(self._odds):
                return next(row for row in self._rows if row.label)
        return None

    def _largest(self) -> _Row | None:
        """The few largest rows, if they stand out and together sum the others to the last digit."""
        for column in np.abs(self._values.T):
            order = np.argsort(-column)[: min(_ROWS_KEPT, self._count // 2)]
            values, sizes = self._values[order], column[order]
            miss = np.abs(2 * values.cumsum(axis=0) - self._sums[0])
            is_exact = miss <= self._steps + 1e-9 * np.abs(self._sums[0])
            is_exact &= np.abs(self._sums[0]) > 1e-6 * np.abs(values)  # symmetric values give 0 = 0
            chance = np.where(is_exact, np.maximum(2 * miss, self._steps) / np.abs(values), 1)
            is_unlikely = _surprise(chance)[1:-1] > np.log(3 * self._odds)
            if (is_unlikely & (sizes[1:-1] > 1.2 * sizes[2:])).any():
                return self._rows[order[0]]
        return None

    def _chained(self) -> _Row | None:
        """The best series of rows that each sum the rows between it and its neighbour."""
        values, count = self._values, len(self._rows)
        for side in (1, -1):
            heads, ends = np.indices((count, count + 1)).reshape(2, -1)[:, ::side]
            runs, lengths = self._runs(heads, ends, side)
            near = (lengths > 0) & (np.abs(runs[:, 0] / values[heads] - 1) < 0.05).any(axis=1)
            heads, ends, runs, lengths = heads[near], ends[near], runs[near], lengths[near]
            labelled = self._labelled[heads]
            gain = self._evidence(values[heads], runs, labelled)
            gain -= np.log(np.where(labelled, 1, 5) * lengths)
            gain[lengths == 1] = -1  # a group of one row does not end the series
            odds = self._odds * np.where(ends == count, 1, 10 * count)
            odds = np.where(labelled, _ODDS_IF_LABELLED * self._labels.total(), odds)
            best = np.full(count + 1, -np.inf)
            for link in np.flatnonzero(gain > -4):
                score = max(best[ends[link]], -np.log(odds[link])) + gain[link]
                if score > 0:
                    return self._rows[heads[link]]
                best[heads[link]] = max(best[heads[link]], score)
        return None

    def _runs(self, heads: np.ndarray, ends: np.ndarray, side: int) -> tuple[np.ndarray, ...]:
        """The sums and counts of the rows between pairs of kept rows.

        With `side` 1 each end is above its head, and with -1 below. An end past the kept rows
        stands for the table's edge.
        """
        after = self._before + _powers(self._values)
        if side > 0:
            sums = self._before[heads] - np.concatenate([after, [0 * self._sums]])[ends]
            return sums, self._numbers[heads] - np.append(self._numbers, -1)[ends] - 1
        sums = np.concatenate([self._before, [self._sums]])[ends] - after[heads]
        return sums, np.append(self._numbers, self._count)[ends] - self._numbers[heads] - 1

    def _evidence(self, values: np.ndarray, runs: np.ndarray, labelled: np.ndarray) -> np.ndarray:
        """For each row, the log of the odds against an observation so near its run's sums."""
        total, norm = runs[:, 0], np.sqrt(runs[:, 1])
        size, miss = np.maximum(np.abs(total), norm), np.abs(values - total)
        # It is unlikely to be so much larger than the others, and then to come so close.
        chance = np.maximum(2 * miss, self._steps) / size * (norm / size) ** 3
        chance[~(miss < np.where(labelled[:, None], 0.3, 0.05) * np.abs(total))] = 1
        chance[np.isclose(np.abs(total), norm, 1e-6, 0)] = 1  # one term, which is merely repeated
        # A design such as 1, 2, 3, 1, 2, 3 repeats one coincidence.
        chance[((values[:, None] == self._values).sum(axis=1) > 2) & ~labelled[:, None]] = 1
        # The total may have been rounded, or each of its terms. But 1 + 2 + 4 + 8 is not 16.
        terms = np.where(size > 2 * norm, size / norm, 0) * self._steps
        is_rounding = miss <= np.maximum(0.51 * _last_place(values), terms) + 1e-6 * size
        # Related columns come roughly near together, so that counts once.
        roughly = _surprise(chance.min(axis=1, keepdims=True, initial=1)) - np.log(10)
        return np.maximum(_surprise(np.where(is_rounding | labelled[:, None], chance, 1)), roughly)


def refusal(where: str, label: str | None) -> InputError:
    sign = f"{label[:80]!r} seems to mark a row of" if label else "this seems to hold"
    return InputError(
        f"{where}: {sign} totals or averages of other rows. Remove all such rows. If every row is "
        "an observation, set `check_totals: false`."
    )


def row_labels(piece: pd.DataFrame, positions: list[int]) -> dict[int, str]:
    """The rows, by their place in the piece, that are called totals or lack a name."""
    found: dict[int, str] = {}
    for at in positions:
        text = pc.utf8_trim_whitespace(pa.array(piece[at].astype("str"), pa.string()).fill_null(""))
        if 3 * len(blank := np.flatnonzero(pc.equal(text, ""))) <= len(text):
            found = dict.fromkeys(blank.tolist(), "") | found
        worded = np.flatnonzero(pc.match_substring_regex(text, f"(?i)^(?:{_WORD})$"))
        found |= zip(worded.tolist(), text.take(worded).to_pylist(), strict=True)
    return dict(sorted(found.items()))


def _powers(values: np.ndarray) -> np.ndarray:
    return np.stack([values, values**2], axis=1)


def _kept(numbers: np.ndarray, values: np.ndarray, labelled: list[int]) -> np.ndarray:
    """Of a long table's many subtotals, the largest early ones include some neighbours."""
    places, most = np.arange(len(numbers)), _ROWS_KEPT // max(values.shape[1], 1)
    kept = [places[:1], places[numbers < _ROWS_KEPT], places[-3:], places[labelled[:_ROWS_KEPT]]]
    for part in filter(len, (values, values[numbers < _EARLY_ROWS])):
        kept.append(np.argpartition(-np.abs(part), min(most, len(part) - 1), axis=0)[:most].ravel())
    return np.unique(np.concatenate(kept))


def _steps(values: np.ndarray) -> np.ndarray:
    """The spacing of the values that each column can take, such as 0.01 or 5."""
    unit = 10 ** (np.floor(np.log10(np.abs(values).max(axis=0, initial=1e-200))) - 11)
    steps = unit * np.gcd.reduce(np.round(values / unit).astype(np.int64), axis=0).clip(min=1)
    # A design such as `linspace` lies on a coarser grid, which shows in ties or in even gaps.
    gaps = np.diff(np.sort(values, axis=0), axis=0)
    is_tie = gaps <= steps * (steps < 1e6 * unit)
    least = gaps.min(axis=0, where=~is_tie, initial=np.inf)
    is_even = (np.abs(gaps / least - np.round(gaps / least)) < 0.02).mean(axis=0) > 0.7
    is_coarser = (is_even | (is_tie.any(axis=0) & (steps < 1e6 * unit))) & np.isfinite(least)
    return np.where(is_coarser, least, steps)


def _last_place(values: np.ndarray) -> np.ndarray:
    """The place of the last digit that is not zero, such as 100 for 4,200."""
    unit = 10 ** (np.floor(np.log10(np.abs(values).clip(min=1e-200))) - 11)
    digits = np.round(values / unit).astype(np.int64)
    return unit * 10.0 ** (digits[..., None] % 10 ** np.arange(1, 12) == 0).sum(axis=-1)


def _surprise(chance: np.ndarray) -> np.ndarray:
    """Over the columns, of which a row of totals need not sum all."""
    gains = -np.log(3 * np.nan_to_num(chance, nan=1).clip(1e-12, 1))
    return gains.clip(min=0).sum(axis=-1) + gains.clip(max=0).sum(axis=-1).clip(min=-4)
