"""What answers requests: some of the shards, kept in memory, and the programs compiled for them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched, groupby
from typing import Any

import jax
import numpy as np

from shardwise import storage
from shardwise.model.base import Inspector, Model
from shardwise.model.density import describe_point
from shardwise.pools.base import Answer, Pool, Request
from shardwise.storage import Arrays, Json

_MOST_AT_ONCE = 32


class Worker:
    def __init__(self, model: Model, room: int) -> None:
        """It keeps up to `room` shards, and reads any others again for each request."""
        self.model, self.density, self._room = model, model.evaluation.density, room
        self.evaluation = model.evaluation
        self._kept: dict[int, Any] = {}

    def answer(self, request: Request, shards: Sequence[int]) -> Iterator[Answer]:
        fit = len(self._kept.keys() | set(shards)) <= self._room
        for group in batched(shards, _MOST_AT_ONCE if fit else 1):
            loaded = {shard: self._load(shard) for shard in group}
            if request.kind == "inspect":
                yield from (self._inspector(*one, request.arrays) for one in loaded.items())
            else:
                # A shard's rounding must not depend on which others are evaluated beside it.
                for _, alike in groupby(loaded.items(), lambda one: self.density.chunk(one[1])):
                    yield from self._evaluate(request.arrays, dict(alike))

    @cached_property
    def _inspector(self) -> Inspector:
        return self.model.inspector()

    def _load(self, shard: int) -> Any:
        if shard in self._kept:
            return self._kept[shard]
        data = self.density.load(*storage.load(self.model.plan.likelihood_file(shard)))
        devices = jax.local_devices()
        if jax.default_backend() != "cpu" and len(devices) > 1:
            data = jax.device_put(data, devices[len(self._kept) % len(devices)])
        else:
            data = jax.device_put(data)
        if len(self._kept) < self._room:
            self._kept[shard] = data
        return data

    def _evaluate(self, asked: Arrays, loaded: dict[int, Any]) -> Iterator[Answer]:
        points, shards = asked["points"], list(loaded.values())
        shared, found = self.evaluation.statistics(points, shards)
        for (shard, data), statistics in zip(loaded.items(), found, strict=True):
            # What does not depend on the data is counted once, with the first shard.
            arrays = storage.pack("statistics", statistics) | (shared if shard == 0 else {})
            if count := int(asked["gradients"]):
                arrays["gradients"] = self.evaluation.gradients(points[:count], data, shard == 0)
            broken = [np.isnan(one).reshape(len(one), -1).any(1) for one in statistics.values()]
            where = np.flatnonzero(np.any(broken, axis=0) & np.isfinite(shared["log_prior"]))
            worst = where[np.argsort(-asked["rank"][where])[:1]]
            yield arrays, {"nan": self._blame(shard, data, points, *worst) if len(where) else None}

    def _blame(self, shard: int, data: Any, points: np.ndarray, point: int) -> Json:
        parameters = self._constrain(points[point])
        culprit, shown = self.density.blame(parameters, data), describe_point(parameters)
        return {"point": point, "text": f"in shard {shard}, {culprit} is NaN at {shown}"}

    @cached_property
    def _constrain(self) -> Any:
        return jax.jit(lambda x: self.density.constrain(x))


class LocalPool(Pool):
    """All shards in this process."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.density)
        self.worker = worker

    def map(self, request: Request) -> Iterator[Answer]:
        return self.worker.answer(request, range(self.worker.model.plan.shards))
