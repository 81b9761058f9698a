"""Draw many cheap candidates, and keep each with a chance that makes the kept ones follow a guess.

The chance of being kept is part of each draw's proposal density, so weights stay unbiased however
poor the guess is (Fearnhead & Clifford 2003).
"""

from dataclasses import dataclass

import numpy as np

from shardwise.core import weights
from shardwise.core.emulator import LogDensity
from shardwise.core.mixture import Mixture

_CANDIDATES_PER_DRAW = 30
_MOST_CANDIDATE_VALUES = 10_000_000


@dataclass(frozen=True)
class Screened:
    source: Mixture
    guess: LogDensity
    log_threshold: float
    """A candidate is certain to be kept if its guess is this much above the source's density."""
    log_kept: float
    """Of the share of candidates that was kept."""
    kept: np.ndarray
    scale_error: float
    """The relative error of the density's normalisation, which the evidence inherits."""

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.kept[rng.choice(len(self.kept), size, replace=False)]

    def log_density(self, points: np.ndarray) -> np.ndarray:
        scaled = self.guess(points) - self.log_threshold
        return np.minimum(self.source.log_density(points), scaled) - self.log_kept


def screen(
    rng: np.random.Generator, source: Mixture, guess: LogDensity, size: int
) -> Screened | None:
    """`size` draws, or None if the guess rules out nearly all candidates."""
    most = _MOST_CANDIDATE_VALUES // source.means.shape[1]
    candidates = source.sample(rng, max(min(_CANDIDATES_PER_DRAW * size, most), 3 * size))
    pieces = np.array_split(candidates, -(-len(candidates) // 8192))
    log_ratios = np.concatenate([guess(piece) - source.log_density(piece) for piece in pieces])
    if np.isfinite(log_ratios).sum() <= size:
        return None
    log_threshold = _log_threshold(log_ratios, size)
    chances = np.exp(np.minimum(log_ratios - log_threshold, 0))
    kept = candidates[weights.resample(rng, chances, size)]
    error = float(chances.std() / chances.mean() / np.sqrt(len(chances)))
    return Screened(source, guess, log_threshold, np.log(chances.mean()), kept, error)


def _log_threshold(log_ratios: np.ndarray, size: int) -> float:
    """The t at which Σ min(1, ratio / t) is `size`."""
    rising = np.sort(log_ratios[np.isfinite(log_ratios)])
    # With the j largest certain, the rest share size − j in proportion to their ratios.
    largest, rest = rising[::-1][:size], np.logaddexp.accumulate(rising)[::-1][:size]
    thresholds = rest - np.log(size - np.arange(size))
    return float(thresholds[np.argmax(largest <= thresholds)])
