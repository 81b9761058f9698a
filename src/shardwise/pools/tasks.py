"""Shards dealt to the processes of one job, which `jax.distributed` joins. The first one leads."""

import socket
from collections import deque
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather

from shardwise import runtime
from shardwise.core.pool import Answer, Job, Pool, Request
from shardwise.inference.hmc import block
from shardwise.io import storage
from shardwise.pools.worker import Worker
from shardwise.types import Arrays

_JOBS: dict[str, Job] = {job.__name__: job for job in [block.steps]}


class TaskPool(Pool):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.density)
        self.worker, self._shards = worker, worker.shards

    def map(self, request: Request) -> Iterator[Answer]:
        _send(request.kind, request.arrays)
        return self._answers(request)

    def call(self, job: Job, given: Arrays) -> Any:
        """Every process runs the same program, whose collectives join them."""
        if not self.worker.model.likelihood.has_alike_shards:
            return super().call(job, given)
        _send(job.__name__, given)
        return self._called(job, given)

    def dismiss(self) -> None:
        _send("stop", {})

    def serve(self) -> None:
        """What every process but the first does, until it is dismissed."""
        while (kind := (asked := _broadcast(b""))[1]["kind"]) != "stop":
            if kind in _JOBS:
                self._called(_JOBS[kind], asked[0])
            else:
                deque(self._answers(Request(kind, asked[0])), maxlen=0)

    def _called(self, job: Job, given: Arrays) -> Any:
        assert self.worker.on_devices
        return self.worker.on_devices.call(job, given)

    def _answers(self, request: Request) -> Iterator[Answer]:
        tasks = jax.process_count()
        shards = range(jax.process_index(), self._shards, tasks)
        own = self.worker.answer(request, shards)
        # A task says where it is once, because chains make many thousands of requests.
        place = {} if self.tasks else {"node": socket.gethostname(), "shards": list(shards)}
        for first in range(0, self._shards, tasks):
            arrays, meta = next(own, ({}, {}))
            meta |= {"used": jax.process_index() and runtime.lap(), "place": place}
            found = _exchange((arrays, meta))
            self.charge(meta["used"] for _, meta in found[1:])
            self.tasks = self.tasks or dict(enumerate(meta["place"] for _, meta in found))
            yield from found[: self._shards - first]


def _send(kind: str, arrays: Arrays) -> None:
    _broadcast(storage.to_bytes(arrays, {"kind": kind}))


def _broadcast(content: bytes) -> Answer:
    """What the first process gave."""
    size = int(broadcast_one_to_all(np.array(len(content))))
    return storage.from_bytes(broadcast_one_to_all(_padded(content, size))[:size].tobytes())


def _exchange(own: Answer) -> list[Answer]:
    """What each process gave."""
    content = storage.to_bytes(*own)
    sizes = process_allgather(np.array(len(content)))
    rows = process_allgather(_padded(content, int(sizes.max())))
    return [storage.from_bytes(row[:size].tobytes()) for row, size in zip(rows, sizes, strict=True)]


def _padded(content: bytes, size: int) -> np.ndarray:
    """To a power of two, because each length is compiled for."""
    return np.frombuffer(content.ljust(2 ** size.bit_length(), b"\0"), np.uint8)
