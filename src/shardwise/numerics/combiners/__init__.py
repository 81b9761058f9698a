"""Ways to merge draws from subposteriors. Each takes draws of shape (n_k, d) per shard.

To add one, write a file with a `Combiner` and name it in `COMBINERS` and in the config.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from shardwise.numerics.combiners import consensus, gaussian, semiparametric
from shardwise.numerics.combiners.prior import PriorSummary, divide_out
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
