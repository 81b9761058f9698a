"""A density's compiled programs, applied to any number of points and of loaded shards."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from shardwise.core.density import Density, Shard, statistics, weighted_sum
from shardwise.program import chunks
from shardwise.program.chunks import in_chunks, in_threads
from shardwise.types import Arrays, Values

_WORTH_THREADS = 100_000  # numbers in a shard, times points


class Evaluation:
    """The work that needs no data is a program of its own, which all shards and jobs share."""

    def __init__(self, density: Density) -> None:
        self.density = jax.device_put(density)
        self._sizes: dict[Any, int] = {}

    def with_settings(self, settings: Arrays) -> "Evaluation":
        other = copy.copy(self)
        other.density = self.density.with_settings(settings)
        return other

    def statistics(
        self, points: np.ndarray, shards: Sequence[Shard]
    ) -> tuple[dict[str, Any], list[Arrays]]:
        """The `log_prior`, `parameters` and `unsharded` statistics, and those of each shard."""

        def at(points: np.ndarray) -> Any:
            shared, prepared = self.density.prepared(points)
            terms = self.density.terms
            return shared, self._each(lambda k: _statistics(terms, prepared, shards[k]), shards)

        def needed(some: np.ndarray, shard: Shard) -> int:
            prepared = jax.eval_shape(Density.prepared, self.density, some)[1]
            before = chunks.bytes_needed(Density.prepared, self.density, some)
            return before + chunks.bytes_needed(_statistics, self.density.terms, prepared, shard)

        return in_chunks(at, points, self._size("statistics", points, shards, needed))

    def gradients(
        self,
        points: np.ndarray,
        slopes: Arrays,
        shards: Sequence[Shard],
        *,
        with_first: bool,
        single: bool = False,
    ) -> list[np.ndarray]:
        """Each shard's part of the log-posterior's gradient.

        The first of all shards takes on the prior, and the terms that have no shards.
        """
        density = self.density.in_single_precision() if single else self.density

        def at(given: Any) -> Any:
            def of_shard(k: int) -> jax.Array:
                return _gradients(*given, density, shards[k], with_first and k == 0)

            return self._each(of_shard, shards)

        def needed(some: Any, shard: Shard) -> int:
            return chunks.bytes_needed(_gradients, *some, density, shard, False)

        return in_chunks(at, (points, slopes), self._size(single, (points, slopes), shards, needed))

    def _size(self, kind: Any, given: Any, shards: Sequence[Shard], needed: Any) -> int:
        """The points in a call, for a request with those `given`."""
        usual = self.density.points_at_once(shards[0])
        if chunks.on_cpu():
            return usual
        wanted = chunks.points_wanted(usual, len(jax.tree.leaves(given)[0]))
        largest = max(shards, key=_numbers)
        if (key := (kind, wanted, _numbers(largest))) not in self._sizes:
            self._sizes[key] = chunks.points_per_call(
                usual, wanted, lambda size: needed(chunks.repeat_last(given, size), largest)
            )
        return self._sizes[key]

    def _each(self, function: Callable[[int], Any], shards: Sequence[Shard]) -> list[Any]:
        is_large = _numbers(shards[0]) * self.density.points_at_once(shards[0]) > _WORTH_THREADS
        return list((in_threads if is_large else map)(function, range(len(shards))))


def _numbers(shard: Shard) -> int:
    return sum(leaf.size for leaf in jax.tree.leaves(shard))


_statistics = jax.jit(statistics)


@jax.jit
@jax.grad
def _gradients(points: Any, slopes: Values, density: Density, shard: Shard, is_first: Any) -> Any:
    @jax.checkpoint
    def of_the_rest(points: jax.Array) -> jax.Array:
        unsharded = density.unsharded(density.prepare(density.constrain(points)))
        return density.log_prior(points).sum() + weighted_sum(slopes, unsharded)

    found = statistics(density.terms, density.prepare(density.constrain(points)), shard)
    return weighted_sum(slopes, found) + jax.lax.cond(is_first, of_the_rest, lambda _: 0.0, points)
