"""Run the stages without Snakemake, in this process or through any other `Runner`."""

import sys
from collections.abc import Callable

from shardwise import folder, runtime, status
from shardwise.batch import Batch
from shardwise.errors import exit_refused
from shardwise.plan import Plan
from shardwise.stages import reuse, run_stage, steps

type Runner = Callable[[Plan, list[steps.Job]], None]
"""Runs jobs that are independent of each other, and returns when all are done."""


def run_here(plan: Plan, jobs: list[steps.Job]) -> None:
    for job in jobs:
        runtime.restart_clock()
        with exit_refused():
            run_stage(plan, job.stage, *job.indices)


def drive(batch: Batch, runner: Runner, *, progress: bool) -> None:
    locks, watcher = [folder.lock(batch.output)], status.Watcher(batch)
    try:
        locks += batch.adopt()
        print(batch.notes("python" if runner is run_here else "dask"), end="", file=sys.stderr)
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
