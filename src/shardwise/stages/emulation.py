"""The part of `propose` that learns from the likelihood's values, for models that allow it."""

from collections.abc import Sequence

import numpy as np

from shardwise import storage
from shardwise.core.gaussian import Gaussian
from shardwise.core.proposal import Proposal, Seed
from shardwise.core.regions import Scout
from shardwise.core.rounds import RECENT
from shardwise.models import problem_of
from shardwise.plan import Plan
from shardwise.stages import records

EFFICIENCY_ONCE_LANDED = 0.4
"""A cautious figure: 0.5 to 0.75 is usual."""
_LANDED_ESS = 30
_ROUNDS_ALONE = 4
_POOR_EFFICIENCY = 0.15


def proposal(
    plan: Plan,
    round_: int,
    rng: np.random.Generator,
    consensus: np.ndarray,
    seed: Seed,
    scouts: Sequence[Scout],
    size: int,
) -> Proposal | None:
    """None if the model has no emulator, or too little is known to fit one."""
    problem = problem_of(plan)
    log_prior = problem.normal_prior()
    if log_prior is None:
        return None
    from shardwise.core import emulator, guided  # SciPy is slow to import

    if round_ == 0:
        return guided.covering_proposal(rng, Gaussian.fit(consensus), seed, scouts, log_prior, size)
    columns = []
    for earlier in range(max(0, round_ - RECENT), round_):
        values = records.unpack("values", storage.load(plan.weights_file(earlier))[0])
        points = storage.load(plan.batch_file(earlier))[0]["points"]
        columns.append((points, values["log_likelihood"], problem.excess(values)))
    known = emulator.Known(log_prior, *map(np.concatenate, zip(*columns, strict=True)))
    fitted = emulator.fit_emulator(known)
    if fitted is None:
        return None
    # Until a round has landed on the posterior, the next one spreads wider, to learn more.
    power = 0.9 if _had_landed(plan, round_ - 1) else 0.7
    return guided.guided_proposal(rng, fitted, seed, scouts, power, size)


def has_just_landed(plan: Plan, round_: int) -> bool:
    """Whether this is the first round to aim closely, so that it will far outdo the last."""
    return (
        _had_landed(plan, round_ - 1)
        and not _had_landed(plan, round_ - 2)
        and problem_of(plan).normal_prior() is not None
    )


def _had_landed(plan: Plan, round_: int) -> bool:
    return round_ >= 0 and storage.load_meta(plan.weights_file(round_))["ess"] > _LANDED_ESS


def is_stalled(plan: Plan, round_: int) -> bool:
    """Whether the emulator has had its chance, and a flow should take half of the draws."""
    if round_ < _ROUNDS_ALONE:
        return False
    last = storage.load_meta(plan.weights_file(round_ - 1))
    return bool(last["doubts"]) or last["own"]["ess"] < _POOR_EFFICIENCY * last["own"]["draws"]
