"""Sort rows into shards on disk, so that no more than a piece is ever in memory."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from shardwise.io import storage
from shardwise.types import Arrays


@contextmanager
def spill(
    dealt: Iterator[tuple[Arrays, np.ndarray]], shards: int, folder: Path
) -> Iterator[list[dict[str, storage.Spilled]]]:
    """Append the rows of each piece's matrices to their shards' scratch files, and yield those."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(storage.PARTIAL_SUFFIX, ".", folder) as scratch:
        totals, widths = np.zeros(shards, dtype=int), {}
        for matrices, assigned in dealt:
            counts, order = np.bincount(assigned, minlength=shards), assigned.argsort(kind="stable")
            for name, rows in matrices.items():
                widths[name], parts = rows.shape[1], np.split(rows[order], np.cumsum(counts)[:-1])
                for shard in np.flatnonzero((counts > 0) | (totals.sum() == 0)):
                    with Path(scratch, f"{name}{shard}").open("ab") as file:
                        file.write(parts[shard].astype("<f8").tobytes())
            totals += counts
        yield [
            {n: storage.Spilled(Path(scratch, f"{n}{at}"), (size, w)) for n, w in widths.items()}
            for at, size in enumerate(totals.tolist())
        ]
