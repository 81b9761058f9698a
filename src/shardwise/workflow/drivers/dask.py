"""Run the stages on long-lived Dask workers, which must see the output folder."""

import sys
import threading
import time
import traceback
from typing import Any

from shardwise import runtime
from shardwise.errors import CAUSES, InputError, ShardwiseError, explain
from shardwise.io import storage
from shardwise.workflow.execute import execute
from shardwise.workflow.graph import Job
from shardwise.workflow.plan import Plan

# NumPyro's handler stack is shared by a process's threads, so a worker runs one job at a time.
_one_at_a_time = threading.Lock()
_FIRST_WAIT, _LATER_WAIT = 24 * 60, 10  # minutes: for the first worker, and once all have left


class DaskRunner:
    """Sends each shard's jobs to one worker, which keeps the shard and its compiled likelihood."""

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
        self._homes: dict[int | None, str] = {}
        self._had_workers, self._alone_since = False, 0.0
        print(f"Dask dashboard: {self.client.dashboard_link or 'none'}", file=sys.stderr)

    def __call__(self, plan: Plan, jobs: list[Job]) -> None:
        from distributed import KilledWorker, wait

        alive = list(self.client.nthreads())
        self._had_workers |= bool(alive)
        self._homes = {shard: home for shard, home in self._homes.items() if home in alive}
        futures = [self._submit(plan, job, alive) for job in jobs]
        try:
            left = futures
            while left:
                try:
                    with self.client.as_current():
                        done, left = wait(left, timeout=2, return_when="FIRST_COMPLETED")
                except TimeoutError:
                    self._require_workers(plan.config.cluster.wait_minutes)
                    continue
                self._had_workers, self._alone_since = True, 0.0
                for future in done:
                    future.result()
        except KilledWorker as error:
            raise ShardwiseError(
                f"Job {error.task} outlasted several Dask workers. Give them more memory or time, "
                "or raise `shards`, and run the same command again."
            ) from None
        finally:
            self.client.cancel(futures)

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

    def _submit(self, plan: Plan, job: Job, alive: list[str]) -> Any:
        shard = job.shards[0] if job.shards else None
        if alive:
            loads = {worker: list(self._homes.values()).count(worker) for worker in alive}
            home = self._homes.setdefault(shard, min(alive, key=loads.__getitem__))
            # A worker that joined late takes over shards until the loads are even.
            if loads[home] > min(loads.values()) + 1:
                self._homes[shard] = min(alive, key=loads.__getitem__)
        home_now = self._homes.get(shard)
        # A preference only: if that worker is lost, Dask runs the job on another.
        place = {"workers": [home_now], "allow_other_workers": True} if home_now else {}
        return self.client.submit(run_on_worker, plan, job, pure=False, **place)


def run_on_worker(plan: Plan, job: Job) -> None:
    from distributed import get_worker

    with _one_at_a_time:
        if job.is_done(plan):  # Dask repeats a finished task if its worker is lost
            return
        if not plan.work.is_dir():
            raise InputError(f"A Dask worker cannot see {plan.output}. Put it on a shared disk.")
        runtime.claim_once(get_worker().state.nthreads)
        runtime.lap()
        log, start = plan.log_file(job.name), f"on {get_worker().address}\n"
        storage.write_text(log, start)
        try:
            execute(plan, job)
        except Exception as error:
            status, cause = explain(error)
            storage.write_text(log, f"{start}{traceback.format_exc()}\n{CAUSES[status]}{cause}\n")
            raise
        storage.write_text(log, f"{start}done\n")
