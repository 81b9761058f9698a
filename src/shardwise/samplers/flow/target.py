"""A log-density on a mesh, whose data may be split between devices."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.numerics.devices import DATA, SHARED, SPLIT, Devices
from shardwise.numerics.statistics import is_minimum

type Statistics = dict[str, jax.Array]


@dataclass(frozen=True)
class Target:
    log_density: Callable[[jax.Array, Any], jax.Array]
    """Of points of shape (lane, d), given one device's part of `data`."""
    data: Any = None
    data_as: Any = SHARED


def place_pieces(devices: Devices, load: Callable[[int], Any], count: int) -> Any:
    """Split `count` pytrees of one shape along the data axis. A process loads only its own.

    Returns them stacked, with a mask: copies of the last fill up any device that is short.
    """
    sharding, size = devices.sharding(SPLIT), -(-count // devices.data) * devices.data

    @cache
    def stacked(start: int, stop: int) -> Any:
        pieces = [load(min(index, count - 1)) for index in range(start, stop)]
        return jax.tree.map(lambda *leaves: np.array(leaves), *pieces), np.arange(
            start, stop
        ) < count

    own: Any = sharding.addressable_devices_indices_map((size,))
    parts = [jax.device_put(stacked(*index[0].indices(size)[:2]), d) for d, index in own.items()]

    def join(*arrays: jax.Array) -> jax.Array:
        return jax.make_array_from_single_device_arrays(
            (size, *arrays[0].shape[1:]), sharding, list(arrays)
        )

    return jax.tree.map(join, *parts)


def summed(
    statistics: Callable[[Any, Any], Statistics], parameters: Any, pieces: Any, devices: Devices
) -> Statistics:
    """The statistics of all the data, from one device's part of what `place_pieces` gave.

    Every device of a row gets the same totals, and the same whole gradient through them.
    """
    across = devices.data > 1
    parameters = _fan_out(parameters) if across else parameters
    own, real = pieces
    of_piece = partial(statistics, parameters)
    # With many pieces, computing each twice costs less than keeping them all for the gradient.
    found = jax.lax.map(jax.checkpoint(of_piece) if len(real) > 8 else of_piece, own)
    totals = {}
    for name, values in found.items():
        mask = real.reshape(-1, *[1] * (values.ndim - 1))
        if is_minimum(name):
            least = jax.lax.stop_gradient(jnp.where(mask, values, jnp.inf).min(axis=0))
            totals[name] = jax.lax.pmin(least, DATA) if across else least
        else:
            total = jnp.where(mask, values, 0).sum(axis=0)
            totals[name] = _gather(total) if across else total
    return totals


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
