"""How much work each shard job is, and what it asks a scheduler for."""

import math
from dataclasses import dataclass

from shardwise.plan import Plan
from shardwise.storage import Json

_FIT_DEFAULTS = {"chains": 4, "warmup": 500, "draws": 1000, "max_tree_depth": 10}
_BASE_MEMORY_MB = 1500
_SECONDS_PER_VALUE = 2e-8  # a generous cost of one data value at one parameter point


def fit_sampling(plan: Plan) -> Json:
    # A population treats each fit's draws as independent, so thin them until they nearly are.
    thin = 3 if plan.config.population else 1
    return _FIT_DEFAULTS | plan.config.sampling.model_dump(exclude_none=True) | {"thin": thin}


def shard_sampling(plan: Plan) -> Json:
    given = {} if plan.has_fits else plan.config.sampling.model_dump(exclude_none=True)
    return dict(plan.survey["sampling"]) | given


@dataclass(frozen=True)
class Request:
    cores: int
    memory_mb: int
    minutes: int


def request(plan: Plan, stage: str, attempt: int = 1) -> Request:
    """Memory and time double with each attempt."""
    cluster, survey = plan.config.cluster, plan.survey
    if stage == "evaluate":
        cores = cluster.cores or 1
        passes = 2 * (plan.config.draws_per_round or max(90_000, 3 * plan.config.target_ess))
        held = 8 * passes * min(survey["dimension"], 100)
    else:
        tuning = fit_sampling(plan) if stage == "fit" else shard_sampling(plan)
        cores = cluster.cores or min(tuning["chains"], 2)
        iterations = tuning["chains"] * (tuning["warmup"] + tuning["draws"])
        passes = 3 * iterations * 2 ** min(tuning["max_tree_depth"], 6)
        held = 32 * iterations * survey["dimension"]
        if stage == "fit":
            per_fit = 32 * iterations * len(survey["table"]["prior_mean"])
            held = per_fit * len(survey["datasets"]) / plan.shards
    memory = _BASE_MEMORY_MB + (survey["shard_bytes"] * (4 + 4 * cores) + held) / 2**20
    minutes = 10 + passes * survey["shard_values"] * _SECONDS_PER_VALUE / cores / 60
    growth = 2 ** (attempt - 1)
    return Request(
        cores,
        growth * (cluster.memory_mb or math.ceil(memory)),
        growth * (cluster.minutes or min(math.ceil(minutes), 12 * 60)),
    )
