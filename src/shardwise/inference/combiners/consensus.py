"""Consensus Monte Carlo (Scott et al. 2016): θ = (Σ W_k)⁻¹ Σ W_k θ_k, with W_k the precisions."""

from collections.abc import Sequence

import numpy as np

from shardwise.numerics.gaussian import Gaussian, inverse


def combine(
    rng: np.random.Generator, shards: Sequence[np.ndarray], size: int, *, diagonal: bool = False
) -> np.ndarray:
    # Averaging about a common centre avoids cancellation when the spread is tiny.
    centre = shards[0].mean(axis=0)
    total_weight = np.zeros((len(centre), len(centre)))
    total = np.zeros((size, len(centre)))
    for draws in shards:
        fit = Gaussian.fit(draws)
        weight = np.diag(1 / np.diag(fit.covariance)) if diagonal else fit.precision
        total_weight += weight
        # A shard with fewer draws uses each several times, with different partners.
        total += (draws[rng.permutation(size) % len(draws)] - centre) @ weight
    return centre + total @ inverse(total_weight)
