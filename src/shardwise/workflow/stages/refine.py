"""Merge the shards, refine, inspect, and write the results, all on one pool."""

import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial

import jax

from shardwise import runtime
from shardwise.core.pool import Pool, Request
from shardwise.inference import loop, merging, tuning, verdict
from shardwise.inference.bounds import Bounds, Evaluate
from shardwise.inference.chains import ChainRefiner, Wishes
from shardwise.inference.checks.final import Finished
from shardwise.inference.choice import Choice
from shardwise.inference.importance.refiner import Importance
from shardwise.inference.importance.sizing import Budget
from shardwise.inference.refiner import Refiner
from shardwise.inference.state import Merged
from shardwise.io import storage
from shardwise.models.base import Model
from shardwise.models.kinds import model_of
from shardwise.models.outcome import Outcome, scalar_columns
from shardwise.pools.queued import Pending, QueuedPool, identity
from shardwise.pools.worker import LocalPool, Worker
from shardwise.workflow.checkpoint import Checkpoint
from shardwise.workflow.plan import Plan
from shardwise.workflow.progress import Progress
from shardwise.workflow.results import writing
from shardwise.workflow.stages import earlier, inherited
from shardwise.workflow.stages.attempts import Attempts
from shardwise.workflow.stages.journal import FileJournal
from shardwise.workflow.stages.reuse import reused


def run(plan: Plan, room: int, pool_of: Callable[[Worker], Pool] = LocalPool) -> None:
    """As one job, in which each process keeps up to `room` shards."""
    if not plan.has_rounds:
        plan.require_unchanged("fits")
        writing.write(plan, model_of(plan).audit(None), [])
        return
    worker = _worker(plan, room)
    if jax.process_count() == 1:
        _refine(plan, worker.model, pool_of(worker))
    else:
        from shardwise.pools.tasks import TaskPool  # slow to import

        pool = TaskPool(worker)
        if jax.process_index() > 0:
            pool.serve()
        else:
            _refine(plan, worker.model, pool)
            pool.dismiss()


def propose(plan: Plan, wave: int, room: int) -> None:
    """With queued rounds: take up the answers of the wave before, and go on to the next request."""
    worker = _worker(plan, room)
    files = partial(plan.answer_file, wave - 1), plan.request_file(wave)
    with suppress(Pending):
        _refine(plan, worker.model, QueuedPool(worker, *files))
    shutil.rmtree(plan.request_file(wave - 1).parent, ignore_errors=True)


def evaluate(plan: Plan, wave: int, shard: int, room: int) -> None:
    """With queued rounds: one shard's answer to a wave's request."""
    asked, meta = storage.load(plan.request_file(wave))
    request = Request(meta["kind"], asked)
    [(arrays, meta)] = _worker(plan, room).answer(request, [shard])
    meta |= {"request": identity(request), "used": runtime.lap()}
    storage.save(plan.answer_file(wave, shard), arrays, meta)


def _worker(plan: Plan, room: int) -> Worker:
    return reused(
        plan, "worker", lambda: Worker(reused(plan, "model", lambda: model_of(plan)), room)
    )


def merged_shards(plan: Plan, pool: Pool, journal: loop.Journal) -> Merged:
    first = loop.for_checks(pool, Bounds(), journal, -1)
    merged = journal.keep(-1, Merged, lambda: merge(plan, first))
    # Without the effects, a point has no density that could weight it.
    return (
        replace(merged, envelope=None, regions=[]) if plan.description.sampled_effects else merged
    )


def run_rounds(
    plan: Plan,
    journal: loop.Journal,
    merged: Merged,
    pool: Pool,
    attempt: str = "",
    is_brief: bool = False,
) -> Finished:
    """`attempt` names the likelihood that they are run against, where there are several.

    On a subsample they are brief: a posterior that needs chains is too far from normal for one.
    """
    config, described = plan.config, plan.description
    criteria = verdict.Criteria(
        config.target_ess, described.space.axes, described.cut_advice, described.improper
    )
    refiner = refiner_for(plan, merged, criteria, attempt)
    most = config.max_rounds
    if is_brief and isinstance(refiner, Choice):
        refiner, most = refiner.importance, min(most, tuning.MOST_TRIES)
    journal = inherited.journal_of(plan, pool, merged, journal)
    history, found = loop.refine(
        lambda number: plan.rng("round", number), merged, refiner, pool, journal, most
    )
    draws = refiner.draws(plan.rng("resample"), history)
    last = loop.for_checks(pool, history[-1].bounds, journal, len(history) - 1)
    given = merged, history, found, draws, criteria, pool.density, last
    return Finished(plan.rng("lasting"), *given)


def _refine(plan: Plan, model: Model, pool: Pool) -> None:
    journal = FileJournal(plan, pool)
    merged, rounds_with = merged_shards(plan, pool, journal), partial(run_rounds, plan, journal)
    refined = Attempts(plan, model.likelihood, pool, journal, merged, rounds_with).run()
    plan.chains_checkpoint.unlink(missing_ok=True)
    finished, draws, lasting = refined.finished, refined.draws, refined.finished.judged()
    question = model.question(draws) if len(draws.chosen) else {}
    answers = list(refined.pool.map(Request("inspect", question))) if question else []
    journal.charge("inspect")

    from shardwise.workflow.results.posterior import (  # slow to import
        completed,
        figures_of,
        posterior_outcome,
    )
    from shardwise.workflow.results.refined import refined_outcome

    outcome: Outcome = model.audit(refined.exact)
    further = journal.checked - inherited.reused(finished.history)
    rounds = finished.history, finished.found, journal.pooled_ess, further
    outcome.extend(refined_outcome(plan, *rounds, *lasting))
    outcome.extend(refined.outcome)
    del refined, finished, rounds  # the history may hold as much as the draws do
    outcome.extend(posterior_outcome(plan, pool.density, draws, merged))
    posterior = outcome.groups["posterior"]
    outcome.extend(model.review(draws, scalar_columns(posterior), answers))
    if len(draws.chosen):
        outcome.groups["posterior"] = completed(plan, posterior, outcome.groups["posterior"])
        outcome.summary["parameters"] = figures_of(outcome.groups["posterior"])
        model.conclude(outcome)
    outcome.summary |= {"tasks": list(pool.tasks.values())} if pool.tasks else {}
    writing.write(plan, outcome, journal.used)


def merge(plan: Plan, evaluate: Evaluate) -> Merged:
    rng, described = plan.rng("combine"), plan.description
    if not plan.has_samples:
        return merging.from_earlier_run(rng, earlier.load(plan), described.space, evaluate)
    return merging.from_shards(
        rng,
        [storage.load(plan.samples_file(shard))[0] for shard in range(plan.shards)],
        described.space,
        plan.config.combiner,
        evaluate,
        whole_prior=plan.config.shard_prior == "full",
        are_short=described.has_short_chains,
    )


def refiner_for(plan: Plan, merged: Merged, criteria: verdict.Criteria, attempt: str) -> Refiner:
    config, described, wanted = plan.config, plan.description, plan.config.refinement
    budget = Budget(
        described.space.dimension,
        described.cost.values * plan.shards,
        described.has_gradients,
        config.target_ess,
        config.max_rounds,
        config.draws_per_round,
        # SMC has been through the prior, and a run that starts from another does not look again.
        searches_prior=plan.has_samples and plan.sampler != "smc",
        is_costly=described.is_costly,
        chains=tuning.FLOW_CHAINS if wanted.method == "flow" else described.cost.points,
    )

    def watch(number: int) -> tuple[Checkpoint, Progress]:
        owner = f"{plan.keys['results']} {attempt} {number}"
        return Checkpoint(plan.chains_checkpoint, owner), Progress.of_job(plan, "refine")

    wishes = Wishes(
        None if wanted.method == "auto" else wanted.method == "flow",
        wanted.chains,
        wanted.warmup,
        wanted.target_acceptance,
        wanted.local == "mala",
        described.starts.get("refinement"),
    )
    chains = ChainRefiner(merged, budget, criteria, wishes, watch, bool(described.sampled_effects))
    if plan.refines_by_chains or merged.envelope is None:
        return chains
    importance = Importance(merged.envelope, merged.regions, budget, criteria)
    can_choose = wanted.method == "auto" and (
        described.has_gradients or described.refiner != "importance"
    )
    return Choice(importance, chains, criteria) if can_choose else importance
