"""Shards dealt to Dask's workers, which keep them. The pool is itself in a task on one of those."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

from distributed import KilledWorker, get_client, get_worker

from shardwise.core.pool import Answer, Pool, Request
from shardwise.errors import ShardwiseError
from shardwise.pools.worker import Worker

_LOOK_SECONDS = 2  # between questions to the scheduler about its workers
_MOST_LOSSES = 10  # of workers, during one request
_LARGE_BYTES = 2**20

type Respond = Callable[[Request, list[int]], list[Answer]]
"""Runs on a worker, and is given all the shards that are now that worker's."""


class DaskPool(Pool):
    """Chains take their steps here, in NumPy, and each gradient is a request."""

    def __init__(
        self, worker: Worker, respond: Respond, idle: Callable[[], AbstractContextManager[Any]]
    ) -> None:
        """While it is `idle`, other tasks may use this process."""
        super().__init__(worker.density)
        self._shards, self._idle, self._client = worker.shards, idle, get_client()
        self._task = get_worker().address, get_worker().get_current_task()
        # As a task's result, it is sent to each worker once, and outlasts the loss of any.
        self._respond = self._client.submit(_same, respond, pure=False)
        self._homes: dict[str, list[int]] = {}
        self._looked_at = -float("inf")
        self._are_settled = bool(worker.model.analysis.description.sampled_effects)

    def map(self, request: Request) -> Iterator[Answer]:
        is_large = sum(one.nbytes for one in request.arrays.values()) > _LARGE_BYTES
        # What is scattered stays in this worker, and the others fetch it without the scheduler.
        sent = self._client.scatter([request], hash=False)[0] if is_large else request
        with self._idle():
            found = self._gathered(sent)
        self.charge(meta["used"] for _, meta in found.values() if "used" in meta)
        return (found.pop(shard) for shard in range(self._shards))

    def _gathered(self, request: Any) -> dict[int, Answer]:
        found: dict[int, Answer] = {}
        for _ in range(_MOST_LOSSES):
            self._look()
            homes = {home: own for home, own in self._homes.items() if own - found.keys()}
            # Were the place only a preference, an idle worker would take the task and its shards.
            futures = {
                home: self._client.submit(
                    _call, self._respond, request, own, workers=[home], pure=False
                )
                for home, own in homes.items()
            }
            for home, future in futures.items():
                if answers := self._awaited(home, future):
                    found |= dict(zip(homes[home], answers, strict=True))
            if len(found) == self._shards:
                return found
        raise ShardwiseError(
            f"Dask lost {_MOST_LOSSES} workers during one request. Give them more memory or time, "
            "or raise `shards`, and run the same command again."
        )

    def _awaited(self, home: str, future: Any) -> list[Answer] | None:
        """None if that worker is lost."""
        while home in self._homes:
            try:
                return future.result(timeout=_LOOK_SECONDS)
            except TimeoutError:
                if future.status == "error":  # the task's own
                    raise
                self._look()
            except KilledWorker:
                break
        future.cancel()
        return None

    def _look(self) -> None:
        if time.monotonic() - self._looked_at < _LOOK_SECONDS:
            return
        running, (here, task) = self._client.processing(), self._task
        if task not in running.get(here, ()):  # Dask cannot stop a task that has started
            raise ShardwiseError("the run has ended, or has given this job to another worker.")
        # A shard that holds the chains' effects moves only if its worker is lost.
        if not (self._are_settled and self._homes and self._homes.keys() <= running.keys()):
            self._homes = deal(self._homes, list(running), self._shards)
        self._looked_at = time.monotonic()
        held = sorted((own, home) for home, own in self._homes.items() if own)
        self.tasks = dict(enumerate({"node": home, "shards": own} for own, home in held))


def deal(homes: dict[str, list[int]], workers: list[str], shards: int) -> dict[str, list[int]]:
    """Even shares, for which as few shards as possible move."""
    dealt = {worker: list(homes.get(worker, [])) for worker in workers}
    by_load = sorted(dealt.values(), key=len, reverse=True)
    shares = [len(range(rank, shards, len(workers))) for rank in range(len(workers))]
    for own, share in zip(by_load, shares, strict=True):
        del own[share:]
    free = sorted(set(range(shards)).difference(*by_load), reverse=True)
    for own, share in zip(by_load, shares, strict=True):
        own[:] = sorted(own + [free.pop() for _ in range(share - len(own))])
    return dealt


def _same(value: Any) -> Any:
    return value


def _call(respond: Respond, request: Request, shards: list[int]) -> list[Answer]:
    return respond(request, shards)
