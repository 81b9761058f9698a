"""Draw many cheap candidates, and keep each with a chance that makes the kept ones follow a guess.

The chance of being kept is part of each draw's proposal density, so weights stay unbiased however
poor the guess is (Fearnhead & Clifford 2003).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardwise.core import weights
from shardwise.core.proposal import Component

_MOST_CANDIDATES = 500_000
_PIECE = 8192

type Preference = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From points and the source's log-density there, the log-chance of each, up to a constant."""


@dataclass(frozen=True)
class Screened:
    source: Component
    preference: Preference
    log_threshold: float
    """A candidate with this preference or more is certain to be kept."""
    log_kept: float
    """Of the share of candidates that was kept."""
    kept: np.ndarray
    scale_error: float
    """The relative error of the density's normalisation, which the evidence inherits."""

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.kept[rng.choice(len(self.kept), size, replace=False)]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        log_source = self.source.log_density(points)
        log_chance = np.minimum(self.preference(points, log_source) - self.log_threshold, 0)
        return log_source + log_chance - self.log_kept


def screen(
    rng: np.random.Generator,
    source: Component,
    preference: Preference,
    size: int,
    per_draw: int,
) -> Screened | None:
    """`size` draws from `per_draw` times as many, or None if nearly all of those are ruled out."""
    candidates = source.sample(rng, max(min(per_draw * size, _MOST_CANDIDATES), 3 * size))
    pieces = np.array_split(candidates, -(-len(candidates) // _PIECE))
    log_ratios = np.concatenate([preference(x, source.log_density(x)) for x in pieces])
    if np.isfinite(log_ratios).sum() <= size:
        return None
    log_threshold = _log_threshold(log_ratios, size)
    chances = np.exp(np.minimum(log_ratios - log_threshold, 0))
    kept = candidates[weights.resample(rng, chances, size)]
    error = float(chances.std() / chances.mean() / np.sqrt(len(chances)))
    return Screened(source, preference, log_threshold, np.log(chances.mean()), kept, error)


def _log_threshold(log_ratios: np.ndarray, size: int) -> float:
    """The t at which Σ min(1, ratio / t) is `size`."""
    rising = np.sort(log_ratios[np.isfinite(log_ratios)])
    # With the j largest certain, the rest share size − j in proportion to their ratios.
    largest, rest = rising[::-1][:size], np.logaddexp.accumulate(rising)[::-1][:size]
    thresholds = rest - np.log(size - np.arange(size))
    return float(thresholds[np.argmax(largest <= thresholds)])
