"""What each chain carries from step to step."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

STEPS = 10
"""How many local or global steps one compiled call makes."""


class State(NamedTuple):
    """Every field has a row per chain, so no step needs another device's."""

    position: Any
    log_density: Any
    key: Any
    step_size: Any
    accepted: Any
    """Counts of local steps, of the flow's proposals and of the mixture's."""
    tried: Any


class Trace(NamedTuple):
    """With a row per step."""

    position: Any
    log_density: Any
    diverging: Any
    detail: Any
    """The gradient after a local step, or the log importance weight of a global proposal."""


def split_keys(keys: jax.Array, count: int) -> jax.Array:
    """`count` new keys from each chain's own, with shape (count, lane, 2)."""
    return jax.vmap(lambda key: jax.random.split(key, count), out_axes=1)(keys)


def draw(distribution: Any, keys: jax.Array, *shape: int) -> jax.Array:
    """All of a call's random numbers at once, with shape (STEPS, lane, *shape)."""
    return jax.vmap(lambda key: distribution(key, (STEPS, *shape)), out_axes=1)(keys)


def choose(take: jax.Array, new: Any, old: Any) -> Any:
    return jax.tree.map(
        lambda a, b: jnp.where(take.reshape(-1, *[1] * (a.ndim - 1)), a, b), new, old
    )
