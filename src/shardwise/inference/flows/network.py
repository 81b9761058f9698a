"""The network of a normalizing flow, from FlowJAX. Its weights are one float32 vector."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import paramax
from flowjax.bijections import Affine, Coupling, MaskedAutoregressive
from flowjax.distributions import StandardNormal
from flowjax.flows import coupling_flow, masked_autoregressive_flow
from jax.sharding import PartitionSpec

from shardwise.program.chunks import in_chunks
from shardwise.program.devices import CHAINS, DATA, SHARED, Devices

# Sampling an autoregressive flow takes one pass per dimension, and a coupling flow one in all.
_MAX_AUTOREGRESSIVE = 24
_LAYERS, _WIDTH, _MOST_LOG_SCALE = 4, 64, 12.0
_STEPS, _MINIBATCH, _RATE = 400, 256, 5e-3
_CHUNK = 320
_EVERY_DEVICE = (CHAINS, DATA)
_PARTS = PartitionSpec(None, _EVERY_DEVICE)
_single = partial(jax.enable_x64, False)


def first_weights(dimension: int) -> np.ndarray:
    """Small ones start the flow near the identity, which the whitening has made a good guess."""
    return 0.3 * np.concatenate([one.ravel() for one in jax.tree.leaves(_parts(dimension)[0])])


def forward(weights: np.ndarray, noise: np.ndarray) -> np.ndarray:
    return _apply("transform", weights, noise)


def inverse(weights: np.ndarray, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The noise behind each point, and the log-determinant of the map to it."""
    return _apply("inverse_and_log_det", weights, points)


def train(
    rng: np.random.Generator,
    weights: np.ndarray,
    points: np.ndarray,
    chances: np.ndarray | None,
    rate: float,
    devices: Devices,
) -> np.ndarray:
    """Each device takes a part of every minibatch, and all end with the same weights."""
    # On 1, 2 and 4 devices a minibatch has the same parts, which are added in the same order.
    parts = -(-4 // devices.mesh.size) * devices.mesh.size
    chosen = rng.choice(len(points), (_STEPS, parts, -(-_MINIBATCH // parts)), p=chances)
    with _single():
        given = devices.share((weights, np.float32(rate)))
        minibatches = devices.put(points[chosen].astype(np.float32), _PARTS)
        return devices.fetch(_training(devices, points.shape[1])(*given, minibatches))


@cache
def _training(devices: Devices, dimension: int) -> Callable[..., jax.Array]:
    slope = jax.grad(lambda weights, x: -_flow(dimension, weights).log_prob(x).mean())
    schedule = optax.warmup_cosine_decay_schedule(0, _RATE, _STEPS // 20, _STEPS, _RATE / 50)
    optimiser = optax.chain(optax.zero_nans(), optax.clip_by_global_norm(5.0), optax.adam(schedule))

    def on_device(weights: jax.Array, rate: jax.Array, minibatches: jax.Array) -> jax.Array:
        def step(state: Any, parts: jax.Array) -> Any:
            own = jax.lax.map(partial(slope, state[0]), parts)
            every = jax.lax.optimization_barrier(jax.lax.all_gather(own, _EVERY_DEVICE, tiled=True))
            change, moments = optimiser.update(sum(every[1:], every[0]) / len(every), state[1])
            return (state[0] + rate * change, moments), None

        return jax.lax.scan(step, (weights, optimiser.init(weights)), minibatches)[0][0]

    return jax.jit(devices.manual(on_device, (SHARED, SHARED, _PARTS), SHARED))


def _apply(method: str, weights: np.ndarray, points: np.ndarray) -> Any:
    with _single():
        found = in_chunks(partial(_compiled, method, weights), points.astype(np.float32), _CHUNK)
    return jax.tree.map(np.float64, found)


@partial(jax.jit, static_argnums=0)
def _compiled(method: str, weights: jax.Array, points: jax.Array) -> Any:
    return jax.vmap(getattr(_flow(points.shape[1], weights).bijection, method))(points)


def _flow(dimension: int, weights: jax.Array) -> Any:
    own, fixed = _parts(dimension)
    leaves, structure = jax.tree.flatten(own)
    pieces = jnp.split(weights, np.cumsum([leaf.size for leaf in leaves])[:-1])
    own = jax.tree.unflatten(
        structure, [p.reshape(leaf.shape) for p, leaf in zip(pieces, leaves, strict=True)]
    )
    return paramax.unwrap(eqx.combine(own, _with_arrays(jnp.asarray, fixed)))


@cache
def _parts(dimension: int) -> Any:
    """What is trained, and the rest, in NumPy."""
    with _single(), jax.core.eval_context():
        network = _with_arrays(np.asarray, _new_network(dimension))
    frozen = lambda leaf: isinstance(leaf, paramax.NonTrainable)  # noqa: E731
    return eqx.partition(network, eqx.is_inexact_array, is_leaf=frozen)


def _with_arrays(convert: Any, tree: Any) -> Any:
    return jax.tree.map(lambda leaf: convert(leaf) if eqx.is_array(leaf) else leaf, tree)


class _AffineFrom(eqx.Module):
    """Builds the elementwise map y = x exp(s) + t from a network's two outputs."""

    def __call__(self, outputs: jax.Array) -> Affine:
        scale = jnp.exp(_MOST_LOG_SCALE * jnp.tanh(outputs[1] / _MOST_LOG_SCALE))
        return eqx.tree_at(lambda affine: (affine.loc, affine.scale), Affine(), (outputs[0], scale))


class _Compressed(eqx.Module):
    """Sees the far tails on a logarithmic scale, and so can follow a funnel's."""

    inner: Any

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.inner(2 * jnp.where(x < 0, -1, 1) * jnp.log(1 + jnp.where(x < 0, -x, x) / 2))


@eqx.filter_jit  # run eagerly, each of its hundreds of small operations would be compiled alone
def _new_network(dimension: int) -> Any:
    is_small = dimension <= _MAX_AUTOREGRESSIVE
    network = (masked_autoregressive_flow if is_small else coupling_flow)(
        jax.random.key(0, impl="rbg"),
        base_dist=StandardNormal((dimension,)),  # type: ignore[call-arg]
        flow_layers=_LAYERS,
        nn_width=_WIDTH,
        nn_activation=jax.nn.silu,
    )

    def is_layer(node: Any) -> bool:
        return isinstance(node, MaskedAutoregressive | Coupling)

    def of_layers(name: str, tree: Any) -> list[Any]:
        return [getattr(one, name) for one in jax.tree.leaves(tree, is_layer) if is_layer(one)]

    # FlowJAX's own constructor closes over arrays, which cannot leave a compiled function.
    constructors = partial(of_layers, "transformer_constructor")
    network = eqx.tree_at(constructors, network, replace_fn=lambda _: _AffineFrom())
    conditioners = partial(of_layers, "masked_autoregressive_mlp" if is_small else "conditioner")
    return eqx.tree_at(conditioners, network, replace_fn=_Compressed)
