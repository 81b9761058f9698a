"""Refine by the flow sampler on all the data, which are split between this job's devices."""

import math
from typing import Any

import jax
import numpy as np

from shardwise import runtime, storage
from shardwise.core import chain_checks
from shardwise.core.chain_checks import Chains
from shardwise.core.devices import SPLIT, Chunked, Devices
from shardwise.core.mcmc.sampler import BLOCK, FlowSampler, Settings, lanes_for
from shardwise.core.mcmc.target import Target, place_pieces, summed
from shardwise.errors import ShardwiseError
from shardwise.models import problem_of
from shardwise.models.base import Density
from shardwise.plan import Plan
from shardwise.progress import Progress
from shardwise.stages import records
from shardwise.stages.chains import run_flow_sampler, start_flow_sampler
from shardwise.stages.checkpoint import Checkpoint
from shardwise.stages.shard import require_same_model

_CANDIDATES = 2048
_STEPS_PER_ROUND = 500
_DRAWS_PER_ESS = 4
_GROUPS_PER_CALL = 16
_LONGER = "`max_rounds` or `refinement.warmup`"


def run(plan: Plan) -> None:
    require_same_model(plan)
    problem, wanted, rng = problem_of(plan), plan.config.refinement, plan.rng("mcmc")
    density = problem.density()
    # A process's CPU devices share its memory, so splitting the data between them would gain none.
    devices = Devices(
        jax.devices(), jax.process_count() if jax.default_backend() == "cpu" else jax.device_count()
    )
    data = place_pieces(
        devices, lambda k: density.load(*storage.load(plan.likelihood_file(k))), plan.shards
    )

    def statistics(points: jax.Array, data: Any) -> dict[str, jax.Array]:
        return summed(density.statistics, jax.vmap(density.constrain)(points), data, devices)

    def log_density(points: jax.Array, data: Any) -> jax.Array:
        return jax.vmap(density.log_prior)(points) + density.full_log_likelihood(
            statistics(points, data)
        )

    lanes = min(lanes_for(wanted.chains, devices), _most_lanes(density, data))
    settings = Settings(wanted.chains, wanted.warmup, lanes, wanted.local, explore=False)
    target = Target(log_density, data, SPLIT)
    sampler = FlowSampler(
        target, plan.survey["dimension"], settings, devices, int(rng.integers(2**31))
    )
    # It stays when the job ends, so that a higher `target_ess` goes on from there.
    checkpoint = Checkpoint(plan.folder("rounds") / "chains.checkpoint")
    draws = plan.config.draws_per_round or _STEPS_PER_ROUND * wanted.chains
    steps = math.ceil(draws / (wanted.chains * BLOCK)) * BLOCK

    with Progress.of_job(plan, "mcmc") as progress:
        start_flow_sampler(sampler, _starts(plan, rng, sampler), checkpoint, progress)
        for rounds in range(1, plan.config.max_rounds + 1):
            chains, figures = _thinned(
                run_flow_sampler(sampler, rounds * steps, checkpoint, progress)
            )
            if not (reasons := chain_checks.doubts(figures, plan.config.target_ess, _LONGER)):
                break
    checkpoint.save(sampler.snapshot())

    points = np.concatenate(chains.draws)
    at_points = Chunked(statistics, lanes, _GROUPS_PER_CALL, split_over=devices)(points, data)
    with np.errstate(all="ignore"):
        values = problem.log_likelihood(at_points)
    figures |= {"rounds": rounds, "likelihood_evaluations": sampler.evaluations(rounds * steps)}
    arrays = {"points": points, "log_target": chains.log_density.ravel()}
    arrays |= records.pack("values", values)
    used = runtime.usage()
    used["cpu_seconds"] *= jax.process_count()  # they work in step
    if jax.process_index() == 0:
        meta = {"chains": wanted.chains, "figures": figures, "reasons": reasons}
        storage.save(plan.chains_file, arrays, meta | used)


def _most_lanes(density: Density, data: Any) -> int:
    return density.chunk(jax.tree.map(lambda leaf: np.broadcast_to(0, leaf.shape[1:]), data[0]))


def _starts(plan: Plan, rng: np.random.Generator, sampler: FlowSampler) -> np.ndarray:
    """Half of the chains start at the best of the gathered draws, and half at any of them."""
    combined = storage.load(plan.consensus_file)[0]
    pooled = records.unpack_mixture("pooled", combined).sample(rng, _CANDIDATES // 2)
    candidates = np.concatenate([rng.permutation(combined["draws"])[: _CANDIDATES // 2], pooled])
    values = sampler.log_density(candidates)
    finite = np.flatnonzero(np.isfinite(values))
    if len(finite) == 0:
        raise ShardwiseError(
            "The full likelihood is zero at every draw of the shards. Use `refinement: {method: "
            "importance}`, which searches further, or loosen a cut such as `gw.max_variance`."
        )
    chains = sampler.settings.chains
    best = np.resize(finite[np.argsort(-values[finite])], chains // 2)
    return candidates[np.append(best, np.resize(rng.permutation(finite), chains - len(best)))]


def _thinned(chains: Chains) -> tuple[Chains, dict[str, Any]]:
    """No more draws than are worth storing, with the figures of those."""
    whole = chain_checks.diagnose(chains)
    surplus = chains.log_density.size / (_DRAWS_PER_ESS * max(whole["ess"], 1))
    step = int(np.clip(surplus, 1, max(chains.draws.shape[1] // 100, 1)))
    if step == 1:
        return chains, whole
    kept = chains.thinned(step)
    return kept, chain_checks.diagnose(kept) | {"divergent_fraction": whole["divergent_fraction"]}
