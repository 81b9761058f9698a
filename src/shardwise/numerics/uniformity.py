"""Whether ranks are uniform, by a band that their whole distribution function must stay within.

At each level, the number of ranks below is binomial. The band leaves out the same chance at every
level, so it sees tails that are too wide or too narrow as well as a shift (Säilynoja, Bürkner &
Vehtari 2022).
"""

from functools import cache

import numpy as np
from scipy import optimize, stats

LEVELS = np.arange(1, 100) / 100


def below(ranks: np.ndarray) -> np.ndarray:
    """How many lie below each level."""
    return np.searchsorted(np.sort(ranks), LEVELS)


def p_value(ranks: np.ndarray) -> float:
    least = _local(len(ranks))[np.arange(len(LEVELS)), below(ranks)].min()
    return max(_chance_to_leave(len(ranks), least), float(least))


def band(count: int, chance: float) -> np.ndarray:
    """The least and the most below each level. Uniform ranks leave it with about that `chance`."""
    limits = np.log([chance / len(LEVELS) / 2, 1])
    found = optimize.bisect(
        lambda x: _chance_to_leave(count, np.exp(x)) - chance, *limits, xtol=0.01
    )
    inside = _local(count) > np.exp(found)
    return np.array([inside.argmax(axis=1), count - inside[:, ::-1].argmax(axis=1)])


@cache
def _local(count: int) -> np.ndarray:
    """By (level, number below): the two-sided chance of a number that is so far out."""
    numbers, binomial = np.arange(count + 1), stats.binom(count, LEVELS[:, None])
    return np.minimum(2 * np.minimum(binomial.cdf(numbers), binomial.sf(numbers - 1)), 1)


def _chance_to_leave(count: int, least: float) -> float:
    """It is exact: the ranks are a Poisson process, given that it ends at their count."""
    mean = count / (len(LEVELS) + 1)
    steps = stats.poisson.pmf(np.arange(mean + 12 * np.sqrt(mean) + 20), mean)
    chances = steps
    for inside in _local(count) > least:
        chances = np.convolve(np.pad(chances, (0, count))[: count + 1] * inside, steps)
    return float(1 - chances[count] / stats.poisson.pmf(count, count))
