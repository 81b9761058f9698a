"""Run the stages without Snakemake, in this process or through any other `Runner`."""

import sys
from collections.abc import Callable

from shardwise import runtime
from shardwise.workflow import folder, graph, status
from shardwise.workflow.batch import Batch
from shardwise.workflow.execute import execute
from shardwise.workflow.plan import Plan
from shardwise.workflow.stages import reuse

type Runner = Callable[[Plan, list[graph.Job]], None]
"""Runs jobs that are independent of each other, and returns when all are done."""


def run_here(plan: Plan, jobs: list[graph.Job]) -> None:
    for job in jobs:
        runtime.lap()
        execute(plan, job)


def drive(batch: Batch, runner: Runner, *, progress: bool) -> None:
    locks, watcher = [folder.lock(batch.output)], status.Watcher(batch)
    try:
        locks += batch.adopt()
        print(batch.notes("python" if runner is run_here else "dask"), end="", file=sys.stderr)
        if progress:
            watcher.start()
        for plan in batch.plans:
            # Dask's workers outlast a job, so its waves wait in no queue and load nothing twice.
            in_waves = runner is not run_here and not plan.refines_by_chains
            for step in graph.steps(plan, in_waves or plan.config.cluster.rounds == "queued"):
                runner(plan, [job for job in step if not job.is_done(plan)])
        if not batch.receipt_file.exists():
            batch.compare()
    finally:
        watcher.stop()
        reuse.forget()
        for lock in locks:
            lock.release()
