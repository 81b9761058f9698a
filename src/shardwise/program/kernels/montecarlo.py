"""Monte Carlo averages over many sets of samples, with their variances."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def scaled_set_sums(sums: Any, owner: jax.Array, sets: int) -> Any:
    """From `tiles.block_sums`: Σw, Σw² and the log of their unit, in float64 by (set, point)."""
    first, second, scale = (one.astype(jnp.float64) for one in sums)
    # Squares underflow before the weights do. Such a block counts as a single sample.
    second = jnp.where(first < 1e6 * np.sqrt(np.finfo(sums[0].dtype).tiny), first**2, second)
    scale = jax.lax.stop_gradient(jnp.where(first == 0, -1e30, scale))
    top = jnp.maximum(jax.ops.segment_max(scale, owner, sets, indices_are_sorted=True), -1e30)
    unit = jnp.exp(scale - top[owner])
    first, second = (
        jax.ops.segment_sum(one, owner, sets, indices_are_sorted=True)
        for one in (first * unit, second * unit**2)
    )
    return first, second, top


def effective_sizes(first: jax.Array, second: jax.Array) -> jax.Array:
    return first**2 / jnp.where(second > 0, second, 1.0)


def log_means(
    first: jax.Array, second: jax.Array, counts: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Σ log(mean weight) over sets, and its Monte Carlo variance. Sets of count 0 are spare."""
    real = (counts > 0)[:, None]
    size = jnp.maximum(counts, 1)[:, None]
    total = jnp.where(real, first, 1.0)
    variance = jnp.where(first == 0, jnp.inf, second / jnp.where(total > 0, total, 1.0) ** 2)
    return jnp.log(total / size).sum(axis=0), jnp.where(real, variance - 1 / size, 0.0).sum(axis=0)
