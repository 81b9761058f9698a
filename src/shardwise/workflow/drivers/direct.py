"""Run the stages without Snakemake: in this process, or on Dask's workers."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, TextIO

from shardwise import runtime
from shardwise.workflow import graph, status
from shardwise.workflow.batch import Batch
from shardwise.workflow.drivers.dask import DaskRunner
from shardwise.workflow.execute import OF_BATCH, execute
from shardwise.workflow.stages import reuse

type Here = Callable[[Path, Callable[[], None]], None]
"""Does a job in this process. It is given the log that the job would have, and the job."""


def drive(
    batch: Batch,
    here: Here,
    terminal: TextIO,
    *,
    driver: str,
    client: Any = None,
    progress: bool = True,
) -> None:
    """The caller holds the output folder's lock. Without a Dask `client`, `here` does every job."""
    with ExitStack() as stack:
        dask = None if client is None else stack.enter_context(closing(DaskRunner(client)))
        stack.callback(reuse.forget)
        for lock in batch.adopt():
            stack.callback(lock.release)
        print(batch.notes("dask" if dask else driver), end="", file=terminal)
        if progress:
            watcher = status.Watcher(batch, terminal)
            watcher.start()
            stack.callback(watcher.stop)
        for plan in batch.plans:
            queued = not dask and plan.config.cluster.rounds == "queued"
            for step in graph.steps(plan, queued, processes=None if dask else 1):
                left = [job for job in step if not job.is_done(plan)]
                if dask:
                    dask(plan, left)
                    continue
                for job in left:
                    runtime.lap()
                    here(plan.log_file(job.name), partial(execute, plan, job))
        if not batch.manifest_file.exists():
            here(batch.log_file("compare"), partial(OF_BATCH["compare"], batch))
        if batch.missing_products:
            here(batch.log_file("products"), partial(OF_BATCH["products"], batch))
