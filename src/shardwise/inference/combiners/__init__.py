"""Ways to merge draws from subposteriors. Each takes draws of shape (n_k, d) per shard.

To add one, write a file with a `Combiner` and name it in `COMBINERS` and in the config.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from shardwise.inference.combiners import consensus, gaussian, semiparametric
from shardwise.inference.combiners.prior import PriorSummary, divide_out
from shardwise.numerics.gaussian import Gaussian

type Combiner = Callable[[np.random.Generator, Sequence[np.ndarray], int], np.ndarray]

COMBINERS: dict[str, Combiner] = {
    "consensus": consensus.combine,
    "diagonal": partial(consensus.combine, diagonal=True),
    "gaussian": gaussian.combine,
    "semiparametric": semiparametric.combine,
}


def merge(
    rng: np.random.Generator,
    shards: Sequence[np.ndarray],
    method: str,
    *,
    repeated_prior: PriorSummary | None = None,
) -> np.ndarray:
    """Merge the shards' draws, into as many as the largest shard has.

    `repeated_prior` is the prior if every shard held all of it, and None if each held its share.
    """
    size = max(len(draws) for draws in shards)
    first = shards[0][0]
    varies = np.any([np.any(draws != first, axis=0) for draws in shards], axis=0)
    merged = np.tile(first.astype(float), (size, 1))
    if varies.any():
        moving = [draws[:, varies] for draws in shards]
        product = COMBINERS[method](rng, moving, size)
        if repeated_prior is not None:
            parts = [Gaussian.fit(draws) for draws in moving]
            corrected = divide_out(parts, repeated_prior.select(varies))
            product = corrected.colour(gaussian.product(parts).whiten(product))
        merged[:, varies] = product
    return merged


def merge_by_axis(
    rng: np.random.Generator,
    shards: Sequence[np.ndarray],
    informed: np.ndarray,
    repeated_prior: PriorSummary | None,
) -> np.ndarray:
    """Consensus along each axis on its own, among the shards whose data have `informed` it.

    All shards count along an axis that none informs directly, such as a group-level scale.
    """
    size, counts = max(map(len, shards)), informed | ~informed.any(axis=0)
    precisions = counts / (np.array([draws.var(axis=0) for draws in shards]) + 1e-300)
    total = precisions.sum(axis=0)
    merged = np.zeros((size, len(total)))
    for share, draws in zip(precisions / total, shards, strict=True):
        merged += share * draws[rng.permutation(size) % len(draws)]
    if repeated_prior is None:
        return merged
    copies, mean = counts.sum(axis=0), merged.mean(axis=0)
    # The share of the precision that the extra copies gave. Noise could put it past its limit.
    extra = (copies - 1) * np.minimum(repeated_prior.precision / total, 1 / copies)
    return (mean - extra * repeated_prior.mean) / (1 - extra) + (merged - mean) / np.sqrt(1 - extra)
