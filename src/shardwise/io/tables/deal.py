"""Deal a table's rows into shard files, in memory that does not grow with the table."""

import copy
from collections.abc import Callable, Iterator

import numpy as np

from shardwise.errors import ShardwiseError
from shardwise.io.tables.binding import Binding
from shardwise.io.tables.table import Field, Table
from shardwise.numerics.balance import balance

type Dealer = Callable[[np.ndarray], np.ndarray]
"""Gives the shard of each row in a piece."""


def pieces(table: Table, binding: Binding) -> Iterator[tuple[int, np.ndarray]]:
    """Of a table that `scan` has accepted."""
    table = copy.copy(table)
    table.totals = False
    codes = {
        name: {label: code for code, label in enumerate(labels)}
        for name, labels in binding.levels.items()
    }
    return table.pieces([Field(*field) for field in binding.fields], codes)


def all_rows(table: Table, binding: Binding, count: int) -> np.ndarray:
    rows, end = np.empty((count, len(binding.fields))), 0
    for _, piece in pieces(table, binding):
        if (end := end + len(piece)) <= count:
            rows[end - len(piece) : end] = piece
    if end != count:
        raise ShardwiseError(
            f"{table.files[0]} changed during the run. Run the same command again."
        )
    return rows


def evenly(rng: np.random.Generator, shards: int, column: int | None, strata: int) -> Dealer:
    """Shuffle each piece and deal it round the shards, one stratum after another."""
    turn = np.zeros(strata, dtype=int)
    unseen = np.ones(strata, dtype=bool)
    dealt = 0

    def deal(rows: np.ndarray) -> np.ndarray:
        nonlocal dealt
        stratum = np.zeros(len(rows), int) if column is None else rows[:, column].astype(int)
        order = rng.permutation(len(rows))
        order = order[np.argsort(stratum[order], kind="stable")]
        counts = np.bincount(stratum, minlength=strata)
        starts = np.cumsum(counts) - counts
        # A new stratum starts where the last one stopped, so that small ones do not pile up.
        new = unseen & (counts > 0)
        turn[new], unseen[new] = dealt + starts[new], False
        assigned = np.empty(len(rows), dtype=int)
        assigned[order] = (np.arange(len(rows)) + (turn - starts)[stratum[order]]) % shards
        turn[:] += counts
        dealt += len(rows)
        return assigned

    return deal


def by_group(rng: np.random.Generator, shards: int, column: int, sizes: np.ndarray) -> Dealer:
    assigned = balance(rng, sizes, shards)
    return lambda rows: assigned[rows[:, column].astype(int)]
