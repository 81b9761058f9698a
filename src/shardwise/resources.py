"""How much work each shard job is, and what it asks a scheduler for."""

import math
from dataclasses import dataclass

from shardwise.plan import Plan
from shardwise.storage import Json

_FIT_DEFAULTS = {"chains": 4, "warmup": 500, "draws": 1000, "max_tree_depth": 10}
_FLOW_DEFAULTS = {"chains": 16, "warmup": 500}
_BASE_MEMORY_MB = 1500
_SECONDS_PER_VALUE = 2e-8  # a generous cost of one data value at one parameter point


def fit_sampling(plan: Plan) -> Json:
    # A population treats each fit's draws as independent, so thin them until they nearly are.
    thin = 3 if plan.config.population else 1
    return _FIT_DEFAULTS | _given(plan) | {"thin": thin}


def shard_sampling(plan: Plan) -> Json:
    defaults = dict(plan.survey["sampling"]) | (
        _FLOW_DEFAULTS if plan.config.sampler == "flow" else {}
    )
    return defaults if plan.has_fits else defaults | _given(plan)


def _given(plan: Plan) -> Json:
    return plan.config.sampling.model_dump(exclude_none=True, exclude={"local"})


def queued_stages(plan: Plan) -> list[str]:
    """The stages of this plan whose jobs go to a scheduler."""
    refinement = "mcmc" if plan.refines_by_mcmc else "evaluate"
    wanted = {"fit": plan.has_fits, "sample": plan.has_samples, refinement: plan.has_rounds}
    return [stage for stage, runs in (wanted | {"inspect": plan.has_inspection}).items() if runs]


@dataclass(frozen=True)
class Request:
    cores: int
    memory_mb: int
    minutes: int


def request(plan: Plan, stage: str, attempt: int = 1) -> Request:
    """Memory and time double with each attempt."""
    cluster, survey = plan.config.cluster, plan.survey
    held: float
    shards = 1
    if stage == "mcmc":
        cores, shards = cluster.cores or 2, -(-plan.shards // cluster.tasks)
        refinement = plan.config.refinement
        passes = 20 * refinement.chains * (refinement.warmup + 2000)
        held = 32 * 2000 * refinement.chains * survey["dimension"]
    elif stage in ("evaluate", "inspect"):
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
    memory = _BASE_MEMORY_MB + (shards * survey["shard_bytes"] * (8 + 4 * cores) + held) / 2**20
    minutes = 10 + shards * passes * survey["shard_values"] * _SECONDS_PER_VALUE / cores / 60
    growth = 2 ** (attempt - 1)
    return Request(
        cores,
        growth * (cluster.memory_mb or math.ceil(memory)),
        growth * (cluster.minutes or min(math.ceil(minutes), 12 * 60)),
    )
