"""Choose the weighted points that the next proposal is fitted to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardwise.core import weights
from shardwise.core.rounds import RECENT, Round


@dataclass(frozen=True)
class TrainingSet:
    points: np.ndarray
    weights: np.ndarray
    held_out: np.ndarray
    log_posterior: np.ndarray
    """Normalised by the current estimate of the evidence."""
    gradients: np.ndarray | None
    tempered: bool


def training_set(rng: np.random.Generator, history: Sequence[Round]) -> TrainingSet | None:
    """Pool the recent rounds, each in proportion to its effective size.

    If they fall short, the last round's weights are raised to a power below one, which targets a
    distribution part of the way from that round's proposal to the posterior.
    Returns None if too few draws have any weight.
    """
    rounds = [one for one in history[-RECENT:] if one.ess > 0]
    if not rounds:
        return None
    alive = int(np.isfinite(rounds[-1].log_weights).sum())
    wanted = min(max(300, 15 * rounds[-1].points.shape[1]), len(rounds[-1].points) / 5)
    log_weights = [_truncate(one.log_weights) for one in rounds]
    tempered = sum(map(weights.effective_size, log_weights)) < wanted
    if tempered:
        last = rounds[-1].log_weights
        log_weights[-1] = weights.tempering_power(last, min(wanted, alive / 2)) * last
    sizes = np.array([weights.effective_size(values) for values in log_weights])
    pooled = np.concatenate(
        [size * weights.normalise(values) for size, values in zip(sizes, log_weights, strict=True)]
    )
    keep = np.flatnonzero(pooled > 1e-6 * pooled.max())
    if len(keep) < 10:
        return None

    # Every fifth point in order of weight is held out, so both sets get their share of weight.
    held_out = np.zeros(len(keep), dtype=bool)
    held_out[np.argsort(-pooled[keep], kind="stable")[rng.integers(1, 5) :: 5]] = True
    log_evidence = weights.log_mean(max(rounds, key=lambda one: one.ess).log_weights)[0]
    gradients = [one.padded_gradients() for one in rounds]
    known = [values for values in gradients if values is not None]
    return TrainingSet(
        points=np.concatenate([one.points for one in rounds])[keep],
        weights=pooled[keep] / pooled[keep].sum(),
        held_out=held_out,
        log_posterior=np.concatenate([one.log_target for one in rounds])[keep] - log_evidence,
        gradients=np.concatenate(known)[keep] if known else None,
        tempered=tempered,
    )


def _truncate(log_weights: np.ndarray) -> np.ndarray:
    """Cap weights at √n times their mean (Ionides 2008), so that no one draw decides a fit."""
    cap = weights.log_mean(log_weights)[0] + 0.5 * np.log(len(log_weights))
    return np.minimum(log_weights, cap)
