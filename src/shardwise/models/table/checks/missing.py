"""Decide whether a model masks the missing cells of a column, or would take them for numbers."""

import jax
import numpy as np

from shardwise.models.table.checks import terms
from shardwise.models.table.rows import RowDensity
from shardwise.program import compiled

_ROWS_TRIED, _VALUES_TRIED = 64, 5


def are_masked(density: RowDensity, sample: np.ndarray, points: np.ndarray, at: int) -> bool:
    """So if no number in their place changes the likelihood, or if every number does.

    `jnp.where(x > 0, ...)` passes neither test: it quietly takes NaN for a negative number.
    """
    is_gap = np.isnan(sample[:, at])
    rows = sample if density.style == "plain" else sample[is_gap][:_ROWS_TRIED].repeat(2, axis=0)
    seen = np.unique(sample[~is_gap, at])
    spaced = np.linspace(0, len(seen) - 1, min(len(seen), _VALUES_TRIED)).astype(int)

    def filled(value: float) -> object:
        own = rows.copy()
        own[np.isnan(own[:, at]), at] = value
        return density.load({"rows": own}, {"most_rows": len(own)})

    shards = map(filled, [np.nan, 0, *seen[spaced]])
    found = [sum(one.likelihood.values()) for one in terms.sharded(density, shards, points)]
    is_same = [np.allclose(one, found[0], rtol=1e-12, atol=1e-9) for one in found[1:]]
    return bool(np.isfinite(found[0]).all()) and (all(is_same) or not any(is_same))


def has_gradients(density: RowDensity, sample: np.ndarray, point: np.ndarray) -> bool:
    """`jnp.where` hides a NaN from the value, but not from the gradient."""
    shard = density.load({"rows": sample}, {"most_rows": len(sample)})
    slope = jax.grad(lambda x, own: density.log_likelihood(density.prior.constrain(x), own))
    return bool(np.isfinite(compiled.jit(slope, briefly=True)(point, shard)).all())
