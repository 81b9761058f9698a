"""Refinement by the flow sampler on all the data, which are split between the job's devices.

Chains step around a NaN without a word, and cannot see a mode that they lack. So each round also
has some independent draws, around the chains and in every region that the shards visited.
"""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise import storage
from shardwise.errors import ShardwiseError
from shardwise.model.density import Density
from shardwise.model.draws import Draws
from shardwise.model.plan import Plan
from shardwise.numerics.devices import SPLIT, Devices
from shardwise.numerics.mixture import MAX_COMPONENTS
from shardwise.pools.base import Pool
from shardwise.refine import tuning, verdict
from shardwise.refine.importance.sizing import Budget
from shardwise.refine.importance.training import mixture_of
from shardwise.refine.proposal import Proposal
from shardwise.refine.state import History, Merged, Query, Refiner
from shardwise.samplers.chain_checks import Chains, Diagnosis, diagnose
from shardwise.samplers.checkpoint import Checkpoint
from shardwise.samplers.flow.sampler import BLOCK, FlowSampler, Settings, lanes_for
from shardwise.samplers.flow.target import Target, place_pieces, summed
from shardwise.samplers.progress import Progress
from shardwise.samplers.running import run_flow_sampler, start_flow_sampler
from shardwise.storage import Arrays


class MeshChains:
    """The part that every process of the job runs alike."""

    def __init__(self, plan: Plan, density: Density) -> None:
        self.plan, self.density, self._started = plan, density, False

    def __call__(self, given: Arrays) -> tuple[Chains, int]:
        """Go on to `steps` kept steps. Also returns the number of evaluations so far."""
        # It stays when the job ends, so that a higher `target_ess` goes on from there.
        checkpoint = Checkpoint(self.plan.folder("rounds") / "chains.checkpoint")
        with Progress.of_job(self.plan, "refine") as progress:
            if not self._started:
                start_flow_sampler(self._sampler, self._starts(given), checkpoint, progress)
                self._started = True
            chains = run_flow_sampler(self._sampler, int(given["steps"]), checkpoint, progress)
        checkpoint.save(self._sampler.snapshot())
        return chains, self._sampler.evaluations(int(given["steps"]))

    @cached_property
    def _sampler(self) -> FlowSampler:
        plan, density, wanted = self.plan, self.density, self.plan.config.refinement
        # A process's CPU devices share its memory, so splitting data between them would gain none.
        parts = jax.process_count() if jax.default_backend() == "cpu" else jax.device_count()
        devices = Devices(jax.devices(), parts)
        data = place_pieces(
            devices, lambda k: density.load(*storage.load(plan.likelihood_file(k))), plan.shards
        )

        def statistics(parameters: Any, shard: Any) -> Any:
            return density.statistics(density.prepare(parameters), shard)

        def log_density(points: jax.Array, data: Any) -> jax.Array:
            total = summed(statistics, jax.vmap(density.constrain)(points), data, devices)
            values = density.log_likelihood(total)
            is_cut = density.excess(jax.lax.stop_gradient(values)) > 0
            log_likelihood = jnp.where(is_cut, -jnp.inf, values["log_likelihood"])
            return jax.vmap(density.log_prior)(points) + log_likelihood

        one = jax.tree.map(lambda leaf: np.broadcast_to(0, leaf.shape[1:]), data[0])
        lanes = min(lanes_for(wanted.chains, devices), density.chunk(one))
        return FlowSampler(
            Target(log_density, data, SPLIT),
            plan.description.space.dimension,
            Settings(wanted.chains, wanted.warmup, lanes, wanted.local, explore=False),
            devices,
            int(plan.rng("chains").integers(2**31)),
        )

    def _starts(self, given: Arrays) -> np.ndarray:
        """Half of the chains start at the best of the candidates, and half at any of them."""
        values, chains = (
            self._sampler.log_density(given["candidates"]),
            self._sampler.settings.chains,
        )
        finite = np.flatnonzero(np.isfinite(values))
        if len(finite) == 0:
            raise ShardwiseError(
                "The full likelihood is zero at every draw of the shards. Use `refinement: "
                f"{{method: importance}}`, which searches further. "
                f"{self.plan.description.cut_advice}"
            )
        best = np.resize(finite[np.argsort(-values[finite])], chains // 2)
        return given["candidates"][np.append(best, np.resize(finite, chains - len(best)))]


@dataclass(frozen=True)
class ChainRefiner(Refiner):
    merged: Merged
    budget: Budget
    criteria: verdict.Criteria
    mesh: MeshChains

    def ask(self, rng: np.random.Generator, history: History, pool: Pool) -> Query:
        count = self.mesh.plan.config.refinement.chains
        per_round = (self.budget.draws_per_round or tuning.STEPS_PER_ROUND * count) / count
        steps = (len(history) + 1) * math.ceil(per_round / BLOCK) * BLOCK
        given = {"steps": np.array(steps), "candidates": self._candidates()}
        chains, evaluations = pool.together(self.mesh, given)
        chains, diagnosis = _thinned(chains)
        points = np.concatenate(chains.draws)

        regions = history[-1].regions if history else self.merged.regions
        shape = mixture_of(
            rng, points, np.ones(len(points)), tuning.CANDIDATE_STARTS, MAX_COMPONENTS
        )
        proposal = Proposal.defensive({"chains": (1.0, shape)}, shape, self.merged).visiting(
            regions
        )
        size = replace(self.budget, draws_per_round=None).size((), None, regions)
        query = proposal.query(rng, size, ())
        learned = asdict(diagnosis) | {"evaluations": evaluations}
        return replace(
            query,
            points=np.concatenate([query.points, points]),
            log_proposal=np.append(query.log_proposal, proposal.log_density(points)),
            gradients=self.budget.gradients((), size, regions) if regions else 0,
            counts_from=len(history),
            learned={name: np.array(value) for name, value in learned.items()},
        )

    def judge(self, history: History) -> verdict.Verdict:
        learned: Any = {name: one[()] for name, one in history[-1].query.learned.items()}
        del learned["evaluations"]
        found = verdict.of_chains(Diagnosis(**learned), self.criteria.target_ess)
        return verdict.with_regions(found, history)

    def draws(self, rng: np.random.Generator, history: History) -> Draws:
        last = history[-1]
        points = last.query.points[last.size :]
        return Draws(
            points,
            np.zeros(len(points)),
            last.found.log_target[last.size :],
            {name: values[last.size :] for name, values in last.found.values.items()},
            np.arange(len(points)),
            self.mesh.plan.config.refinement.chains,
        )

    def _candidates(self) -> np.ndarray:
        rng, half = self.mesh.plan.rng("starts"), tuning.CANDIDATE_STARTS // 2
        consensus = rng.permutation(self.merged.consensus)[:half]
        return rng.permutation(np.concatenate([consensus, self.merged.pooled.sample(rng, half)]))


def _thinned(chains: Chains) -> tuple[Chains, Diagnosis]:
    """No more draws than are worth storing, with the diagnosis of those."""
    whole = diagnose(chains)
    surplus = chains.log_density.size / (tuning.DRAWS_PER_ESS * max(whole.bulk_ess, 1))
    step = int(np.clip(surplus, 1, max(chains.draws.shape[1] // 100, 1)))
    if step == 1:
        return chains, whole
    kept = replace(chains, draws=chains.draws[:, ::step], log_density=chains.log_density[:, ::step])
    return kept, diagnose(kept)
