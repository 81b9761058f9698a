"""Run MCMC on one shard's subposterior. The draws only seed the proposal."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from shardwise import runtime, storage
from shardwise.core import chain_checks
from shardwise.core.devices import Devices
from shardwise.core.nuts import MAX_DENSE, Nuts, Start, Tuning
from shardwise.errors import InputError
from shardwise.models import problem_of
from shardwise.models.base import Density
from shardwise.plan import Plan
from shardwise.progress import Progress
from shardwise.resources import shard_sampling
from shardwise.stages.chains import find_starts, run_flow_sampler, run_nuts, start_flow_sampler
from shardwise.stages.checkpoint import Checkpoint
from shardwise.stages.reuse import reused
from shardwise.stages.shard import require_same_model

if TYPE_CHECKING:
    from shardwise.core.mcmc.sampler import FlowSampler


def run(plan: Plan, shard: int) -> None:
    require_same_model(plan)
    settings = shard_sampling(plan)
    density, log_density, at_points = reused(plan, "subposterior", lambda: _compile(plan))
    data = jax.device_put(density.load_for_seed(*storage.load(plan.likelihood_file(shard))))

    rng = plan.rng("sample", shard)
    seeds = rng.integers(2**31, size=int(settings["chains"]))
    points, values = find_starts(
        rng,
        lambda points: np.array(at_points(points, data)),
        plan.survey,
        settings["chains"],
        plan.survey["starts_per_chain"],
    )
    finite = np.isfinite(values)
    if not finite.any():
        culprit = density.blame(density.constrain(points[0]), data)
        raise InputError(
            f"Shard {shard}: {culprit} is zero or NaN at every starting point tried. Check that "
            "all the data are possible under the model, and that the priors reach them."
        )
    points[~finite], values[~finite] = points[finite][0], values[finite][0]

    target = plan.samples_file(shard)
    checkpoint = Checkpoint(target.with_suffix(".checkpoint"))
    with Progress.of_job(plan, "sample", shard) as progress:
        if plan.config.sampler == "flow":
            sampler = _flow_sampler(plan, log_density, data, int(seeds[0]))
            start_flow_sampler(sampler, points, checkpoint, progress)
            chains = run_flow_sampler(sampler, settings["draws"], checkpoint, progress)
        else:
            nuts = reused(plan, "nuts", lambda: _nuts(plan, log_density))
            chains = run_nuts(nuts, Start(seeds, points, values=values), data, checkpoint, progress)
    arrays = {"draws": chains.draws, "log_density": chains.log_density.mean(axis=1)}
    checks = {
        "r_hat": chain_checks.worst_r_hat(chains.draws),
        "divergent_fraction": chains.diverging.mean(),
    }
    storage.save(target, arrays, checks | runtime.usage())
    checkpoint.remove()


def _compile(plan: Plan) -> tuple[Density, Callable[..., Any], Callable[..., Any]]:
    density = problem_of(plan).density()
    prior_power = 1 / plan.shards if plan.config.shard_prior == "fractionated" else 1.0

    @jax.jit  # traced once, though the sampler calls it in several places
    def log_density(x: jax.Array, _: None, data: Any) -> jax.Array:
        log_likelihood = density.seed_log_likelihood(density.constrain(x), data)
        return prior_power * density.log_prior(x) + log_likelihood

    @jax.jit
    def at_points(points: jax.Array, data: Any) -> jax.Array:
        return jax.lax.map(lambda x: log_density(x, None, data), points)

    return density, log_density, at_points


def _nuts(plan: Plan, log_density: Callable[..., Any]) -> Nuts:
    tuning = Tuning(**{"dense_mass": plan.survey["dimension"] <= MAX_DENSE} | shard_sampling(plan))
    return Nuts(log_density, tuning, devices=Devices.local(tuning.chains))


def _flow_sampler(
    plan: Plan, log_density: Callable[..., Any], data: Any, seed: int
) -> "FlowSampler":
    from shardwise.core.mcmc.sampler import FlowSampler, Settings, lanes_for  # slow to import
    from shardwise.core.mcmc.target import Target

    given = shard_sampling(plan)
    devices = Devices.local()
    settings = Settings(
        given["chains"],
        given["warmup"],
        lanes=lanes_for(given["chains"], devices),
        local=plan.config.sampling.local or "hmc",
        most_leapfrogs=2 ** min(given["max_tree_depth"] - 1, 5),
    )
    # One point at a time, which is what `seed_log_likelihood` is tuned for.
    target = Target(lambda x, data: jax.lax.map(lambda one: log_density(one, None, data), x), data)
    return FlowSampler(target, plan.survey["dimension"], settings, devices, seed)
