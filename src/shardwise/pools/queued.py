"""Shards that other jobs hold: a request is a file, and a wave of jobs answers it."""

from collections.abc import Iterator

from shardwise.core.pool import Answer, Pool, Request
from shardwise.errors import DamagedFileError
from shardwise.io import storage
from shardwise.pools.worker import LocalPool, Worker


class Pending(Exception):
    """The request has been written. The loop goes on in another job, once it is answered."""


class QueuedPool(Pool):
    def __init__(self, worker: Worker, wave: int) -> None:
        """It has the answers of the wave before, and writes the request of `wave`."""
        super().__init__(worker.density)
        self._worker, self._plan, self._wave = worker, worker.model.analysis, wave

    @property
    def at_hand(self) -> Pool:
        return LocalPool(self._worker)

    def map(self, request: Request) -> Iterator[Answer]:
        for shard in range(self._plan.shards):
            try:
                arrays, meta = storage.load(self._plan.answer_file(self._wave - 1, shard))
            except (FileNotFoundError, DamagedFileError):
                meta = {}
            # A job of a killed run can finish late, with the answer to another request.
            if meta.get("request") != request.identity:
                path = self._plan.request_file(self._wave)
                storage.save(path, request.arrays, {"kind": request.kind})
                raise Pending
            self.charge([meta["used"]])
            yield arrays, meta
