"""A projection of what a run will cost, from the job times that benchmarks/scaling.py measures."""

from dataclasses import dataclass

from shardwise.plan import Plan
from shardwise.storage import Json

SECONDS_PER_VALUE = 3e-9
"""For one sample or injection of a built-in GW model, at one parameter point, on one core."""
_ROUNDS = 4
_POINTS = 35_000  # in those rounds, and at the posterior's draws afterwards
_SECONDS_PER_POINT = 3e-5  # in each shard, whatever its size
_START = {"sample": 5.0, "evaluate": 2.0, "inspect": 3.0}  # of each job, with a warm cache
_SAMPLING_PER_EVENT = 0.03
_ROUND_START = 10.0  # of four jobs together
_SERIAL = 50.0  # checking, compiling, fitting proposals and writing the results
_SERIAL_PER_VALUE = 1.5e-6


@dataclass(frozen=True)
class Projection:
    cpu: float
    wall: float
    """In seconds, with a core for every shard and no time in the queue."""
    waits: int


def project(
    values: float, shards: int, events: int, seconds_per_value: float, target_ess: int = 2000
) -> Projection:
    """`values` are those of one shard."""
    # Late rounds keep about half of their draws, and inspection is at each draw that is kept.
    points = _POINTS + 3 * max(target_ess - 2000, 0)
    starts = _START["sample"] + _ROUNDS * _START["evaluate"] + _START["inspect"]
    each = (
        starts
        + _SAMPLING_PER_EVENT * events / shards
        + points * (values * seconds_per_value + _SECONDS_PER_POINT)
    )
    serial = _SERIAL + _SERIAL_PER_VALUE * values * shards
    return Projection(serial + shards * each, serial + each, _ROUNDS + 2)


def draws_worth_a_round(survey: Json) -> float:
    """As many as take the time that starting a round's jobs does. Fewer would save little."""
    if not survey.get("seconds_per_value"):
        return 0.0
    return _ROUND_START / (survey["seconds_per_value"] * survey["shard_values"] * survey["shards"])


def describe(plan: Plan) -> list[str]:
    survey = plan.survey
    if not survey.get("seconds_per_value") or plan.refines_by_mcmc or not plan.has_samples:
        return []
    given = survey["shard_values"], plan.shards, survey["units"], survey["seconds_per_value"]
    found = project(*given, plan.config.target_ess)
    return [
        f"Projected for {_ROUNDS} rounds: {found.cpu / 60:,.0f} CPU-minutes. With a core per shard "
        f"that is {found.wall / 60:,.0f} minutes, plus {found.waits} waits in the queue."
    ]
