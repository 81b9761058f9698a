"""What each job asks a scheduler for, from the data's size and the cost that `check` measured."""

import math
import os
from dataclasses import dataclass

from shardwise.models.description import free_bytes
from shardwise.types import Json
from shardwise.workflow.plan import Plan
from shardwise.workflow.stages import chain_settings

_BASE_MB, _NODE_MB = 1500, 16_000
_HELD_PER_BYTE = 2  # of a shard file, once it is loaded
_MOST_CORES, _MOST_TASKS = 8, 64
_SECONDS_PER_CORE, _SECONDS_PER_TASK = 30, 3600  # of work, before another is added
_SECONDS_OF_FITS = 600
_OF_A_FIT = 0.4  # what a variant costs
_SLOWER = 10  # than projected, which the time asked for allows
_GRADIENT = 3  # in values
_SECONDS_PER_PARAMETER = 4.5e-6  # and effective draw: the chains' own steps, checks and files
_LEAVE_ONE_OUT = 16_000  # in values, which count once the rows are so many that it is asked for
_CHECKS = 100  # the values of all the data that a subsample needs, besides those for each axis
_PARAMETERS_FOR_CHAINS = 50  # above which importance sampling is likely to give way


@dataclass(frozen=True)
class Request:
    cores: int
    memory_mb: int
    minutes: int
    tasks: int = 1


def request(plan: Plan, stage: str, attempt: int = 1, *, several_nodes: bool = True) -> Request:
    """For one shard, or for each task of `refine`. Our estimates double with each attempt."""
    cluster, cost = plan.config.cluster, plan.description.cost
    if stage == "calibrate":
        whole = request(plan, "refine", attempt, several_nodes=False)
        of_all = math.ceil(_SLOWER * projected_seconds(plan) * fits_per_job(plan) / 60)
        longest = max(cluster.minutes or of_all, whole.minutes)
        return Request(cluster.cores or 1, whole.memory_mb, longest)
    seconds, tasks, held = likelihood_seconds(plan, stage), 1, _draws_bytes(plan, stage)
    if stage == "refine" and plan.has_rounds:
        cores = cluster.cores or min(max(math.ceil(seconds / _SECONDS_PER_CORE), 2), _MOST_CORES)
        needed = max(plan.shards / _room(plan, _NODE_MB), seconds / cores / _SECONDS_PER_TASK)
        most = min(plan.shards, _MOST_TASKS) if several_nodes else 1
        tasks = cluster.tasks or min(math.ceil(needed), most)
        shards = math.ceil(plan.shards / tasks)
        held += min(shards, _room(plan, _NODE_MB)) * _held_bytes(plan)
    else:
        cores = cluster.cores or (2 if stage in ("fit", "sample") else 1)
    memory = _BASE_MB + (cost.bytes * (8 + 4 * cores) + held) / 2**20
    minutes = (
        20 if stage in ("refine", "propose") else 10
    ) + _SLOWER * seconds / cores / tasks / 60
    growth = 2 ** max(attempt - 1, 0)
    return Request(
        cores,
        cluster.memory_mb or growth * math.ceil(memory),
        cluster.minutes or growth * min(math.ceil(minutes), 12 * 60),
        tasks,
    )


def fits_per_job(plan: Plan) -> int:
    """Of a calibration on a queue."""
    return math.ceil(_SECONDS_OF_FITS / projected_seconds(plan))


def shards_kept(plan: Plan, own_bytes: int | None = None) -> int:
    """How many a process on this machine holds between rounds."""
    if plan.description.sampled_effects:
        return plan.shards
    machine = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    return _room(plan, own_bytes / 2**20 if own_bytes else min(_NODE_MB, machine / 2**21))


def likelihood_seconds(plan: Plan, stage: str) -> float:
    """A projection for one job, on one core."""
    config, seconds = plan.config, plan.description.cost.seconds
    points = config.draws_per_round or 0
    if stage == "sample" and _expects_subsample(plan):
        return (_CHECKS / 2 + 12 * plan.description.space.dimension) * seconds
    if stage == "sample" and plan.sampler == "laplace":
        return 2000 * seconds
    if stage == "sample" and plan.sampler == "smc":
        return 5000 * seconds
    if stage == "sample" and plan.sampler == "hmc":
        chains = chain_settings.of_shards(plan, after_subsample=plan.description.cost.is_subsampled)
        return _steps(chains) / 2 * seconds
    if stage in ("fit", "sample"):
        chains = (chain_settings.of_fits if stage == "fit" else chain_settings.of_shards)(plan)
        return _steps(chains) * _GRADIENT * seconds
    effort, each = plan.description.effort, seconds * plan.shards
    if _expects_subsample(plan) and stage == "refine":
        return (
            _CHECKS + 12 * plan.description.space.dimension + _LEAVE_ONE_OUT * bool(config.loo)
        ) * each
    if stage == "evaluate":
        return max(points, 10 * config.target_ess) * seconds
    if stage == "propose" or not plan.has_rounds:
        return 0.0
    dimension, afterwards = plan.description.space.dimension, _LEAVE_ONE_OUT if config.loo else 0
    if _expects_chains(plan):
        of_draw = min(effort.chains * each, effort.most_seconds or math.inf)
        of_draw = max(of_draw, effort.importance * each)
        of_draw += _SECONDS_PER_PARAMETER * dimension
        return config.target_ess * of_draw + afterwards * each
    return (max(4 * points, effort.importance * config.target_ess) + afterwards) * each


def projected_seconds(plan: Plan) -> float:
    seconds = plan.shards * sum(likelihood_seconds(plan, stage) for stage in plan.shard_stages)
    rest = plan.description.effort.serial_seconds + likelihood_seconds(plan, "refine")
    return seconds + rest * (_OF_A_FIT if plan.is_variant else 1)


def projection(plan: Plan) -> str:
    seconds = projected_seconds(plan)
    each = plan.description.cost.seconds * plan.shards
    memory = max(request(plan, stage).memory_mb for stage in [*plan.shard_stages, "refine"])
    doubt = " Chains may take several times more or less." if _expects_chains(plan) else ""
    return (
        f"The likelihood takes {1000 * each:,.3g} ms per point on one core of this machine. "
        f"Projected: {math.ceil(seconds / 60):,} CPU-minute(s), and under {memory:,} MB a job."
        f"{doubt}"
    )


def _expects_subsample(plan: Plan) -> bool:
    return (
        plan.config.subsample and plan.description.cost.is_subsampled and not _expects_chains(plan)
    )


def _expects_chains(plan: Plan) -> bool:
    is_wide = plan.description.space.dimension > _PARAMETERS_FOR_CHAINS
    may_switch = plan.config.refinement.method == "auto" and is_wide
    return plan.has_rounds and (plan.refines_by_chains or may_switch)


def _steps(chains: Json) -> int:
    paths = chains["chains"] * (chains["warmup"] + chains["draws"])
    return int(paths * 2 ** min(chains["max_tree_depth"], 4))


def _room(plan: Plan, default_mb: float) -> int:
    free = free_bytes(plan.config, default_mb)
    return max(int((free - 8 * plan.description.cost.bytes) / _held_bytes(plan)), 1)


def _held_bytes(plan: Plan) -> float:
    return _HELD_PER_BYTE * plan.description.cost.bytes


def _draws_bytes(plan: Plan, stage: str) -> float:
    config, described = plan.config, plan.description
    fits = 0.0
    if described.fits:
        chains = chain_settings.of_fits(plan)
        each = 32 * chains["chains"] * chains["draws"] * described.fits.space.dimension
        fits = each * len(described.fits.datasets)
    if stage in ("fit", "sample", "evaluate"):
        return fits / plan.shards + 32 * min(10_000 * described.space.dimension, 2e7)
    if described.space.is_large:
        return described.effort.held_bytes * config.target_ess * described.space.dimension
    draws = max(200_000, 10 * config.target_ess, 2000 * (config.refinement.chains or 0))
    return fits + 32 * draws * described.space.dimension * plan.has_rounds
