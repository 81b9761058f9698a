"""Run MCMC on one shard's subposterior. The draws only start the refinement."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from shardwise import runtime, storage
from shardwise.errors import InputError
from shardwise.kinds import model_of
from shardwise.model.plan import Plan
from shardwise.numerics.devices import Devices
from shardwise.samplers import chain_checks, smc
from shardwise.samplers.checkpoint import Checkpoint
from shardwise.samplers.progress import Progress
from shardwise.stages import chain_settings
from shardwise.stages.reuse import reused
from shardwise.storage import Arrays, Json

if TYPE_CHECKING:
    from shardwise.samplers.nuts import Nuts

# NumPyro and the flow are slow to import, and SMC needs neither.

_ROUGH_STARTS = 64  # a short chain starts at the best of so many points


def run(plan: Plan, shard: int) -> None:
    plan.require_unchanged("fits", "samples")
    sampler = reused(plan, "sampler", lambda: _ShardSampler(plan))
    target = plan.samples_file(shard)
    data = jax.device_put(
        sampler.density.load_to_sample(*storage.load(plan.likelihood_file(shard)))
    )
    checkpoint = Checkpoint(target.with_suffix(".checkpoint"))
    method = sampler.by_particles if plan.sampler == "smc" else sampler.by_chains
    arrays, checks = method(shard, data, checkpoint)
    storage.save(target, arrays, checks | runtime.lap())
    checkpoint.remove()


class _ShardSampler:
    """Its programs are compiled once, and serve every shard of the process."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.settings = plan, chain_settings.of_shards(plan)
        self.evaluation = reused(plan, "model", lambda: model_of(plan)).evaluation
        self.density = density = self.evaluation.density
        self.prior_power = 1 / plan.shards if plan.config.shard_prior == "fractionated" else 1.0

        @jax.jit  # traced once, though the sampler calls it in several places
        def log_density(x: jax.Array, _: None, data: Any) -> jax.Array:
            log_likelihood = density.smooth_log_likelihood(density.constrain(x), data)
            return self.prior_power * density.log_prior(x) + log_likelihood

        def at_points(points: jax.Array, data: Any) -> jax.Array:
            return jax.lax.map(lambda x: log_density(x, None, data), points)

        self.log_density, self.at_points = log_density, at_points

    def by_particles(self, shard: int, data: Any, checkpoint: Checkpoint) -> tuple[Arrays, Json]:
        normal_prior, dimension = self.density.normal_prior(), self.plan.description.space.dimension
        assert normal_prior is not None
        width = self.prior_power**-0.5  # a power of a normal density is a wider one

        def log_prior(points: np.ndarray) -> np.ndarray:
            return self.prior_power * normal_prior(width * points)

        @np.errstate(all="ignore")
        def log_likelihood(points: np.ndarray) -> np.ndarray:
            [statistics] = self.evaluation.statistics(width * points, [data])[1]
            return self.density.shard_log_likelihood(statistics)

        given = log_prior, log_likelihood
        saved = checkpoint.load()
        rng = self.plan.rng("sample", shard)
        state = smc.State(**saved) if saved else smc.start(rng, *given, dimension)
        if not np.isfinite(state.log_likelihood).any():
            raise self._impossible(shard, width * state.points[0], data)
        while state.power < 1:
            state = smc.step(self.plan.rng("sample", shard, int(state.stage)), *given, state)
            if checkpoint.is_due():
                checkpoint.save(state._asdict())
        return {"draws": width * state.points[None], "log_density": np.zeros(1)}, {}

    def by_chains(self, shard: int, data: Any, checkpoint: Checkpoint) -> tuple[Arrays, Json]:
        from shardwise.samplers import running
        from shardwise.samplers.nuts import Start

        described, rng = self.plan.description, self.plan.rng("sample", shard)
        seeds = rng.integers(2**31, size=int(self.settings["chains"]))
        points, values = running.find_starts(
            rng,
            lambda points: np.array(self._at_starts(points, data)),
            described.space,
            len(seeds),
            _ROUGH_STARTS if described.has_rough_shards else 1,
        )
        finite = np.isfinite(values)
        if not finite.any():
            raise self._impossible(shard, points[0], data)
        points[~finite], values[~finite] = points[finite][0], values[finite][0]
        with Progress.of_job(self.plan, "sample", shard) as progress:
            if self.plan.sampler == "flow":
                flow = self._flow_sampler(data, int(seeds[0]))
                running.start_flow_sampler(flow, points, checkpoint, progress)
                chains = running.run_flow_sampler(
                    flow, self.settings["draws"], checkpoint, progress
                )
            else:
                start = Start(seeds, points, values=values)
                chains = running.run_nuts(self._nuts, start, data, checkpoint, progress)
        return {"draws": chains.draws, "log_density": chains.log_density.mean(axis=1)}, {
            "r_hat": chain_checks.worst_r_hat(chains.draws),
            "divergent_fraction": chains.diverging.mean(),
        }

    def _impossible(self, shard: int, point: Any, data: Any) -> InputError:
        culprit = self.density.blame(self.density.constrain(point), data)
        return InputError(
            f"Shard {shard}: {culprit} is zero or NaN at every starting point tried. Check that "
            "all the data are possible under the model, and that the priors reach them."
        )

    @cached_property
    def _at_starts(self) -> Callable[..., Any]:
        return jax.jit(self.at_points)

    @cached_property
    def _nuts(self) -> "Nuts":
        from shardwise.samplers.nuts import MAX_DENSE, Nuts, Tuning

        dense = self.plan.description.space.dimension <= MAX_DENSE
        tuning = Tuning(**{"dense_mass": dense} | self.settings)
        return Nuts(self.log_density, tuning, devices=Devices.local(tuning.chains))

    def _flow_sampler(self, data: Any, seed: int) -> Any:
        from shardwise.samplers.flow.sampler import FlowSampler, Settings, lanes_for
        from shardwise.samplers.flow.target import Target

        given, devices = self.settings, Devices.local()
        settings = Settings(
            given["chains"],
            given["warmup"],
            lanes=lanes_for(given["chains"], devices),
            local=self.plan.config.sampling.local or "hmc",
            most_leapfrogs=2 ** min(given["max_tree_depth"] - 1, 5),
        )
        dimension = self.plan.description.space.dimension
        return FlowSampler(Target(self.at_points, data), dimension, settings, devices, seed)
