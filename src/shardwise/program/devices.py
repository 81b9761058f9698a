"""One mesh of devices, with an axis for chains (or points) and an axis for data."""

from collections.abc import Callable, Sequence
from functools import cache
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
    @cache
    def local(cls, limit: int | None = None) -> Self:
        return cls(jax.local_devices()[:limit])

    @classmethod
    def for_shards(cls, shards: int) -> Self:
        """One row, in which the processes take turns. Each has as many devices as it can use."""
        processes = range(jax.process_count())
        each = max(min(jax.local_device_count(), shards // len(processes)), 1)
        own = [jax.local_devices(process_index=process)[:each] for process in processes]
        return cls(np.transpose(own).ravel().tolist(), each * len(processes))

    def __hash__(self) -> int:
        return hash(self.mesh)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Devices) and self.mesh == other.mesh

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

    def split(self, load: Callable[[int], Any]) -> Any:
        """`load` gives a pytree for a place along the data axis, with a first axis of length one.

        A process loads only its own.
        """
        sharding, load = self.sharding(SPLIT), cache(load)
        own: Any = sharding.addressable_devices_indices_map((self.data,))
        parts = [jax.device_put(load(index[0].start or 0), device) for device, index in own.items()]

        def join(*arrays: jax.Array) -> jax.Array:
            shape = (self.data, *arrays[0].shape[1:])
            return jax.make_array_from_single_device_arrays(shape, sharding, list(arrays))

        return jax.tree.map(join, *parts)

    def deal(self, tree: Any) -> Any:
        return self.put(tree, DEALT)

    def share(self, tree: Any) -> Any:
        return self.put(tree, SHARED)

    def fetch(self, tree: Any) -> Any:
        """Whole copies in NumPy, in every process."""
        if not all(x.is_fully_addressable or x.is_fully_replicated for x in jax.tree.leaves(tree)):
            tree = jax.jit(_unchanged, out_shardings=self.sharding(SHARED))(tree)
        return jax.tree.map(np.array, tree)


def agreed(value: float) -> float:
    """The first process's value. Processes that share a mesh must all decide alike."""
    if jax.process_count() == 1:
        return value
    from jax.experimental.multihost_utils import broadcast_one_to_all  # slow to import

    return float(broadcast_one_to_all(np.float64(value)))


def _unchanged(tree: Any) -> Any:
    return tree
