"""Train a flow on all devices at once. Each takes a part of every batch."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import paramax
from jax.sharding import PartitionSpec
from scipy.sparse.csgraph import connected_components

from shardwise.numerics.devices import CHAINS, DATA, SHARED, Devices
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.network import new_network, optimiser, trainable

STEPS = 300
_BATCH = 256
_STRONG = 0.3  # a correlation, or a partial one
_EVERY_DEVICE = (CHAINS, DATA)
_PARTS = PartitionSpec(None, _EVERY_DEVICE)


def frame_for(points: np.ndarray) -> Gaussian:
    """The linear map in front of the flow. It is that of a Student t, so heavy tails do not set it.

    Only strongly correlated parameters are mixed. Mixing the others by their chance correlations
    would blur relations such as a funnel's, which the flow could otherwise learn exactly.
    """
    fit, dimension = Gaussian.fit(points), points.shape[1]
    for _ in range(15):
        distances = np.sum(fit.whiten(points) ** 2, axis=1)
        fit = Gaussian.fit(points, 1 / (1 + distances / max(np.median(distances), 1e-300)))
    scale = np.median(np.sum(fit.whiten(points) ** 2, axis=1)) / dimension or 1.0
    strong = [
        np.abs(m) > _STRONG * np.sqrt(np.outer(np.diag(m), np.diag(m)))
        for m in (fit.covariance, fit.precision)
    ]
    group = connected_components(strong[0] | strong[1])[1]
    return Gaussian.from_covariance(fit.mean, scale * fit.covariance * np.equal.outer(group, group))


class Trainer:
    """The weights are one float32 vector, the same on every device."""

    def __init__(self, dimension: int, devices: Devices, calls: int) -> None:
        """The learning rate decays over `calls` calls of `train`."""
        self.devices = devices
        # On 1, 2 and 4 devices a batch has the same parts, which are added in the same order.
        self._parts = -(-4 // devices.mesh.size) * devices.mesh.size
        with jax.enable_x64(False):
            own, self._fixed = jax.tree.map(
                _on_host, trainable(new_network(dimension, wide_ranging=True))
            )
            leaves, self._structure = jax.tree.flatten(own)
            self._shapes = [leaf.shape for leaf in leaves]
            weights = np.concatenate([leaf.ravel() for leaf in leaves])
            self._optimiser = optimiser(calls * STEPS)
            self.start = weights, jax.tree.map(np.asarray, jax.jit(self._optimiser.init)(weights))
        self._train = jax.jit(devices.manual(self._on_device, (SHARED, _PARTS), SHARED))

    def flow(self, weights: jax.Array) -> Any:
        pieces = jnp.split(weights, np.cumsum([int(np.prod(shape)) for shape in self._shapes])[:-1])
        own = jax.tree.unflatten(self._structure, list(map(jnp.reshape, pieces, self._shapes)))
        with jax.enable_x64(False):
            return paramax.unwrap(eqx.combine(own, jax.tree.map(_on_device, self._fixed)))

    def train(self, rng: np.random.Generator, state: Any, points: np.ndarray) -> Any:
        """`state` is `start` or an earlier result, on the devices. `points` are whitened."""
        chosen = rng.integers(len(points), size=(STEPS, self._parts, -(-_BATCH // self._parts)))
        with jax.enable_x64(False):
            return self._train(state, self.devices.put(points[chosen].astype(np.float32), _PARTS))

    def _on_device(self, state: Any, batches: jax.Array) -> Any:
        slope = jax.grad(lambda weights, points: -self.flow(weights).log_prob(points).mean())

        def step(state: Any, parts: jax.Array) -> Any:
            weights, moments = state
            own = jax.lax.map(lambda points: slope(weights, points), parts)
            slopes = jax.lax.optimization_barrier(
                jax.lax.all_gather(own, _EVERY_DEVICE, tiled=True)
            )
            mean = sum(slopes[1:], slopes[0]) / self._parts
            change, moments = self._optimiser.update(mean, moments)
            return (weights + change, moments), None

        return jax.lax.scan(step, state, batches)[0]


def _on_host(leaf: Any) -> Any:
    return np.asarray(leaf) if eqx.is_array(leaf) else leaf


def _on_device(leaf: Any) -> Any:
    return jnp.asarray(leaf) if eqx.is_array(leaf) else leaf
