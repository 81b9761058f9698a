"""Which earlier rounds count beside a new one. This is settled before its weights are seen.

A round is not dropped for having met a heavy weight, because that would leave only lucky rounds.
It is dropped if the new proposal would weight its very draws so much more evenly, that starting
again reaches the target sooner. A proposal that has not changed therefore drops nothing.
"""

import numpy as np

from shardwise.inference.state import History, Query, Round
from shardwise.numerics import weights


def first_to_count(
    history: History, query: Query, target_ess: int, *, by_tail: bool = False
) -> int:
    """`by_tail` compares the heaviest weights, if only those keep the run from passing."""
    first, earliest = len(history), history[-1].query.counts_from if history else 0
    while first > earliest and (one := history[first - 1]).ess > 0:
        log_evidence = weights.log_mean(one.log_weights)[0]
        own, new = (
            np.exp(np.minimum(log_weights - log_evidence, 100))
            for log_weights in (one.log_weights[one.probes], query.revisited[str(first - 1)])
        )
        # Its n draws help if each costs less in variance than two new ones, plus n / target.
        helps = _cost(own, one) < 2 * _cost(new, one) + one.size / target_ess
        if not helps or (by_tail and own.max() > 2 * new.max()):
            break
        first -= 1
    return first


def _cost(probe_weights: np.ndarray, one: Round) -> float:
    """Draws per effective one, for the noisiest parameter."""
    equal = np.full(len(probe_weights), 1 / len(probe_weights))
    scores = weights.squared_scores(equal, one.found.parameters[one.probes])
    return float(max(probe_weights.mean(), np.max(equal * probe_weights @ scores)))
