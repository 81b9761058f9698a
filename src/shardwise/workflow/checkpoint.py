"""Save a sampler's state now and then, so that a killed job loses minutes."""

import time
from pathlib import Path
from typing import Any

import jax

from shardwise import runtime
from shardwise.errors import DamagedFileError
from shardwise.inference import watching
from shardwise.io import records, storage


class Checkpoint(watching.Checkpoint):
    """Of several processes, the first writes it and all read it. A `path` of None saves nothing."""

    def __init__(self, path: Path | None, owner: str = "") -> None:
        """A file saved with another `owner` is ignored."""
        self._path, self._owner, self._saved_at = path, owner, time.monotonic()
        self._interval = runtime.checkpoint_seconds()

    def is_due(self) -> bool:
        is_own = self._path is not None and jax.process_index() == 0
        return is_own and time.monotonic() - self._saved_at >= self._interval

    def save(self, record: Any) -> None:
        if self._path and jax.process_index() == 0:
            records.save(self._path, record, {"owner": self._owner})
        self._saved_at = time.monotonic()

    def load[T](self, kind: type[T]) -> T | None:
        try:
            if self._path and storage.load_meta(self._path).get("owner") == self._owner:
                return records.load(self._path, kind)[0]
        except (FileNotFoundError, DamagedFileError):  # starting again gives the same chains
            pass
        return None

    def remove(self) -> None:
        if self._path:
            self._path.unlink(missing_ok=True)
