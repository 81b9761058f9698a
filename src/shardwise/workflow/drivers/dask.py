"""Run the stages on long-lived Dask workers, which must see the output folder."""

import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial
from typing import TYPE_CHECKING, Any

from shardwise import runtime
from shardwise.errors import CAUSES, InputError, ShardwiseError, exit_refused, explain
from shardwise.io import storage
from shardwise.workflow import resources
from shardwise.workflow.execute import execute, model_unchanged
from shardwise.workflow.graph import Job
from shardwise.workflow.plan import Plan
from shardwise.workflow.stages.reuse import reused

if TYPE_CHECKING:  # they bring JAX, which the client can do without
    from shardwise.core.pool import Answer, Request
    from shardwise.pools.worker import Worker

# NumPyro's handler stack is shared by a process's threads, so a worker runs one job at a time.
_one_at_a_time = threading.Lock()
_FIRST_WAIT, _LATER_WAIT = 24 * 60, 10  # minutes: for the first worker, and once all have left


class DaskRunner:
    def __init__(self, target: Any) -> None:
        """`target` is a Dask client, a cluster, or a scheduler's address."""
        try:
            from distributed import Client
        except ImportError:
            raise InputError("Dask is not installed. Install shardwise's `dask` extra.") from None
        self._borrowed = isinstance(target, Client)
        try:
            self.client = target if self._borrowed else Client(target, set_as_default=False)
        except (OSError, ValueError) as error:
            raise InputError(f"No Dask scheduler answers at {target} ({error}).") from None
        self._had_workers, self._alone_since = False, 0.0
        print(f"Dask dashboard: {self.client.dashboard_link or 'none'}", file=sys.stderr)

    def __call__(self, plan: Plan, jobs: list[Job]) -> None:
        from distributed import KilledWorker, wait

        self._had_workers |= bool(self.client.nthreads())
        running = {self._submit(plan, job): (job, job.saved_at(plan)) for job in jobs}
        try:
            while running:
                try:
                    with self.client.as_current():
                        done, _ = wait(list(running), timeout=2, return_when="FIRST_COMPLETED")
                except TimeoutError:
                    self._require_workers(plan.config.cluster.wait_minutes)
                    continue
                self._had_workers, self._alone_since = True, 0.0
                for future in done:
                    job, saved_at = running.pop(future)
                    if not isinstance(future.exception(), KilledWorker):
                        future.result()
                    elif job.saved_at(plan) > saved_at:  # it goes on for as long as it advances
                        running[self._submit(plan, job)] = job, job.saved_at(plan)
                    else:
                        raise ShardwiseError(
                            f"Job {job.name} outlasted several Dask workers. Give them more memory "
                            "or time, or raise `shards`, and run the same command again."
                        )
        finally:
            self.client.cancel(list(running))

    def close(self) -> None:
        if not self._borrowed:
            self.client.close()

    def _require_workers(self, minutes: float | None) -> None:
        if self.client.nthreads():
            self._had_workers, self._alone_since = True, 0.0
            return
        minutes = minutes or (_LATER_WAIT if self._had_workers else _FIRST_WAIT)
        state = "All Dask workers have left" if self._had_workers else "Dask has no worker yet"
        if not self._alone_since:
            self._alone_since = time.monotonic()
            print(f"  Queue: {state}. Waiting up to {minutes:g} minutes.", file=sys.stderr)
        if time.monotonic() - self._alone_since > 60 * minutes:
            raise ShardwiseError(
                f"{state}, and none came in {minutes:g} minutes. Give workers a longer wall time, "
                "let the cluster replace them (`adapt`), or raise `cluster.wait_minutes`. "
                "Finished work is kept: run the same command again to go on."
            )

    def _submit(self, plan: Plan, job: Job) -> Any:
        return self.client.submit(run_on_worker, plan, job, pure=False)


def run_on_worker(plan: Plan, job: Job) -> None:
    from distributed import get_worker

    with _on_worker(plan):
        if job.is_done(plan):  # Dask repeats a finished task if its worker is lost
            return
        runtime.lap()
        log, start = plan.log_file(job.name), f"on {get_worker().address}\n"
        storage.write_text(log, start)
        try:
            (_lead if job.stage == "refine" else execute)(plan, job)
        except Exception as error:
            status, cause = explain(error)
            storage.write_text(log, f"{start}{traceback.format_exc()}\n{CAUSES[status]}{cause}\n")
            raise
        storage.write_text(log, f"{start}done\n")


@contextmanager
def _on_worker(plan: Plan) -> Iterator[None]:
    from distributed import get_worker

    with _one_at_a_time:
        if not plan.work.is_dir():
            raise InputError(f"A Dask worker cannot see {plan.output}. Put it on a shared disk.")
        runtime.claim_once(get_worker().state.nthreads)
        yield


def _lead(plan: Plan, job: Job) -> None:
    """Refine, with a pool of all the workers. This one gives up its thread, to be among them."""
    from distributed import secede

    from shardwise.pools.dask import DaskPool
    from shardwise.workflow.stages import refine

    @contextmanager
    def idle() -> Iterator[None]:
        _one_at_a_time.release()
        try:
            yield
        finally:
            _one_at_a_time.acquire()

    secede()
    with exit_refused(), runtime.double_precision(), model_unchanged(plan, job):
        refine.run(plan, 0, partial(DaskPool, respond=partial(_respond, plan), idle=idle))


@dataclass
class _Share:
    """What a worker keeps between requests."""

    worker: "Worker | None" = None
    shards: set[int] = field(default_factory=set)
    kinds: set[str] = field(default_factory=set)


def _respond(plan: Plan, request: "Request", shards: list[int]) -> "list[Answer]":
    from distributed import get_worker

    with _on_worker(plan), exit_refused(), runtime.double_precision():
        from shardwise.pools.worker import Worker

        share = reused(plan, "share", _Share)
        if share.shards != set(shards):  # and so it lets go of those that have moved
            share.worker, share.shards, share.kinds = None, set(shards), set()
        # The model is traced for the first request of each kind, and must then be as checked.
        is_new = request.kind not in share.kinds
        with model_unchanged(plan, Job("refine")) if is_new else nullcontext() as model:
            if not share.worker:
                assert model
                room = resources.shards_kept(plan, get_worker().memory_manager.memory_limit)
                share.worker = Worker(model, room)
            answers = list(share.worker.answer(request, shards))
        share.kinds.add(request.kind)
        return [(answers[0][0], answers[0][1] | {"used": runtime.lap()}), *answers[1:]]
