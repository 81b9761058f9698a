"""A small neural network, regressed on values of a function that is costly to compute."""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from shardwise.program.chunks import in_chunks

_WIDTH, _LAYERS = 64, 3
_MINIBATCH, _STEPS_PER_CALL = 128, 500
_RATE, _OPTIMISER = 1e-2, optax.adamw(1.0, b2=0.99, weight_decay=0.02)
_SMALL_ERROR = 0.1  # larger ones count by their size and not its square, so a cliff bends nothing
_CHUNK = 2048


@dataclass(frozen=True)
class Network:
    centre: np.ndarray
    scale: np.ndarray
    weights: np.ndarray
    outputs: int

    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        standard = ((inputs - self.centre) / self.scale).astype(np.float32)
        with jax.enable_x64(False):
            found = in_chunks(partial(_predict, self.outputs, self.weights), standard, _CHUNK)
        return found.astype(float)


def fit_network(
    rng: np.random.Generator,
    inputs: np.ndarray,
    targets: np.ndarray,
    chances: np.ndarray,
    steps: int,
    start: np.ndarray | None = None,
    is_ceiling: np.ndarray | bool = False,
) -> Network:
    """Rows are trained on in proportion to `chances`. `start` is an earlier network's weights.

    Where a target `is_ceiling`, any value below it is as good.
    """
    chances, outputs = chances / chances.sum(), targets.shape[1]
    centre = chances @ inputs
    scale = np.sqrt(chances @ (inputs - centre) ** 2) + 1e-300
    if start is None:
        layers = pairwise(_widths(inputs.shape[1], outputs))
        start = np.concatenate([rng.normal(0, m**-0.5, (m + 1) * n) for m, n in layers])
    floors = np.where(is_ceiling, -np.inf, targets)
    rows = np.column_stack([(inputs - centre) / scale, floors, targets]).astype(np.float32)
    calls = -(-steps // _STEPS_PER_CALL)
    done = np.linspace(0, 1, calls * _STEPS_PER_CALL)
    rates = _RATE * np.minimum(done / 0.05, np.cos(np.pi / 2 * done) ** 2)
    with jax.enable_x64(False):
        state: Any = (weights := start.astype(np.float32)), _first_moments(weights)
        for own in rates.astype(np.float32).reshape(calls, -1):
            chosen = rng.choice(len(rows), (_STEPS_PER_CALL, _MINIBATCH), p=chances)
            state = jax.tree.map(np.asarray, _train(outputs, state, rows[chosen], own))
    return Network(centre, scale, state[0], outputs)


def _widths(inputs: int, outputs: int) -> list[int]:
    return [inputs, *[_WIDTH] * _LAYERS, outputs]


@partial(jax.jit, static_argnums=0)
def _predict(outputs: int, weights: jax.Array, values: jax.Array) -> jax.Array:
    layers = list(pairwise(_widths(values.shape[1], outputs)))
    pieces = jnp.split(weights, np.cumsum([size for m, n in layers for size in (m * n, n)])[:-1])
    for depth, shape in enumerate(layers):
        linear = values @ pieces[2 * depth].reshape(shape) + pieces[2 * depth + 1]
        values = linear if depth == _LAYERS else jax.nn.silu(linear) + (values if depth else 0)
    return values


def _first_moments(weights: np.ndarray) -> Any:
    blank = jax.eval_shape(_OPTIMISER.init, weights)
    return jax.tree.map(lambda one: np.zeros(one.shape, one.dtype), blank)


@partial(jax.jit, static_argnums=0)
def _train(outputs: int, state: Any, minibatches: jax.Array, rates: jax.Array) -> Any:
    def loss(weights: jax.Array, rows: jax.Array) -> jax.Array:
        inputs, floors, targets = jnp.split(rows, np.array([-2, -1]) * outputs + rows.shape[1], 1)
        found = _predict(outputs, weights, inputs)
        errors = found - jax.lax.stop_gradient(jnp.clip(found, floors, targets))
        return jnp.sqrt(errors**2 + _SMALL_ERROR**2).mean()

    def step(state: Any, given: tuple[jax.Array, jax.Array]) -> tuple[Any, None]:
        (weights, moments), (rows, rate) = state, given
        change, moments = _OPTIMISER.update(jax.grad(loss)(weights, rows), moments, weights)
        return (weights + rate * change, moments), None

    return jax.lax.scan(step, state, (minibatches, rates))[0]
