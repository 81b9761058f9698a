"""Choose the weighted points that the next proposal is fitted to."""

from dataclasses import dataclass

import numpy as np

from shardwise.inference import tuning
from shardwise.inference.state import History
from shardwise.numerics import weights


@dataclass(frozen=True)
class TrainingSet:
    points: np.ndarray
    weights: np.ndarray
    log_posterior: np.ndarray
    """Normalised by the current estimate of the evidence."""
    gradients: np.ndarray
    """NaN where they are not known."""
    tempered: bool = False

    @property
    def held_out(self) -> np.ndarray:
        """Every fifth point in order of weight, so that both sets get their share of it."""
        return np.argsort(np.argsort(-self.weights, kind="stable")) % 5 == 2


def from_rounds(history: History) -> TrainingSet | None:
    """Pool the recent rounds, each in proportion to its effective size.

    If they fall short, the last round's weights are raised to a power below one, which targets a
    distribution part of the way from that round's proposal to the posterior.
    Returns None if too few draws have any weight.
    """
    rounds = [one for one in history[-tuning.RECENT_ROUNDS :] if one.ess > 0]
    if not rounds:
        return None
    last, dimension = rounds[-1].log_weights, rounds[-1].query.points.shape[1]
    wanted = min(max(tuning.TRAINING_ESS, tuning.TRAINING_ESS_PER_AXIS * dimension), len(last) / 5)
    log_weights = [one.log_weights for one in rounds]
    tempered = sum(map(weights.effective_size, log_weights)) < wanted
    if tempered:
        reachable = min(wanted, np.isfinite(last).sum() / 2)
        log_weights[-1] = weights.tempering_power(last, reachable) * last
    pooled = np.concatenate([weights.effective_size(w) * weights.normalise(w) for w in log_weights])
    keep = np.flatnonzero(pooled > 1e-6 * pooled.max())
    if len(keep) < 10:
        return None
    log_evidence = weights.log_mean(max(rounds, key=lambda one: one.ess).log_weights)[0]
    return TrainingSet(
        np.concatenate([one.query.points for one in rounds])[keep],
        pooled[keep] / pooled[keep].sum(),
        np.concatenate([one.found.log_target for one in rounds])[keep] - log_evidence,
        np.concatenate([one.gradients for one in rounds])[keep],
        tempered,
    )
