"""The logarithm of a mean of n weights is too low, and the events' shortfalls add up.

With v the mean's relative variance and t its third moment, as the same weights estimate them,

    log mean + v / 2 + 2 t / 3 − 3 v² / 4

is unbiased to order 1 / n². We take t = 3 v² / 2, which holds for a Gaussian population that is
narrow in three columns. Estimating t gains nothing, as it is far too low where it matters. What is
left is mostly from events with one or two effective samples, whose weights cannot show their tail.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shardwise.io.config import GravitationalWaves

_NEGLIGIBLE = 0.02
"""Of √N / n. The default model's means move by about four times that, in standard deviations."""
_BELOW_THE_NOISE = 0.5
"""Of N / n. The noise of a mean is about 3 / √n."""


def is_corrected(settings: GravitationalWaves, sizes: Sequence[int]) -> bool:
    """`auto` goes by the events' `sizes` alone, so that all models of a catalogue are alike."""
    if settings.correct_bias is not None:
        return settings.correct_bias
    ratio = np.sum(np.reciprocal(sizes, dtype=float))
    return bool(ratio > max(_BELOW_THE_NOISE, _NEGLIGIBLE * len(sizes) ** 0.5))


def correction(first: Any, second: Any, counts: Any) -> Any:
    """From Σw and Σw² of sets of `counts` samples. It is at most 3/4, so it makes no peak."""
    xp = first.__array_namespace__()
    is_known = (first > 0) & (counts > 1)
    inverse_size = second / xp.where(is_known, first, 1.0) ** 2
    variance = xp.where(is_known, (counts * inverse_size - 1) / xp.maximum(counts - 1, 1), 0.0)
    return variance / 2 + variance**2 / 4


@np.errstate(all="ignore")
def remainder(log_sums: np.ndarray, ess: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """(point): the corrected sum over events with half their samples, less that with all.

    If the bias that is left at least halves as the samples double, this is at least that bias. The
    arguments are by (half, point, event).
    """
    whole, total = np.logaddexp(*log_sums), counts.sum(axis=0)
    shares = np.exp(log_sums - whole)
    squares = np.where(shares > 0, shares**2 / ess, 0)
    inverse_size = squares.sum(axis=0)
    # Where an edge leaves a half empty, it counts as e^−γ samples, which is a count's unbiased log.
    found = np.where(log_sums > -np.inf, log_sums - whole, np.log(inverse_size) - np.euler_gamma)
    found += np.log(total / counts) + correction(shares, squares, counts)
    apart = found.mean(axis=0) - correction(np.ones_like(whole), inverse_size, total)
    return np.where(np.isfinite(apart), apart, 0).sum(axis=-1)
