"""Run the stages without Snakemake, in this process or through any other `Runner`."""

from collections.abc import Callable

from shardwise import folder, runtime, status
from shardwise.plan import Plan
from shardwise.stages import reuse, run_stage, steps

type Runner = Callable[[Plan, list[steps.Job]], None]
"""Runs jobs that are independent of each other, and returns when all are done."""


def run_here(plan: Plan, jobs: list[steps.Job]) -> None:
    for job in jobs:
        runtime.restart_clock()
        run_stage(plan, job.stage, *job.indices)


def drive(plan: Plan, runner: Runner, *, progress: bool) -> None:
    held, watcher = folder.lock(plan.output), status.Watcher(plan)
    try:
        folder.adopt(plan)
        if progress:
            watcher.start()
        for step in steps.all_steps(plan):
            runner(plan, [job for job in step if not job.done])
    finally:
        watcher.stop()
        reuse.forget()
        held.release()
