"""Run the stages without Snakemake, in this process or through any other `Runner`."""

from collections.abc import Callable

from shardwise import folder, runtime, status
from shardwise.batch import Batch
from shardwise.plan import Plan
from shardwise.stages import reuse, run_stage, steps

type Runner = Callable[[Plan, list[steps.Job]], None]
"""Runs jobs that are independent of each other, and returns when all are done."""


def run_here(plan: Plan, jobs: list[steps.Job]) -> None:
    for job in jobs:
        runtime.restart_clock()
        run_stage(plan, job.stage, *job.indices)


def drive(batch: Batch, runner: Runner, *, progress: bool) -> None:
    locks, watcher = [folder.lock(batch.output)], status.Watcher(batch)
    try:
        locks += batch.adopt()
        if progress:
            watcher.start()
        for plan in batch.plans:
            for step in steps.all_steps(plan):
                runner(plan, [job for job in step if not job.done])
        if not batch.receipt_file.exists():
            from shardwise.stages import compare

            compare.run(batch)
    finally:
        watcher.stop()
        reuse.forget()
        for lock in locks:
            lock.release()
