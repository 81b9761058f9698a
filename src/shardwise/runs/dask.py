"""Run the stages on long-lived Dask workers, which must see the output folder."""

import sys
import threading
import traceback
from typing import Any

from shardwise import runtime, storage
from shardwise.errors import CAUSES, InputError, ShardwiseError, explain
from shardwise.model.plan import Plan
from shardwise.runs.execute import execute
from shardwise.runs.graph import Job

# NumPyro's handler stack is shared by a process's threads, so a worker runs one job at a time.
_one_at_a_time = threading.Lock()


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
        print(f"Dask dashboard: {self.client.dashboard_link or 'none'}", file=sys.stderr)

    def __call__(self, plan: Plan, jobs: list[Job]) -> None:
        from distributed import KilledWorker, as_completed

        alive = list(self.client.nthreads())
        self._homes = {shard: home for shard, home in self._homes.items() if home in alive}
        futures = [self._submit(plan, job, alive) for job in jobs]
        try:
            for future in as_completed(futures, loop=self.client.loop):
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
        runtime.claim_once(get_worker().state.nthreads, plan.work)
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
