"""Run NUTS on one shard's subposterior. The draws only seed the proposal."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from shardwise import runtime, storage
from shardwise.core import chain_checks
from shardwise.core.nuts import Nuts, Tuning
from shardwise.errors import InputError
from shardwise.models import problem_of
from shardwise.models.base import Density
from shardwise.plan import Plan
from shardwise.resources import shard_sampling
from shardwise.stages.chains import find_starts, run_chains
from shardwise.stages.reuse import reused
from shardwise.stages.shard import require_same_model

_MAX_DENSE = 30


def run(plan: Plan, shard: int) -> None:
    require_same_model(plan)
    tuning = Tuning(**shard_sampling(plan), dense_mass=plan.survey["dimension"] <= _MAX_DENSE)
    density, at_points, nuts = reused(plan, "sampler", lambda: _compile(plan, tuning))
    data = jax.device_put(density.load(*storage.load(plan.likelihood_file(shard))))

    rng = plan.rng("sample", shard)
    seeds = rng.integers(2**31, size=tuning.chains)
    points, finite = find_starts(
        rng,
        lambda points: np.array(at_points(points, data)),
        plan.survey,
        tuning.chains,
        plan.survey["starts_per_chain"],
    )
    if not finite.any():
        culprit = density.blame(density.constrain(points[0]), data)
        raise InputError(
            f"Shard {shard}: {culprit} is zero or NaN at every starting point tried. Check that "
            "all the data are possible under the model, and that the priors reach them."
        )
    points[~finite] = points[finite][0]

    target = plan.samples_file(shard)
    checkpoint = target.with_suffix(".checkpoint")
    chains = run_chains(nuts, tuning, (seeds, points, None), data, checkpoint)
    arrays = {"draws": chains.draws, "log_density": chains.log_density.mean(axis=1)}
    checks = {
        "r_hat": chain_checks.worst_r_hat(chains.draws),
        "divergent_fraction": chains.diverging.mean(),
    }
    storage.save(target, arrays, checks | runtime.usage())
    checkpoint.unlink(missing_ok=True)


def _compile(plan: Plan, tuning: Tuning) -> tuple[Density, Callable[..., Any], Nuts]:
    density = problem_of(plan).density()
    prior_power = 1 / plan.shards if plan.config.shard_prior == "fractionated" else 1.0

    @jax.jit  # traced once, though the sampler calls it in several places
    def log_density(x: jax.Array, _: None, data: Any) -> jax.Array:
        log_likelihood = density.seed_log_likelihood(density.constrain(x), data)
        return prior_power * density.log_prior(x) + log_likelihood

    @jax.jit
    def at_points(points: jax.Array, data: Any) -> jax.Array:
        return jax.lax.map(lambda x: log_density(x, None, data), points)

    return density, at_points, Nuts(log_density, tuning, devices=tuning.chains)
