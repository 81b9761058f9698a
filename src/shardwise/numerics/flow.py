"""A normalizing flow behind a linear whitening, fitted to weighted points."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import paramax

from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.network import new_network, optimiser, trainable
from shardwise.numerics.weights import resample

_BATCH = 256
_STEPS_PER_EPOCH = 100
_EPOCHS = 20
_EPOCHS_FROM_START = 10
_CHUNK = 2048
_GRADIENT_LOSS = 0.25


@dataclass(frozen=True)
class Flow:
    frame: Gaussian
    network: Any

    def to_arrays(self) -> dict[str, np.ndarray]:
        leaves = jax.tree.leaves(trainable(self.network)[0])
        numbered = {str(index): np.asarray(leaf) for index, leaf in enumerate(leaves)}
        return {"mean": self.frame.mean, "root": self.frame.root, **numbered}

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
    *,
    start: dict[str, np.ndarray] | None = None,
) -> Flow:
    """Maximise the weighted likelihood, and keep the epoch that is best on held-out points.

    `gradients` of the target's log-density (NaN where unknown) add a score-matching loss. Each
    gives d numbers where a weight gives one, so far fewer points fix the flow in high dimensions.
    `start` is an earlier flow's arrays. It is trained further, unless the points have moved away.
    """
    frame = Gaussian.fit(points, weights)
    if start and _is_near(Gaussian(start["mean"], start["root"]), frame):
        frame = Gaussian(start["mean"], start["root"])
    else:
        start = None
    white = frame.whiten(points).astype(np.float32)
    slopes = None if gradients is None else (gradients @ frame.root).astype(np.float32)
    test = white[resample(rng, weights * held_out, 2 * _CHUNK)]
    with jax.enable_x64(False):
        network, epochs, best_score = new_network(points.shape[1]), _EPOCHS, -np.inf
        if start:
            own, fixed = trainable(network)
            leaves = [jnp.asarray(start[str(index)]) for index in range(len(start) - 2)]
            network = eqx.combine(jax.tree.unflatten(jax.tree.structure(own), leaves), fixed)
            epochs, best_score = _EPOCHS_FROM_START, _in_chunks(_log_density, network, test).mean()
        best, state = network, jax.jit(_optimiser().init)(trainable(network)[0])
        # From a start, the later part of the schedule is run, with its lower rates.
        skipped = jnp.array((_EPOCHS - epochs) * _STEPS_PER_EPOCH, jnp.int32)
        state = eqx.tree_at(lambda state: state[2][1].count, state, skipped)
        for _ in range(epochs):
            chosen = resample(rng, weights * ~held_out, _STEPS_PER_EPOCH * _BATCH)
            chosen = rng.permutation(chosen).reshape(_STEPS_PER_EPOCH, _BATCH)
            batches = (white[chosen], None if slopes is None else slopes[chosen])
            network, state = _epoch(network, state, batches)
            score = _in_chunks(_log_density, network, test).mean()
            if score > best_score:
                best, best_score = network, score
    return Flow(frame, best)


def _is_near(earlier: Gaussian, frame: Gaussian) -> bool:
    stretch = np.linalg.svd(earlier.inverse_root @ frame.root, compute_uv=False)
    return bool(
        np.abs(np.log(stretch)).max() < 0.7 and np.abs(earlier.whiten(frame.mean)).max() < 1
    )


def _optimiser() -> Any:
    return optimiser(_EPOCHS * _STEPS_PER_EPOCH)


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
    weights, fixed = trainable(network)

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
