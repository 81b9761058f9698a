"""A normalizing flow (FlowJAX) behind a linear whitening, fitted to weighted points."""

from dataclasses import dataclass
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

from shardwise.core.gaussian import Gaussian
from shardwise.core.weights import resample

# Sampling an autoregressive flow takes one pass per dimension, and a coupling flow one in all.
_MAX_AUTOREGRESSIVE = 24
_LAYERS = 6
_BATCH = 256
_STEPS_PER_EPOCH = 100
_EPOCHS = 20
_CHUNK = 2048
_GRADIENT_LOSS = 0.25
_MAX_LOG_SCALE = 3.0


@dataclass(frozen=True)
class Flow:
    frame: Gaussian
    network: Any

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        noise = rng.standard_normal((size, len(self.frame.mean)))
        return self.frame.colour(_in_chunks(_transform, self.network, noise))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        white = np.clip(self.frame.whiten(points), -1e15, 1e15)
        values = _in_chunks(_log_density, self.network, white)
        # Far outside its training points the network can overflow, where its density is nil.
        return np.where(np.isfinite(values), values, -np.inf) - self.frame.log_determinant


def fit_flow(
    rng: np.random.Generator,
    points: np.ndarray,
    weights: np.ndarray,
    held_out: np.ndarray,
    gradients: np.ndarray | None = None,
) -> Flow:
    """Maximise the weighted likelihood, and keep the epoch that is best on held-out points.

    `gradients` of the target's log-density (NaN where unknown) add a score-matching loss. Each
    gives d numbers where a weight gives one, so far fewer points fix the flow in high dimensions.
    """
    frame = Gaussian.fit(points, weights)
    white = frame.whiten(points).astype(np.float32)
    slopes = None if gradients is None else (gradients @ frame.root).astype(np.float32)
    test = white[resample(rng, weights * held_out, 2 * _CHUNK)]
    with jax.enable_x64(False):
        network = _new_network(points.shape[1])
        state = jax.jit(_optimiser().init)(_trainable(network)[0])
        best, best_score = network, -np.inf
        for _ in range(_EPOCHS):
            chosen = resample(rng, weights * ~held_out, _STEPS_PER_EPOCH * _BATCH)
            chosen = rng.permutation(chosen).reshape(_STEPS_PER_EPOCH, _BATCH)
            batches = (white[chosen], None if slopes is None else slopes[chosen])
            network, state = _epoch(network, state, batches)
            score = _in_chunks(_log_density, network, test).mean()
            if score > best_score:
                best, best_score = network, score
    return Flow(frame, best)


class _AffineFrom(eqx.Module):
    """Builds the elementwise map y = x exp(s) + t from a network's two outputs."""

    def __call__(self, outputs: jax.Array) -> Affine:
        scale = jnp.exp(_MAX_LOG_SCALE * jnp.tanh(outputs[1] / _MAX_LOG_SCALE))
        return eqx.tree_at(lambda affine: (affine.loc, affine.scale), Affine(), (outputs[0], scale))


@eqx.filter_jit  # run eagerly, each of its hundreds of small operations would be compiled alone
def _new_network(dimension: int) -> Any:
    build = masked_autoregressive_flow if dimension <= _MAX_AUTOREGRESSIVE else coupling_flow
    network = build(
        jax.random.key(0, impl="rbg"),
        base_dist=StandardNormal((dimension,)),  # type: ignore[call-arg]
        flow_layers=_LAYERS,
        nn_width=64,
        nn_activation=jax.nn.silu,
    )

    def is_layer(node: Any) -> bool:
        return isinstance(node, MaskedAutoregressive | Coupling)

    def constructors(tree: Any) -> list[Any]:
        layers = filter(is_layer, jax.tree.leaves(tree, is_leaf=is_layer))
        return [layer.transformer_constructor for layer in layers]

    # FlowJAX's own constructor closes over arrays, which cannot leave a compiled function.
    network = eqx.tree_at(constructors, network, replace_fn=lambda _: _AffineFrom())
    # Small weights start the flow near the identity, which the whitening has made a good guess.
    weights, fixed = _trainable(network)
    return eqx.combine(jax.tree.map(lambda leaf: 0.3 * leaf, weights), fixed)


def _trainable(network: Any) -> Any:
    frozen = lambda leaf: isinstance(leaf, paramax.NonTrainable)  # noqa: E731
    return eqx.partition(network, eqx.is_inexact_array, is_leaf=frozen)


@cache
def _optimiser() -> optax.GradientTransformation:
    rate = optax.cosine_decay_schedule(5e-3, _EPOCHS * _STEPS_PER_EPOCH, alpha=0.02)
    return optax.chain(optax.zero_nans(), optax.clip_by_global_norm(5.0), optax.adam(rate))


def _loss(weights: Any, fixed: Any, points: jax.Array, slopes: jax.Array | None) -> jax.Array:
    log_prob = paramax.unwrap(eqx.combine(weights, fixed)).log_prob
    if slopes is None:
        return -log_prob(points).mean()
    values, own = jax.vmap(jax.value_and_grad(log_prob))(points)
    known = jnp.isfinite(slopes).all(axis=1, keepdims=True)
    misfit = jnp.mean(jnp.where(known, own - jnp.nan_to_num(slopes), 0.0) ** 2, axis=1)
    # The logarithm keeps a few steep points, as in the neck of a funnel, from deciding the fit.
    score_loss = points.shape[1] * jnp.log1p(misfit).sum() / jnp.maximum(known.sum(), 1)
    return _GRADIENT_LOSS * score_loss - values.mean()


@eqx.filter_jit
def _epoch(network: Any, state: Any, batches: Any) -> Any:
    weights, fixed = _trainable(network)

    def step(carry: Any, batch: Any) -> Any:
        weights, state = carry
        updates, state = _optimiser().update(jax.grad(_loss)(weights, fixed, *batch), state)
        return (eqx.apply_updates(weights, updates), state), None

    (weights, state), _ = jax.lax.scan(step, (weights, state), batches)
    return eqx.combine(weights, fixed), state


@eqx.filter_jit
def _transform(network: Any, noise: jax.Array) -> jax.Array:
    return jax.vmap(paramax.unwrap(network).bijection.transform)(noise)


@eqx.filter_jit
def _log_density(network: Any, points: jax.Array) -> jax.Array:
    return network.log_prob(points)


def _in_chunks(function: Any, network: Any, points: np.ndarray) -> np.ndarray:
    padded = np.pad(points.astype(np.float32), ((0, -len(points) % _CHUNK), (0, 0)))
    with jax.enable_x64(False):
        chunks = map(partial(function, network), padded.reshape(-1, _CHUNK, points.shape[1]))
        return np.concatenate(list(chunks), dtype=np.float64)[: len(points)]
