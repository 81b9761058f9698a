"""The product of semiparametric density estimates (Neiswanger, Wang & Xing 2014).

Each shard's density is its Gaussian fit times a kernel estimate of the ratio to that fit. The
product is a mixture with one component for each way to choose one draw per shard, and is sampled
by Metropolis-within-Gibbs on those choices.
"""

from collections.abc import Sequence

import numpy as np

from shardwise.core.combiners.gaussian import product
from shardwise.core.gaussian import Gaussian

_SWEEPS = 100


def combine(rng: np.random.Generator, shards: Sequence[np.ndarray], size: int) -> np.ndarray:
    count, dimension = len(shards), shards[0].shape[1]
    fits = [Gaussian.fit(draws) for draws in shards]
    # In this frame the Gaussian product is N(0, I), and a typical shard has variance `count`.
    frame = product(fits)
    points = [frame.whiten(draws) for draws in shards]
    surprise = [
        0.5 * np.sum(fit.whiten(draws) ** 2, axis=1)
        for fit, draws in zip(fits, shards, strict=True)
    ]
    kernel = count * min(map(len, shards)) ** (-2 / (dimension + 4))

    def coupling(total: np.ndarray) -> np.ndarray:
        """The part of a component's log-weight that depends on the sum of its draws."""
        return 0.5 * np.sum(total**2, axis=1) / (kernel * (kernel + count))

    own = [s - 0.5 * np.sum(p**2, axis=1) / kernel for s, p in zip(surprise, points, strict=True)]
    # One short chain per output draw, all advanced together.
    chosen = [rng.integers(len(draws), size=size) for draws in shards]
    total = np.sum([p[index] for p, index in zip(points, chosen, strict=True)], axis=0)
    for _ in range(_SWEEPS):
        for p, log_own, index in zip(points, own, chosen, strict=True):
            offer = rng.integers(len(p), size=size)
            moved = total + p[offer] - p[index]
            gain = log_own[offer] - log_own[index] + coupling(moved) - coupling(total)
            accept = np.log(rng.random(size)) < gain
            index[accept], total[accept] = offer[accept], moved[accept]
    variance = kernel / (kernel + count)
    noise = rng.standard_normal((size, dimension))
    return frame.colour(total / (kernel + count) + np.sqrt(variance) * noise)
