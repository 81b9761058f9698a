"""Decide whether weighted draws can be trusted, and say what to change if not."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from shardwise.core import weights
from shardwise.core.regions import Scout
from shardwise.core.rounds import Round, evidence, pooled_count

MAX_PARETO_K = 0.7
_MAX_DROPPED_MASS = 0.01
_PROBES_PER_ORIGIN = 256


@dataclass(frozen=True)
class Probes:
    """Points that shards or earlier rounds found weighty, to test a later proposal against."""

    log_weights: np.ndarray
    """The weight that each would have had as a draw from that proposal."""
    log_mass: np.ndarray
    """The part of the evidence that each stands for."""
    origin: np.ndarray

    @classmethod
    def choose(
        cls,
        rng: np.random.Generator,
        origins: Sequence[Round],
        log_proposal: Callable[[np.ndarray], np.ndarray],
    ) -> Self:
        size = _PROBES_PER_ORIGIN
        live = [one for one in origins if one.ess > 0]
        log_weights = []
        for one in live:
            pick = weights.resample(rng, weights.normalise(one.log_weights), size)
            log_weights.append(one.log_target[pick] - log_proposal(one.points[pick]))
        return cls(
            np.ravel(log_weights),
            np.repeat([weights.log_mean(one.log_weights)[0] - np.log(size) for one in live], size),
            np.repeat(np.arange(len(live)), size),
        )

    def dropped_mass(self, log_evidence: float, ess: float) -> float:
        """The largest share of the posterior that any origin puts where the proposal is too thin.

        Too thin means that a draw there would be rare enough for its absence to prove nothing.
        """
        hidden = self.log_weights - log_evidence > np.log(max(100.0, ess / 10))
        mass = np.exp(np.minimum(self.log_mass - log_evidence, 100.0))
        most = np.bincount(self.origin, hidden * mass, minlength=1).max()
        return float(most / (1 + most))


@dataclass(frozen=True)
class Assessment:
    """The state of refinement after a round. It does not depend on the target."""

    pooled: int
    ess: float
    pareto_k: float
    log_evidence: float
    log_evidence_error: float
    doubts: list[str]
    """Faults that another round may cure."""


def assess(history: Sequence[Round], probes: Probes | None, scouts: Sequence[Scout]) -> Assessment:
    pooled = pooled_count(history)
    log_weights = np.concatenate([one.log_weights for one in history[-pooled:]])
    ess, shape = weights.effective_size(log_weights), weights.pareto_k(log_weights)
    log_evidence, error = evidence(history[-pooled:])
    if ess == 0:
        nothing = (
            "No draw had a likelihood above zero. Check that the priors reach the data, and "
            "any cut on the likelihood such as `gw.max_variance`."
        )
        return Assessment(pooled, ess, shape, log_evidence, error, [nothing])

    doubts = _drift(history)
    if not shape < MAX_PARETO_K:
        doubts.append(
            f"Pareto k is {shape:.2f}, not below {MAX_PARETO_K}: a few draws carry too much "
            "weight. Raise `max_rounds` or `draws_per_round`, or reparameterise the model."
        )
    dropped = probes.dropped_mass(log_evidence, ess) if probes else 0.0
    if dropped > _MAX_DROPPED_MASS:
        doubts.append(
            f"About {dropped:.0%} of the posterior may lie in regions that shards or earlier "
            "rounds visited and the last proposal dropped. Raise `max_rounds` or `draws_per_round`."
        )
    if climbing := sum(not scout.settled for scout in scouts):
        doubts.append(
            f"The mass of {climbing} region(s) that shard chains visited is not yet measured. "
            "Raise `max_rounds`."
        )
    return Assessment(pooled, ess, shape, log_evidence, error, doubts)


def _drift(history: Sequence[Round]) -> list[str]:
    if len(history) < 2 or min(one.ess for one in history[-2:]) < 30:
        return [
            "No two rounds in a row had enough effective draws to confirm each other's evidence. "
            "Raise `max_rounds` or `draws_per_round`."
        ]
    (before, error_before), (after, error) = (evidence([one]) for one in history[-2:])
    if abs(after - before) > 4 * np.hypot(error_before, error):
        return [
            f"The log-evidence moved by {after - before:+.2f} in the last round, more than its "
            "error allows: the proposal is still finding or losing mass. Raise `max_rounds`."
        ]
    return []


def funnel_axis(points: np.ndarray, log_target: np.ndarray) -> int | None:
    """The axis, if any, along which equally weighted draws run into the neck of a funnel.

    A neck goes on, ever narrower, past where any draw can follow, and may hold several percent of
    the mass while the weights look healthy. It has three marks.
    """
    top = np.argsort(log_target)[-max(10, len(points) // 200) :]
    # The density is still climbing, which it is not against a hard bound.
    if len(points) < 500 or np.mean(log_target[top]) - log_target[top[0]] < 0.3:
        return None
    # The densest draws lie at one end of an axis, where in a regular posterior they are central.
    below = np.mean(points < np.median(points[top], axis=0), axis=0)
    # That end is a long tail. For a log-scale, the data then allow scales near zero.
    q10, q25, q75, q90 = np.percentile(points, [10, 25, 75, 90], axis=0)
    long_tail = np.where(below < 0.5, q25 - q10, q90 - q75) > 0.3
    from_end = np.where(long_tail, np.minimum(below, 1 - below), 1.0)
    return int(from_end.argmin()) if from_end.min() < 0.03 else None
