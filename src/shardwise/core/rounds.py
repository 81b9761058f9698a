"""Rounds of importance sampling: what one holds, which are pooled, and how large the next is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardwise.core import weights

RECENT = 6
"""How many of the latest rounds are ever pooled or trained on."""
_MAX_BATCH_VALUES = 10_000_000


@dataclass(frozen=True)
class Round:
    points: np.ndarray
    log_proposal: np.ndarray
    log_target: np.ndarray
    """The unnormalised log-posterior, in the unconstrained space."""
    gradients: np.ndarray | None = None
    """Of `log_target`, for the first so many points."""
    scale_error: float = 0.0
    """The relative error of the proposal's normalisation, if that was estimated."""

    @cached_property
    def log_weights(self) -> np.ndarray:
        return np.where(np.isfinite(self.log_target), self.log_target - self.log_proposal, -np.inf)

    @cached_property
    def ess(self) -> float:
        return weights.effective_size(self.log_weights)

    @property
    def efficiency(self) -> float:
        return self.ess / len(self.points)

    def padded_gradients(self) -> np.ndarray | None:
        """One row per point, with NaN where the gradient was not computed."""
        if self.gradients is None:
            return None
        missing = len(self.points) - len(self.gradients)
        return np.pad(self.gradients, ((0, missing), (0, 0)), constant_values=np.nan)


def evidence(rounds: Sequence[Round]) -> tuple[float, float]:
    """The log-evidence from these rounds together, and its standard error."""
    log_weights = np.concatenate([one.log_weights for one in rounds])
    value, error = weights.log_mean(log_weights)
    scales = [one.scale_error * len(one.points) / len(log_weights) for one in rounds]
    return value, float(np.linalg.norm([error, *scales]))


def pooled_count(history: Sequence[Round]) -> int:
    """How many of the latest rounds make up the result.

    Each draw keeps the weight from its own proposal, which had never seen it. Reweighting old
    rounds under later proposals, which were trained on them, would overstate the sample size.
    """
    count = 1
    for earlier in reversed(history[-RECENT:-1]):
        if earlier.efficiency < 0.5 * history[-1].efficiency or earlier.ess < 50:
            break
        count += 1
    return count


def batch_size(
    dimension: int, target_ess: int, efficiency: float, ess_so_far: float, least: int | None = None
) -> int:
    """Each round costs a queue wait, so aim to pass the target in the next one."""
    base = least or int(np.clip(2000 * dimension, 8000, 30_000))
    if efficiency < 0.01:  # still learning: more draws would be wasted
        return base
    needed = 1.5 * (target_ess - ess_so_far) / efficiency
    most = min(max(3 * base, 3 * target_ess), _MAX_BATCH_VALUES // dimension)
    return int(np.clip(needed, base, max(base, most)))


def gradient_count(dimension: int, size: int) -> int:
    """How many of a batch's points also get the gradient, which costs about three values."""
    return min(size, max(3000, 100 * dimension))
