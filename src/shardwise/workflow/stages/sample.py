"""Run MCMC on one shard's subposterior. The draws only start the refinement."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from shardwise import runtime
from shardwise.core.density import Density, Shard
from shardwise.core.pool import Evaluated
from shardwise.errors import InputError
from shardwise.inference import laplace, smc, subsample
from shardwise.inference.diagnostics import Chains
from shardwise.inference.hmc import sampler as hmc
from shardwise.inference.hmc.gibbs import WithEffects
from shardwise.inference.hmc.state import Settings
from shardwise.inference.hmc.target import Target
from shardwise.inference.starts import find_starts
from shardwise.io import storage
from shardwise.models.base import Likelihood
from shardwise.models.kinds import model_of
from shardwise.numerics.gaussian import Gaussian
from shardwise.pools.devices import OnDevices
from shardwise.pools.evaluation import Evaluation
from shardwise.pools.part import Inspect, Part
from shardwise.program.devices import Devices
from shardwise.types import Arrays, Json
from shardwise.workflow.checkpoint import Checkpoint
from shardwise.workflow.plan import Plan
from shardwise.workflow.progress import Progress
from shardwise.workflow.stages import chain_settings
from shardwise.workflow.stages.reuse import reused

if TYPE_CHECKING:
    from shardwise.inference.nuts.sampler import Nuts

_TRIES_TO_START = 64  # a short chain starts at the best of so many points
_CLOSE, _NEARLY_NORMAL = 0.1, 0.02
_JUDGED_DRAWS = 50  # shorter chains are not meant to converge


def run(plan: Plan, shard: int) -> None:
    model = reused(plan, "model", lambda: model_of(plan))
    likelihood = model.likelihood
    target, stored = plan.samples_file(shard), storage.load(plan.likelihood_file(shard))
    power = 1 / plan.shards if plan.config.shard_prior == "fractionated" else 1.0
    density = likelihood.density.for_one_of(plan.shards, power)
    checkpoint = Checkpoint(target.with_suffix(".checkpoint"))
    with Progress.of_job(plan, "sample", shard) as progress:
        job = _Job(plan, shard, likelihood, density, stored, checkpoint, progress)
        if plan.sampler == "smc":
            arrays, checks = job.by_particles(), dict[str, Any]()
        elif plan.description.sampled_effects:
            arrays, checks = job.with_effects(partial(model.inspector(), shard)), {}
        elif plan.sampler == "laplace":
            arrays, checks = job.by_laplace()
        else:
            arrays, checks = job.by_nuts() if plan.sampler == "nuts" else job.by_hmc()
    storage.save(target, arrays, checks | runtime.lap())
    checkpoint.remove()


@dataclass(frozen=True)
class _Job:
    plan: Plan
    shard: int
    likelihood: Likelihood
    density: Density
    """With the shard as all its data."""
    stored: tuple[Arrays, Json]
    checkpoint: Checkpoint
    progress: Progress

    def by_particles(self) -> Arrays:
        evaluation, power = Evaluation(self.density), self.density.prior_power
        width = power**-0.5  # a power of a normal density is a wider one

        @np.errstate(all="ignore")
        def log_likelihood(points: np.ndarray) -> np.ndarray:
            shared, [found] = evaluation.statistics(width * points, [self._data])
            return self.density.log_likelihood(shared["unsharded"] | found)["log_likelihood"]

        given = lambda x: power * self.density.prior.log_densities(width * x), log_likelihood
        dimension = self.plan.description.space.dimension
        state = self.checkpoint.load(smc.State) or smc.start(self._rng, *given, dimension)
        if not np.isfinite(state.log_likelihood).any():
            raise self._impossible(width * state.points[0])
        while state.power < 1:
            state = smc.step(self.plan.rng("sample", self.shard, state.stage), *given, state)
            if self.checkpoint.is_due():
                self.checkpoint.save(state)
        return {"draws": width * state.points[None], "log_density": np.zeros(1)}

    def with_effects(self, inspect: Inspect) -> Arrays:
        """The chains start close together, for one fit standardises the effects of them all."""
        given = chain_settings.of_shards(self.plan)
        pool = Part(self.density, self._some[0] if self._some else self._data, inspect=inspect)
        settings = Settings(self._seed(), given["warmup"], 2 ** given["max_tree_depth"])
        points, values = self._starts(lambda x: pool.evaluate(x).log_target)
        points += (1 - _CLOSE) * (points[values.argmax()] - points)
        target = WithEffects(pool, len(points), warm_blocks=settings.blocks, is_brief=True)
        target.begin(self._rng, points)
        first = hmc.start(target, points)
        made = hmc.run(target, settings, first, given["draws"], Checkpoint(None), self.progress)[1]
        # Each chain has its own effects, so their heights say little.
        return {"draws": made.draws, "log_density": np.zeros(len(points))}

    def by_laplace(self) -> tuple[Arrays, Json]:
        """Each start climbs to a mode, and its draws are from a normal density about that."""
        whole = Part(self.density, self._data)
        if self._some:
            part = Part(self.density, *self._some)
            if shape := self._corrected(whole, part, (shapes := self._climbed(part)[0])):
                return self._drawn([shape] * len(shapes), np.zeros(len(shapes))), {}
            if self.plan.description.kind != "whole":  # where a gradient costs least
                return self.by_hmc()
        return self._drawn(*self._climbed(whole)), {}

    def _climbed(self, pool: Part) -> tuple[list[Gaussian], np.ndarray]:
        rough, heights = laplace.modes(pool, self._starts(lambda x: pool.evaluate(x).log_target)[0])
        order = np.argsort(-heights)
        return laplace.about_modes(self._rng, pool, [rough[at] for at in order]), heights[order]

    def _corrected(self, whole: Part, part: Part, shapes: list[Gaussian]) -> Gaussian | None:
        """Where a part of the shard has one mode, a few gradients of the whole move that."""

        def evaluate(name: str, points: np.ndarray, gradients: int = 0) -> Evaluated:
            return whole.evaluate(points, None, gradients)

        if any(one is not shapes[0] for one in shapes):
            return None
        found = subsample.corrected(self._rng, part, part.share, evaluate, shapes[0])
        return found[1] if found and found[2] < _NEARLY_NORMAL else None

    def _drawn(self, shapes: list[Gaussian], heights: np.ndarray) -> Arrays:
        count = chain_settings.of_shards(self.plan)["draws"]
        white = self._rng.standard_normal((len(shapes), count, len(shapes[0].mean)))
        draws = np.array([one.colour(own) for one, own in zip(shapes, white, strict=True)])
        return {"draws": draws, "log_density": heights}

    def by_hmc(self) -> tuple[Arrays, Json]:
        """On a large shard, scattered chains first find the modes and their shape on a part."""
        some, target, metric = self._some, self._target(self.density, self._data), None
        points = self._starts(lambda points: target.values(points)["log_density"])[0]
        if some:
            of_some = replace(self._target(self.density, some[0]), is_single=None)
            given = self.plan.description.sampling
            settings = Settings(
                self._seed(), given["warmup"], 2 ** given["max_tree_depth"], apart=True
            )
            found, _ = hmc.run(
                of_some, settings, hmc.start(of_some, points), 1, Checkpoint(None), self.progress
            )
            is_possible = np.isfinite(target.values(found.here.position)["log_density"])
            points = np.where(is_possible[:, None], found.here.position, points)
            metric = replace(found.metric, scale=found.metric.scale * some[1] ** 0.5)
        given = chain_settings.of_shards(self.plan, after_subsample=some is not None)
        is_flow = self.plan.sampler == "flow"
        settings = Settings(
            self._seed(),
            given["warmup"],
            1
            if is_flow and self.plan.config.sampling.local == "mala"
            else 2 ** given["max_tree_depth"],
            given.get("target_acceptance"),
            jumps=is_flow,
            explores=is_flow,
            apart=not is_flow,
        )
        first = hmc.start(target, points, metric)
        watching = self.checkpoint, self.progress
        return self._kept(hmc.run(target, settings, first, given["draws"], *watching)[1])

    def by_nuts(self) -> tuple[Arrays, Json]:
        from shardwise.inference.nuts.running import run_nuts
        from shardwise.inference.nuts.sampler import Start  # NumPyro is slow to import

        nuts, shared = reused(self.plan, "nuts", self._nuts), (self.density, self._data)
        points, values = self._starts(lambda points: np.array(_at_points(points, shared)))
        start = Start(self._rng.integers(2**31, size=len(points)), points, values=values)
        given = nuts.devices.share(shared), self.checkpoint, self.progress
        return self._kept(run_nuts(nuts, start, *given))

    def _kept(self, chains: Chains) -> tuple[Arrays, Json]:
        arrays = {"draws": chains.draws, "log_density": chains.log_density.mean(axis=1)}
        if self.density.is_sum:
            without_prior = self._target(replace(self.density, prior_power=0.0), self._data)
            slopes = without_prior.gradients(chains.draws[:, -1])
            arrays["informed"] = np.any(np.abs(slopes) * chains.draws.std(axis=(0, 1)) > 1e-8, 0)
        if self.plan.description.has_short_chains or chains.draws.shape[1] < _JUDGED_DRAWS:
            return arrays, {}
        return arrays, {"divergent_fraction": chains.diverging.mean()}

    @cached_property
    def _data(self) -> Shard:
        return jax.device_put(self.likelihood.shard_to_sample(*self.stored))

    @cached_property
    def _some(self) -> tuple[Shard, float] | None:
        is_large = self.plan.description.cost.is_subsampled
        return self.likelihood.subsample(*self.stored, self._rng) if is_large else None

    def _target(self, density: Density, data: Shard) -> Target:
        pool = OnDevices(density, lambda _: data, 1, Devices.local(1))
        may_be_single = density.has_single_precision and self.plan.description.is_costly
        chains = chain_settings.of_shards(self.plan)["chains"]
        return Target(pool, chains, is_single=False if may_be_single else None)

    @cached_property
    def _rng(self) -> np.random.Generator:
        return self.plan.rng("sample", self.shard)

    def _seed(self) -> int:
        return int(self._rng.integers(2**31))

    def _starts(self, log_density: Any) -> tuple[np.ndarray, np.ndarray]:
        described = self.plan.description
        points, values = find_starts(
            self._rng,
            log_density,
            described.space,
            chain_settings.of_shards(self.plan)["chains"],
            _TRIES_TO_START if described.has_short_chains else 1,
            None if self.plan.has_fits else described.starts.get("sampling"),
        )
        finite = np.isfinite(values)
        if not finite.any():
            raise self._impossible(points[0])
        points[~finite], values[~finite] = points[finite][0], values[finite][0]
        return points, values

    def _impossible(self, point: Any) -> InputError:
        culprit = self.likelihood.blame(self.density.prior.constrain(point), *self.stored)
        given = ", and `sampling.initial_values` too" if self.plan.description.starts else ""
        return InputError(
            f"Shard {self.shard}: {culprit} is zero or NaN at every starting point tried. Check "
            f"that all the data are possible under the model, and that the priors reach them"
            f"{given}."
        )

    def _nuts(self) -> "Nuts":
        """Its programs are compiled once, and serve every shard of the process."""
        from shardwise.inference.nuts.sampler import MAX_DENSE, Nuts, Tuning

        dense = self.plan.description.space.dimension <= MAX_DENSE
        tuning = Tuning(**{"dense_mass": dense} | chain_settings.of_shards(self.plan))
        return Nuts(_log_density, tuning, devices=Devices.local(tuning.chains))


@jax.jit  # traced once, though NUTS calls it in several places
def _log_density(x: jax.Array, _: None, shared: tuple[Density, Shard]) -> jax.Array:
    return shared[0].log_posterior(x, shared[1])


@jax.jit
def _at_points(points: jax.Array, shared: tuple[Density, Shard]) -> jax.Array:
    return jax.lax.map(lambda x: _log_density(x, None, shared), points)
