"""What answers requests: some of the shards, kept in memory, and the programs compiled for them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched, groupby
from typing import Any

import jax
import numpy as np

from shardwise.core.density import describe_point
from shardwise.core.pool import Answer, Pool, Request
from shardwise.io import storage
from shardwise.models.base import Inspector, Model
from shardwise.types import Arrays, Json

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
                    respond = self._evaluate if request.kind == "evaluate" else self._differentiate
                    yield from respond(request.arrays, dict(alike))

    @cached_property
    def _inspector(self) -> Inspector:
        return self.model.inspector()

    def _load(self, shard: int) -> Any:
        if shard in self._kept:
            return self._kept[shard]
        data = self.density.load(*storage.load(self.model.analysis.likelihood_file(shard)))
        devices = jax.local_devices()
        if jax.default_backend() != "cpu" and len(devices) > 1:
            data = jax.device_put(data, devices[len(self._kept) % len(devices)])
        else:
            data = jax.device_put(data)
        if len(self._kept) < self._room:
            self._kept[shard] = data
        return data

    def _differentiate(self, asked: Arrays, loaded: dict[int, Any]) -> Iterator[Answer]:
        given = asked["points"], storage.unpack("slopes", asked), list(loaded.values())
        for found in self.evaluation.gradients(*given, 0 in loaded, bool(asked.get("quick"))):
            yield {"gradients": found}, {}

    def _evaluate(self, asked: Arrays, loaded: dict[int, Any]) -> Iterator[Answer]:
        points, count = asked["points"], int(asked["gradients"])
        shared, found = self.evaluation.statistics(points, list(loaded.values()))
        first = {"points": points[:count], "slopes/log_likelihood": np.ones(count)}
        gradients = self._differentiate(first, loaded)
        for (shard, data), statistics in zip(loaded.items(), found, strict=True):
            # What does not depend on the data is counted once, with the first shard.
            arrays = storage.pack("statistics", statistics) | (shared if shard == 0 else {})
            nan = "rank" in asked and self._blame(shard, data, asked, shared, statistics)
            yield arrays | (next(gradients)[0] if count else {}), {"nan": nan}

    def _blame(self, shard: int, data: Any, asked: Arrays, shared: Arrays, found: Arrays) -> Json:
        broken = [np.isnan(one).reshape(len(one), -1).any(axis=1) for one in found.values()]
        broken += [found["log_likelihood"] == np.inf] if "log_likelihood" in found else []
        where = np.flatnonzero(np.any(broken, axis=0) & np.isfinite(shared["log_prior"]))
        if not len(where):
            return {}
        point = where[asked["rank"][where].argmax()]
        parameters = self._constrain(asked["points"][point])
        culprit, shown = self.density.blame(parameters, data), describe_point(parameters)
        rank = np.nan_to_num(asked["rank"][point])
        what = "NaN" if np.any(broken[: len(found)], axis=0)[point] else "infinite"
        return {"rank": rank, "text": f"in shard {shard}, {culprit} is {what} at {shown}"}

    @cached_property
    def _constrain(self) -> Any:
        return jax.jit(lambda x: self.density.constrain(x))


class LocalPool(Pool):
    """All shards in this process."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.density)
        self.worker = worker

    def map(self, request: Request) -> Iterator[Answer]:
        return self.worker.answer(request, range(self.worker.model.analysis.shards))
