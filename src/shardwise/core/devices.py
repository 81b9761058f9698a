"""Run one program on every local device at once."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

_AXIS = "devices"


class Devices:
    """The local devices, at most `limit` of them."""

    def __init__(self, limit: int) -> None:
        self.mesh = Mesh(np.array(jax.local_devices()[:limit]), (_AXIS,))
        self.count = self.mesh.size

    def map(self, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """Compile `function(own, shared)`, with the leading axis of `own` dealt to the devices.

        Every device runs the same program whatever their number, so results do not depend on it.
        """

        def on_device(own: Any, shared: Any) -> Any:
            result = function(jax.tree.map(lambda leaf: leaf[0], own), shared)
            return jax.tree.map(lambda leaf: leaf[None], result)

        dealt = PartitionSpec(_AXIS)
        specs = (dealt, PartitionSpec())
        return jax.jit(
            jax.shard_map(
                on_device, mesh=self.mesh, in_specs=specs, out_specs=dealt, check_vma=False
            )
        )

    def deal(self, tree: Any) -> Any:
        return jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec(_AXIS)))

    def share(self, tree: Any) -> Any:
        return jax.device_put(tree, NamedSharding(self.mesh, PartitionSpec()))


def repeat_last(tree: Any, size: int) -> Any:
    """Lengthen the leading axis to `size`, so that a last, short piece needs no new compilation."""
    return jax.tree.map(lambda leaf: leaf[np.minimum(np.arange(size), len(leaf) - 1)], tree)


class Chunked:
    """Applies `function(points, shared)` to any number of points, `chunk` at a time per device."""

    def __init__(self, function: Callable[[Any, Any], Any], chunk: int) -> None:
        self._devices = Devices(jax.local_device_count())
        self._function = self._devices.map(function)
        self._chunk = chunk

    def __call__(self, points: Any, shared: Any = None) -> Any:
        total = len(jax.tree.leaves(points)[0])
        shared = self._devices.share(shared)
        step = self._devices.count * self._chunk
        pieces = [self._piece(points, start, step, shared) for start in range(0, total, step)]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:total], *pieces)

    def _piece(self, points: Any, start: int, step: int, shared: Any) -> Any:
        piece = repeat_last(jax.tree.map(lambda leaf: leaf[start : start + step], points), step)
        piece = jax.tree.map(lambda leaf: leaf.reshape(-1, self._chunk, *leaf.shape[1:]), piece)
        result = self._function(self._devices.deal(piece), shared)
        return jax.tree.map(lambda leaf: np.array(leaf).reshape(step, *leaf.shape[2:]), result)
