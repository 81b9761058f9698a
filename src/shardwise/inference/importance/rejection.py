"""Rejection sampling of many cheap candidates, so that the kept ones follow a guess.

The chance of being kept is part of each draw's proposal density, so weights stay unbiased however
poor the guess is (Fearnhead & Clifford 2003).
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from shardwise.numerics import weights
from shardwise.numerics.copula import Copula
from shardwise.numerics.mixture import Mixture
from shardwise.program.chunks import in_threads

_PIECE = 4096

type Preference = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From points and the source's log-density there, the log-chance of each, up to a constant."""


@dataclass(frozen=True)
class Accepted:
    source: Mixture | Copula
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


def reject(
    rng: np.random.Generator,
    source: Mixture | Copula,
    preference: Preference,
    size: int,
    tries: int,
) -> Accepted | None:
    """`size` draws from `tries` candidates, or None if nearly all of those are ruled out."""

    def piece(own: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        points = source.sample(own, _PIECE)
        return points, preference(points, source.log_density(points))

    pieces = in_threads(piece, rng.spawn(-(-tries // _PIECE)))
    candidates, log_ratios = map(np.concatenate, zip(*pieces, strict=True))
    if np.isfinite(log_ratios).sum() <= size:
        return None
    log_threshold = _log_threshold(log_ratios, size)
    chances = np.exp(np.minimum(log_ratios - log_threshold, 0))
    kept = candidates[weights.resample(rng, chances, size)]
    error = float(chances.std() / chances.mean() / np.sqrt(len(chances)))
    return Accepted(source, preference, log_threshold, np.log(chances.mean()), kept, error)


def _log_threshold(log_ratios: np.ndarray, size: int) -> float:
    """The t at which Σ min(1, ratio / t) is `size`."""
    rising = np.sort(log_ratios[np.isfinite(log_ratios)])
    # With the j largest certain, the rest share size − j in proportion to their ratios.
    largest, rest = rising[::-1][:size], np.logaddexp.accumulate(rising)[::-1][:size]
    thresholds = rest - np.log(size - np.arange(size))
    return float(thresholds[np.argmax(largest <= thresholds)])
