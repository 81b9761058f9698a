"""A log-density on a mesh, whose data may be split between devices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import numpy as np

from shardwise.inference.hmc.steps import Target
from shardwise.program.chunks import repeat_last
from shardwise.program.devices import DATA, DEALT, SHARED, SPLIT, Devices

_CPU_LANES = 8


@dataclass(frozen=True)
class OnMesh:
    log_density: Callable[[jax.Array, Any], jax.Array]
    """Of points of shape (lane, d), given one device's part of `data`."""
    data: Any = None
    data_as: Any = SHARED

    def programs(self, devices: Devices) -> list[Any]:
        """For values and for gradients, of groups of points that are dealt to the rows."""

        def gradients(points: jax.Array, data: Any) -> jax.Array:
            return jax.grad(lambda x: self.log_density(x, data).sum())(points)

        def over_groups(function: Any, groups: jax.Array, data: Any) -> jax.Array:
            return jax.lax.map(lambda points: function(points, data), groups)

        return [
            jax.jit(devices.manual(partial(over_groups, one), (DEALT, self.data_as), DEALT))
            for one in (self.log_density, gradients)
        ]

    def target(self, devices: Devices, chains: int) -> Target:
        """Each group is computed on its own, so draws do not depend on the number of devices."""
        on_cpu = jax.default_backend() == "cpu"
        lanes = min(chains, _CPU_LANES) if on_cpu else -(-chains // devices.count)
        groups = -(-chains // (lanes * devices.count)) * devices.count

        def call(program: Any, points: np.ndarray) -> np.ndarray:
            found = []
            for own in np.split(points, range(chains, len(points), chains)):
                dealt = devices.deal(repeat_last(own, groups * lanes).reshape(groups, lanes, -1))
                found.append(np.concatenate(devices.fetch(program(dealt, self.data)))[: len(own)])
            return np.concatenate(found)

        values, gradients = (partial(call, one) for one in self.programs(devices))
        return Target(lambda points: {"log_density": values(points)}, gradients)


def place_pieces(devices: Devices, load: Callable[[int], Any]) -> Any:
    """A pytree for each place along the data axis, stacked. A process loads only its own."""
    sharding, load = devices.sharding(SPLIT), cache(load)
    own: Any = sharding.addressable_devices_indices_map((devices.data,))
    parts = [jax.device_put(load(index[0].start or 0), device) for device, index in own.items()]

    def join(*arrays: jax.Array) -> jax.Array:
        shape, stacked = (devices.data, *arrays[0].shape), [one[None] for one in arrays]
        return jax.make_array_from_single_device_arrays(shape, sharding, stacked)

    return jax.tree.map(join, *parts)


def summed(function: Callable[[Any, Any], jax.Array], points: Any, pieces: Any) -> jax.Array:
    """Over all the data, from one device's part of what `place_pieces` gave.

    Every device of a row gets the same total, and the same whole gradient through it.
    """
    return _gather(function(_fan_out(points), jax.tree.map(lambda leaf: leaf[0], pieces)))


# Each device holds the same point and the same total. So the sum over devices is needed where the
# values come together, and for the gradient where the point went out, but not twice.


@jax.custom_vjp
def _fan_out(tree: Any) -> Any:
    return tree


@jax.custom_vjp
def _gather(values: jax.Array) -> jax.Array:
    return jax.lax.psum(values, DATA)


_fan_out.defvjp(lambda tree: (tree, None), lambda _, slope: (jax.lax.psum(slope, DATA),))
_gather.defvjp(lambda values: (jax.lax.psum(values, DATA), None), lambda _, slope: (slope,))
