"""What answers requests: some of the shards, kept in memory, and the programs compiled for them."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import batched, groupby
from typing import Any

import jax
import numpy as np

from shardwise.core.density import Shard
from shardwise.core.pool import Answer, Job, Pool, Request, unit_slopes
from shardwise.core.space import describe_point
from shardwise.io import storage
from shardwise.models.base import Inspector, Model
from shardwise.numerics.statistics import pack, unpack
from shardwise.pools.devices import OnDevices
from shardwise.pools.evaluation import Evaluation
from shardwise.program.devices import Devices
from shardwise.types import Arrays, Json

_MOST_AT_ONCE = 32


class Worker:
    def __init__(self, model: Model, room: int) -> None:
        """It keeps up to `room` shards, and reads any others again for each request."""
        self.model, self.density, self._room = model, model.likelihood.density, room
        self.shards = model.analysis.shards
        self._evaluation = Evaluation(self.density)
        self._kept: dict[int, Shard] = {}

    def answer(self, request: Request, shards: Sequence[int]) -> Iterator[Answer]:
        fit = len(self._kept.keys() | set(shards)) <= self._room
        for group in batched(shards, _MOST_AT_ONCE if fit else 1):
            loaded = {shard: self._load(shard) for shard in group}
            if request.kind == "inspect":
                yield from (self._inspector(*one, request.arrays) for one in loaded.items())
                continue
            respond = self._evaluate if request.kind == "evaluate" else self._differentiate
            # A shard's rounding must not depend on which others are evaluated beside it.
            for _, alike in groupby(loaded.items(), lambda x: self.density.points_at_once(x[1])):
                yield from respond(request.arrays, dict(alike))

    @cached_property
    def on_devices(self) -> OnDevices | None:
        """The shards on the devices of all the job's processes, if one program serves them all."""
        if not self.model.likelihood.has_alike_shards:
            return None
        return OnDevices(self.density, self._load, self.shards, Devices.for_shards(self.shards))

    @cached_property
    def _inspector(self) -> Inspector:
        return self.model.inspector()

    def _stored(self, shard: int) -> tuple[Arrays, Json]:
        return storage.load(self.model.analysis.likelihood_file(shard))

    def _load(self, shard: int) -> Shard:
        if shard in self._kept:
            return self._kept[shard]
        data, devices = self.model.likelihood.shard(*self._stored(shard)), jax.local_devices()
        if jax.default_backend() != "cpu" and len(devices) > 1:
            data = jax.device_put(data, devices[len(self._kept) % len(devices)])
        else:
            data = jax.device_put(data)
        if len(self._kept) < self._room:
            self._kept[shard] = data
        return data

    def _differentiate(self, asked: Arrays, loaded: dict[int, Shard]) -> Iterator[Answer]:
        given = asked["points"], unpack("slopes", asked), list(loaded.values())
        single = bool(asked.get("single"))
        evaluation = self._evaluation.with_settings(unpack("settings", asked))
        for found in evaluation.gradients(*given, with_first=0 in loaded, single=single):
            yield {"gradients": found}, {}

    def _evaluate(self, asked: Arrays, loaded: dict[int, Shard]) -> Iterator[Answer]:
        points, count = asked["points"], int(asked["gradients"])
        evaluation = self._evaluation.with_settings(unpack("settings", asked))
        shared, found = evaluation.statistics(points, list(loaded.values()))
        shared |= pack("statistics", shared.pop("unsharded"))
        slopes = pack("slopes", unit_slopes(self.density, points[:count]))
        gradients = self._differentiate(asked | {"points": points[:count]} | slopes, loaded)
        for shard, statistics in zip(loaded, found, strict=True):
            # What does not depend on the data is counted once, with the first shard.
            arrays = pack("statistics", statistics) | (shared if shard == 0 else {})
            nan = "rank" in asked and self._blame(shard, asked, shared["log_prior"], arrays)
            yield arrays | (next(gradients)[0] if count else {}), {"nan": nan}

    def _blame(self, shard: int, asked: Arrays, log_prior: np.ndarray, arrays: Arrays) -> Json:
        found = {n: one.reshape(len(one), -1) for n, one in unpack("statistics", arrays).items()}
        is_nan = np.any([np.isnan(one).any(axis=1) for one in found.values()], axis=0)
        infinite = [
            one[:, 0] == np.inf for n, one in found.items() if n.endswith("/log_likelihood")
        ]
        where = np.flatnonzero(np.any([is_nan, *infinite], axis=0) & np.isfinite(log_prior))
        if not len(where):
            return {}
        point = where[asked["rank"][where].argmax()]
        parameters = self.density.prior.constrain(asked["points"][point])
        culprit = self.model.likelihood.blame(parameters, *self._stored(shard))
        what = "NaN" if is_nan[point] else "infinite"
        text = f"in shard {shard}, {culprit} is {what} at {describe_point(parameters)}"
        return {"rank": np.nan_to_num(asked["rank"][point]), "text": text}


class LocalPool(Pool):
    """All shards in this process."""

    def __init__(self, worker: Worker) -> None:
        super().__init__(worker.density)
        self.worker = worker

    def map(self, request: Request) -> Iterator[Answer]:
        return self.worker.answer(request, range(self.worker.shards))

    def call(self, job: Job, given: Arrays) -> Any:
        devices = self.worker.on_devices
        return devices.call(job, given) if devices else super().call(job, given)
