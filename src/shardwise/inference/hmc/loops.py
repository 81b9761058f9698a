"""JAX's control flow inside a compiled program, and Python's on NumPy's arrays."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def repeat[T](count: Any, step: Callable[[Any, T], T], state: T) -> T:
    if isinstance(count, jax.Array):
        return jax.lax.fori_loop(0, count, step, state)
    for at in range(count):
        state = step(at, state)
    return state


def choose[T](condition: Any, then: Callable[[], T], otherwise: Callable[[], T]) -> T:
    if isinstance(condition, jax.Array):
        return jax.lax.cond(condition, then, otherwise)
    return then() if condition else otherwise()


def collect[T](count: Any, most: int, step: Callable[[Any, T], tuple[T, Any]], state: T) -> Any:
    """What each of `count` steps gave beside its state, stacked. Up to `most` rows may follow."""
    if not isinstance(count, jax.Array):
        rows = []
        for at in range(count):
            state, row = step(at, state)
            rows.append(row)
        return jax.tree.map(lambda *leaves: np.stack(leaves), *rows)

    step = jax.jit(step)  # so that it is traced once

    def record(at: jax.Array, given: tuple[T, Any]) -> tuple[T, Any]:
        state, row = step(at, given[0])
        return state, jax.tree.map(lambda rows, one: rows.at[at].set(one), given[1], row)

    shapes = jax.eval_shape(step, count, state)[1]
    empty = jax.tree.map(lambda one: jnp.zeros((most, *one.shape), one.dtype), shapes)
    return jax.lax.fori_loop(0 * count, count, record, (state, empty))[1]
