"""Shards dealt to the processes of one job, which `jax.distributed` joins. The first one leads."""

import socket
from collections.abc import Iterator

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather

from shardwise import runtime
from shardwise.core.pool import Answer, Pool, Request
from shardwise.io import storage
from shardwise.pools.worker import Worker


class TaskPool(Pool):
    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.density)
        self.worker, self._shards = worker, worker.model.analysis.shards

    def map(self, request: Request) -> Iterator[Answer]:
        _send(request)
        return self._answers(request)

    def dismiss(self) -> None:
        _send(Request("stop", {}))

    def serve(self) -> None:
        """What every process but the first does, until it is dismissed."""
        while (asked := _broadcast(b""))[1]["kind"] != "stop":
            for _ in self._answers(Request(asked[1]["kind"], asked[0])):
                pass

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


def _send(request: Request) -> None:
    _broadcast(storage.to_bytes(request.arrays, {"kind": request.kind}))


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
