"""JAX's control flow inside a compiled program, and Python's on NumPy's arrays."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.program.compiled import STATIC
from shardwise.types import Arrays, Values


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Joined:
    """Records by (step, chain, column). Compiling takes time for each array that a loop writes."""

    columns: Any
    shapes: tuple[tuple[str, tuple[int, ...]], ...] = field(metadata=STATIC)

    @classmethod
    def of(cls, record: Values) -> "Joined":
        """Of one step."""
        xp = next(iter(record.values())).__array_namespace__()
        columns = [one.reshape(len(one), -1).astype(float) for one in record.values()]
        return cls(xp.hstack(columns), tuple((name, one.shape[1:]) for name, one in record.items()))

    def apart(self) -> Arrays:
        ends = np.cumsum([math.prod(shape) for _, shape in self.shapes])
        parts = zip(self.shapes, np.split(self.columns, ends[:-1], axis=2), strict=True)
        return {name: one.reshape(*one.shape[:2], *shape) for (name, shape), one in parts}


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
    """What each of `count` steps gave beside its state, stacked. Spare rows may follow."""
    if not isinstance(count, jax.Array):
        records = []
        for at in range(count):
            state, record = step(at, state)
            records.append(record)
        return jax.tree.map(lambda *leaves: np.stack(leaves), *records)

    step = jax.jit(step)  # so that it is traced once

    def write(at: jax.Array, given: tuple[T, Any]) -> tuple[T, Any]:
        state, record = step(at, given[0])
        put = partial(jax.lax.dynamic_update_index_in_dim, index=at, axis=0)
        return state, jax.tree.map(put, given[1], record)

    shapes = jax.eval_shape(step, count, state)[1]
    empty = jax.tree.map(lambda one: jnp.zeros((most, *one.shape), one.dtype), shapes)
    return jax.lax.fori_loop(0 * count, count, write, (state, empty))[1]
