"""Sort rows into shards on disk, so that no more than a piece is ever in memory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from shardwise import storage


@contextmanager
def spill(
    dealt: Iterator[tuple[np.ndarray, np.ndarray]], shards: int, folder: Path
) -> Iterator[list[storage.Spilled]]:
    """Append each piece's rows to their shards' scratch files, and yield those."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(storage.PARTIAL_SUFFIX, ".", folder) as scratch:
        paths = [Path(scratch, str(shard)) for shard in range(shards)]
        totals, width = np.zeros(shards, dtype=int), 0
        for rows, assigned in dealt:
            counts, width = np.bincount(assigned, minlength=shards), rows.shape[1]
            parts = np.split(rows[np.argsort(assigned, kind="stable")], np.cumsum(counts)[:-1])
            for shard in np.flatnonzero((counts > 0) | (totals.sum() == 0)):
                with paths[shard].open("ab") as file:
                    file.write(parts[shard].astype("<f8").tobytes())
            totals += counts
        yield [storage.Spilled(p, (int(n), width)) for p, n in zip(paths, totals, strict=True)]
