"""Merge the shards, refine, inspect, and write the results, all on one pool."""

import shutil
from contextlib import suppress

import jax

from shardwise import runtime, storage
from shardwise.kinds import model_of
from shardwise.model.base import Model
from shardwise.model.outcome import Outcome, scalar_columns
from shardwise.model.plan import Plan
from shardwise.pools.base import Pool, Request
from shardwise.pools.queued import Pending, QueuedPool
from shardwise.pools.worker import LocalPool, Worker
from shardwise.refine import loop, merging, verdict
from shardwise.refine.importance.refiner import Importance
from shardwise.refine.importance.sizing import Budget
from shardwise.refine.state import Merged, Refiner
from shardwise.stages import earlier, results
from shardwise.stages.journal import FileJournal
from shardwise.stages.reuse import reused


def run(plan: Plan, room: int) -> None:
    """As one job, in which each process keeps up to `room` shards."""
    plan.require_unchanged("fits", "samples")
    model = reused(plan, "model", lambda: model_of(plan))
    if not plan.has_rounds:
        results.write(plan, model.audit(None), [])
    elif jax.process_count() == 1:
        _refine(plan, model, LocalPool(Worker(model, room)))
    else:
        from shardwise.pools.tasks import TaskPool

        pool = TaskPool(Worker(model, room))
        if jax.process_index() == 0:
            _refine(plan, model, pool)
            pool.dismiss()
        elif plan.refines_by_chains:
            from shardwise.refine.chains import MeshChains

            pool.serve(MeshChains(plan, pool.density))
        else:
            pool.serve(None)


def propose(plan: Plan, wave: int) -> None:
    """With queued rounds: take up the answers of the wave before, and go on to the next request."""
    plan.require_unchanged("fits", "samples")
    model = reused(plan, "model", lambda: model_of(plan))
    with suppress(Pending):
        _refine(plan, model, QueuedPool(model.evaluation.density, plan, wave))
    shutil.rmtree(plan.request_file(wave - 1).parent, ignore_errors=True)


def evaluate(plan: Plan, wave: int, shard: int, room: int) -> None:
    """With queued rounds: one shard's answer to a wave's request."""
    plan.require_unchanged("fits", "samples")
    model = reused(plan, "model", lambda: model_of(plan))
    worker = reused(plan, "worker", lambda: Worker(model, room))
    asked, meta = storage.load(plan.request_file(wave))
    request = Request(meta["kind"], asked)
    [(arrays, meta)] = worker.answer(request, [shard])
    meta |= {"request": request.identity, "used": runtime.lap()}
    storage.save(plan.answer_file(wave, shard), arrays, meta)


def _refine(plan: Plan, model: Model, pool: Pool) -> None:
    config, described, journal = plan.config, plan.description, FileJournal(plan, pool)
    merged = journal.keep(-1, Merged, lambda: _merge(plan))
    criteria = verdict.Criteria(config.target_ess, described.space.axes, described.cut_advice)
    refiner = _refiner(plan, merged, criteria, pool)
    history, found = loop.refine(
        lambda number: plan.rng("round", number), merged, refiner, pool, journal, config.max_rounds
    )
    draws = refiner.draws(plan.rng("resample"), history)
    question = model.question(draws) if len(draws.chosen) else {}
    answers = list(pool.map(Request("inspect", question))) if question else []
    journal.charge("inspect")

    from shardwise.report.posterior import posterior_outcome  # slow to import
    from shardwise.report.refined import refined_outcome

    outcome: Outcome = model.audit(draws)
    lasting = verdict.lasting(merged, history, found, draws, criteria)
    outcome.extend(refined_outcome(plan, history, found, journal.pooled_ess, *lasting))
    outcome.extend(posterior_outcome(plan, pool.density, draws, merged))
    outcome.extend(model.review(draws, scalar_columns(outcome.groups["posterior"]), answers))
    results.write(plan, outcome, journal.used)


def _merge(plan: Plan) -> Merged:
    rng, described = plan.rng("combine"), plan.description
    if plan.config.start_from:
        return merging.from_earlier_run(rng, earlier.load(plan), described.space)
    return merging.from_shards(
        rng,
        [storage.load(plan.samples_file(shard))[0] for shard in range(plan.shards)],
        described.space,
        plan.config.combiner,
        whole_prior=plan.config.shard_prior == "full",
        rough=described.has_rough_shards,
    )


def _refiner(plan: Plan, merged: Merged, criteria: verdict.Criteria, pool: Pool) -> Refiner:
    config, described = plan.config, plan.description
    budget = Budget(
        described.space.dimension,
        described.cost.values * plan.shards,
        described.has_gradients,
        config.target_ess,
        config.max_rounds,
        config.draws_per_round,
        # SMC has been through the prior, and a run that starts from another does not look again.
        searches_prior=plan.has_samples and plan.sampler != "smc" and not plan.refines_by_chains,
    )
    if not plan.refines_by_chains:
        return Importance(merged, budget, criteria)
    from shardwise.refine.chains import ChainRefiner, MeshChains  # slow to import

    return ChainRefiner(merged, budget, criteria, MeshChains(plan, pool.density))
