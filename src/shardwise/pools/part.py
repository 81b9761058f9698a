"""Part of the data, in this process, scaled up to stand for all of it."""

from collections.abc import Callable, Iterator

import jax

from shardwise.core.density import Density, Shard
from shardwise.core.pool import Answer, Pool, Request, unit_slopes
from shardwise.numerics.statistics import pack, unpack
from shardwise.pools.evaluation import Evaluation
from shardwise.types import Arrays

type Inspect = Callable[[Shard, Arrays], Answer]


class Part(Pool):
    """For a density that `is_sum`."""

    def __init__(
        self, density: Density, shard: Shard, share: float = 1.0, inspect: Inspect | None = None
    ) -> None:
        super().__init__(density)
        self.share, self._shard = share, jax.device_put(shard)
        self._evaluation, self._inspect = Evaluation(density), inspect

    def map(self, request: Request) -> Iterator[Answer]:
        if request.kind == "inspect" and self._inspect:
            yield self._inspect(self._shard, request.arrays)
            return
        asked, points = request.arrays, request.arrays["points"]
        evaluation = self._evaluation.with_settings(unpack("settings", asked))
        found, slopes = dict[str, object](), unpack("slopes", asked)
        if request.kind == "evaluate":
            shared, [own] = evaluation.statistics(points, [self._shard])
            found = pack("statistics", shared.pop("unsharded") | self._scaled(own)) | shared
            points = points[: int(asked["gradients"])]
            slopes = unit_slopes(self.density, points)
        if len(points):
            given = points, self._scaled(slopes), [self._shard]
            [found["gradients"]] = evaluation.gradients(*given, with_first=True)
        yield found, {"nan": None}  # type: ignore[misc]

    def _scaled(self, values: Arrays) -> Arrays:
        return {
            name: one / self.share if name.partition("/")[0] in self._shard else one
            for name, one in values.items()
        }
