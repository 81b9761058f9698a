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
