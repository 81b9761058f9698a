"""The product of Gaussian fits to the shards (Neiswanger, Wang & Xing 2014)."""

from collections.abc import Sequence

import numpy as np

from shardwise.numerics.gaussian import Gaussian, inverse


def product(parts: Sequence[Gaussian]) -> Gaussian:
    centre = parts[0].mean
    covariance = inverse(np.sum([part.precision for part in parts], axis=0))
    pull = np.sum([part.precision @ (part.mean - centre) for part in parts], axis=0)
    return Gaussian.from_covariance(centre + covariance @ pull, covariance)


def combine(rng: np.random.Generator, shards: Sequence[np.ndarray], size: int) -> np.ndarray:
    merged = product([Gaussian.fit(draws) for draws in shards])
    return merged.colour(rng.standard_normal((size, len(merged.mean))))
