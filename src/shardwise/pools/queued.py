"""Shards that other jobs hold: a request is a file, and a wave of jobs answers it."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from shardwise.core.pool import Answer, Job, Pool, Request
from shardwise.errors import DamagedFileError
from shardwise.io import storage
from shardwise.pools.worker import LocalPool, Worker
from shardwise.types import Arrays


class Pending(Exception):
    """The request has been written. The loop goes on in another job, once it is answered."""


class QueuedPool(Pool):
    def __init__(self, worker: Worker, answer: Callable[[int], Path], request: Path) -> None:
        """It has each shard's `answer` from the wave before, and writes the next `request`."""
        super().__init__(worker.density)
        self._worker, self._answer, self._request = worker, answer, request

    def map(self, request: Request) -> Iterator[Answer]:
        wanted = identity(request)
        for shard in range(self._worker.shards):
            try:
                arrays, meta = storage.load(self._answer(shard))
            except (FileNotFoundError, DamagedFileError):
                meta = {}
            # A job of a killed run can finish late, with the answer to another request.
            if meta.get("request") != wanted:
                storage.save(self._request, request.arrays, {"kind": request.kind})
                raise Pending
            self.charge([meta["used"]])
            yield arrays, meta

    def call(self, job: Job, given: Arrays) -> Any:
        """Chains need an answer at every step, so this job loads all the shards."""
        return LocalPool(self._worker).call(job, given)


def identity(request: Request) -> str:
    return storage.digest(request.kind, storage.array_hashes(request.arrays))
