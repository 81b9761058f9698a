"""Run the stages without Snakemake, in this process or through any other `Runner`."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from typing import Any, TextIO

from filelock import BaseFileLock

from shardwise import runtime
from shardwise.workflow import graph, status
from shardwise.workflow.batch import Batch
from shardwise.workflow.drivers.dask import DaskRunner
from shardwise.workflow.execute import execute
from shardwise.workflow.plan import Plan
from shardwise.workflow.stages import reuse

type Runner = Callable[[Plan, list[graph.Job]], None]
"""Runs jobs that are independent of each other, and returns when all are done."""


def run_here(plan: Plan, jobs: list[graph.Job]) -> None:
    for job in jobs:
        runtime.lap()
        execute(plan, job)


def drive_on_dask(
    batch: Batch, client: Any, terminal: TextIO, lock: BaseFileLock, *, progress: bool = True
) -> None:
    with ExitStack() as stack:
        stack.callback(lock.release)
        runner = stack.enter_context(closing(DaskRunner(client)))
        drive(batch, runner, "dask", terminal, lock, progress=progress)


def drive(
    batch: Batch,
    runner: Runner,
    driver: str,
    terminal: TextIO,
    lock: BaseFileLock,
    *,
    progress: bool = True,
) -> None:
    """`driver` is `python`, `local` or `dask`. It releases the output folder's `lock`."""
    locks, watcher = [lock], status.Watcher(batch, terminal)
    try:
        locks += batch.adopt()
        print(batch.notes(driver), end="", file=terminal)
        if progress:
            watcher.start()
        for plan in batch.plans:
            # Dask's workers outlast a job, so its waves wait in no queue and load nothing twice.
            in_waves = driver == "dask" and not plan.refines_by_chains
            queued = in_waves or plan.config.cluster.rounds == "queued"
            for step in graph.steps(plan, queued, processes=None if driver == "dask" else 1):
                runner(plan, [job for job in step if not job.is_done(plan)])
        if not batch.receipt_file.exists():
            batch.compare()
    finally:
        watcher.stop()
        reuse.forget()
        for held in locks:
            held.release()
