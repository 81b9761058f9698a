"""Save a sampler's state now and then, so that a killed job loses minutes."""

import os
import time
from pathlib import Path

import jax
import numpy as np

from shardwise import storage
from shardwise.errors import DamagedFileError
from shardwise.storage import Arrays


def agreed(value: float) -> float:
    """The first process's value. Processes that share a mesh must all decide alike."""
    if jax.process_count() == 1:
        return value
    from jax.experimental.multihost_utils import broadcast_one_to_all

    return float(broadcast_one_to_all(np.float64(value)))


class Checkpoint:
    """Of several processes, the first writes it and all read it. A `path` of None saves nothing."""

    def __init__(self, path: Path | None, owner: str = "") -> None:
        """A file saved with another `owner` is ignored."""
        self._path, self._owner, self._saved_at = path, owner, time.monotonic()
        self._interval = float(os.environ.get("SHARDWISE_CHECKPOINT_SECONDS", 120))

    def is_due(self) -> bool:
        return (
            self._path is not None and agreed(time.monotonic() - self._saved_at) >= self._interval
        )

    def save(self, arrays: Arrays) -> None:
        if self._path and jax.process_index() == 0:
            storage.save(self._path, arrays, {"owner": self._owner})
        self._saved_at = time.monotonic()

    def load(self) -> Arrays | None:
        try:
            arrays, meta = storage.load(self._path) if self._path else ({}, {})
        except (FileNotFoundError, DamagedFileError):  # starting again gives the same chains
            return None
        return arrays if meta.get("owner") == self._owner else None

    def remove(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
