"""One mesh of devices, with an axis for chains (or points) and an axis for data."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

CHAINS, DATA = "chains", "data"
DEALT, SPLIT, SHARED = PartitionSpec(CHAINS), PartitionSpec(DATA), PartitionSpec()


class Devices:
    """`count` rows of chains, each of `data` devices. Neighbours in `devices` share data."""

    def __init__(self, devices: Sequence[Any], data: int = 1) -> None:
        self.mesh = Mesh(np.array(devices).reshape(data, -1).T, (CHAINS, DATA))
        self.count, self.data = len(devices) // data, data

    @classmethod
    def local(cls, limit: int | None = None) -> Self:
        return cls(jax.local_devices()[:limit])

    def map(
        self, function: Callable[[Any, Any], Any], shared: Any = SHARED
    ) -> Callable[[Any, Any], Any]:
        """Compile `function(own, shared)`, with the leading axis of `own` dealt to the rows.

        Every row runs the same program whatever their number, so results do not depend on it.
        """

        def on_device(own: Any, shared: Any) -> Any:
            result = function(jax.tree.map(lambda leaf: leaf[0], own), shared)
            return jax.tree.map(lambda leaf: leaf[None], result)

        return jax.jit(self.manual(on_device, (DEALT, shared), DEALT))

    def manual(self, function: Callable[..., Any], inputs: Any, outputs: Any) -> Callable[..., Any]:
        """`function` sees each device's own part, and communicates only where it says so."""
        return jax.shard_map(
            function, mesh=self.mesh, in_specs=inputs, out_specs=outputs, check_vma=False
        )

    def sharding(self, spec: PartitionSpec) -> NamedSharding:
        return NamedSharding(self.mesh, spec)

    def put(self, tree: Any, spec: PartitionSpec) -> Any:
        """Every process passes the same arrays, and keeps its own part."""
        sharding = self.sharding(spec)
        if sharding.is_fully_addressable:
            return jax.device_put(tree, sharding)
        arrays = jax.tree.map(np.asarray, tree)
        return jax.tree.map(
            lambda a: jax.make_array_from_callback(a.shape, sharding, a.__getitem__), arrays
        )

    def deal(self, tree: Any) -> Any:
        return self.put(tree, DEALT)

    def share(self, tree: Any) -> Any:
        return self.put(tree, SHARED)

    def fetch(self, tree: Any) -> Any:
        """Whole copies in NumPy, in every process."""
        if not self.sharding(SHARED).is_fully_addressable:
            tree = jax.jit(_unchanged, out_shardings=self.sharding(SHARED))(tree)
        return jax.tree.map(np.array, tree)


def _unchanged(tree: Any) -> Any:
    return tree


def points_per_call(bytes_per_point: int, *, on_cpu: int) -> int:
    """On an accelerator, the largest power of two that fills at most a quarter of its memory."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")
    if jax.default_backend() == "cpu" or not memory:
        return on_cpu
    return 2 ** int(np.clip(np.log2(memory / 4 / bytes_per_point), 1, 12))


def repeat_last(tree: Any, size: int) -> Any:
    """Lengthen the leading axis to `size`, so that a last, short piece needs no new compilation."""
    return jax.tree.map(lambda leaf: leaf[np.minimum(np.arange(size), len(leaf) - 1)], tree)


class Chunked:
    """Applies `function(points, shared)` to any number of points, `chunk` at a time per device.

    Each call of the compiled program does `repeat` chunks, which spreads the cost of calling it.
    With `split_over`, `shared` already lies on that mesh, split along its data axis.
    """

    def __init__(
        self,
        function: Callable[[Any, Any], Any],
        chunk: int,
        repeat: int = 1,
        split_over: Devices | None = None,
    ) -> None:
        def in_turn(chunks: Any, shared: Any) -> Any:
            return jax.lax.map(lambda points: function(points, shared), chunks)

        self._devices, self._is_split = split_over or Devices.local(), split_over is not None
        self._function = self._devices.map(in_turn, SPLIT if self._is_split else SHARED)
        self._shape = (self._devices.count, repeat, chunk)

    def __call__(self, points: Any, shared: Any = None) -> Any:
        total = len(jax.tree.leaves(points)[0])
        shared = shared if self._is_split else self._devices.share(shared)
        step = int(np.prod(self._shape))
        pieces = [self._piece(points, start, step, shared) for start in range(0, total, step)]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *pieces)

    def _piece(self, points: Any, start: int, step: int, shared: Any) -> Any:
        piece = repeat_last(jax.tree.map(lambda leaf: leaf[start : start + step], points), step)
        piece = jax.tree.map(lambda leaf: leaf.reshape(self._shape + leaf.shape[1:]), piece)
        result = self._devices.fetch(self._function(self._devices.deal(piece), shared))
        return jax.tree.map(lambda leaf: leaf.reshape(step, *leaf.shape[3:]), result)
