"""The product of semiparametric density estimates (Neiswanger, Wang & Xing 2014).

Each shard's density is its Gaussian fit times a kernel estimate of the ratio to that fit. The
product is sampled by reweighting draws from the product of the fits, since the paper's Gibbs
sampler barely moves under a narrow kernel.
"""

from collections.abc import Sequence

import numpy as np

from shardwise.inference.combiners.gaussian import product
from shardwise.numerics import weights
from shardwise.numerics.gaussian import Gaussian

_CANDIDATES = 6000
_BLOCK = 100


def combine(rng: np.random.Generator, shards: Sequence[np.ndarray], size: int) -> np.ndarray:
    fits = [Gaussian.fit(draws) for draws in shards]
    frame = product(fits)
    candidates = frame.colour(rng.standard_normal((_CANDIDATES, len(frame.mean))))
    log_weights = np.zeros(_CANDIDATES)
    for fit, draws in zip(fits, shards, strict=True):
        log_weights += _log_ratio(fit.whiten(candidates), fit.whiten(draws))
    # In many dimensions the kernel estimates are mostly noise. Fall back toward the Gaussian.
    log_weights *= weights.tempering_power(log_weights, _CANDIDATES / 10)
    return rng.permutation(candidates[weights.resample(rng, weights.normalise(log_weights), size)])


def _log_ratio(points: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """log Σₜ K(x − θₜ) / N(θₜ; 0, I) up to a constant, in a shard's whitened coordinates."""
    kernel = len(draws) ** (-2 / (draws.shape[1] + 4))
    per_draw = 0.5 * (1 - 1 / kernel) * np.sum(draws**2, axis=1)
    blocks = np.split(points / kernel, np.arange(_BLOCK, len(points), _BLOCK))
    sums = [weights.log_sum_exp(block @ draws.T + per_draw, axis=1) for block in blocks]
    return np.concatenate(sums) - 0.5 * np.sum(points**2, axis=1) / kernel
