"""What every scheduler's executor gains, so that no job is waited for in vain or in silence.

A job has succeeded when its last file is there. The scheduler is asked only why it is not, and
once for all jobs. Jobs of other workflows, and groups of jobs, are left to the plugin.
"""

import asyncio
import re
import shlex
import subprocess
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal

from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo
from snakemake_interface_executor_plugins.executors.remote import RemoteExecutor

from shardwise.errors import CAUSES
from shardwise.pools.processes import LOST
from shardwise.workflow import folder, graph
from shardwise.workflow.plan import Plan
from shardwise.workflow.queues.record import QueueRecord

_MOST_UNANSWERED = _MOST_STALLED = 60  # checks in a row
_COMMAND_SECONDS = 120


@dataclass(frozen=True)
class Seen:
    """A job as the scheduler sees it. One that is `stuck` would fare no better a second time."""

    state: Literal["waiting", "running", "completed", "stopped", "stuck", "gone"]
    reason: str = ""
    if_lasting: str = ""
    """Why a waiting job is stuck, should its `reason` not pass."""


GONE = Seen("gone", "it left the queue without finishing")


class NoAnswerError(Exception):
    """The scheduler could not be asked, which says nothing about any job."""


@dataclass
class _Watched:
    queue: QueueRecord
    plan: Plan
    job: graph.Job
    saved_at: float
    was_gone: bool = False
    stalled_checks: int = 0

    @property
    def log(self) -> Path:
        return self.plan.log_file(self.job.name)


class Supervisor(RemoteExecutor):
    runs: ClassVar[dict[Path, tuple[QueueRecord, Plan]]] = {}
    """By the folder of their jobs' outputs, as the rules name it."""

    def __init__(self, workflow: Any, logger: Any) -> None:
        self.watched: dict[Any, _Watched] = {}
        self._in_hand: list[Any] = []
        self._asked_at = self._others_asked_at = time.monotonic()
        self._unanswered = 0
        self._explained: set[str] = set()
        self._interval = workflow.remote_execution_settings.seconds_between_status_checks
        super().__init__(workflow, logger)

    def look(self, ids: list[str]) -> dict[str, Seen]:
        """Each job that the scheduler still knows."""
        raise NotImplementedError

    def submit(self, jobs: list[Any]) -> None:
        super().run_jobs(jobs)

    def remove(self, jobs: list[Any]) -> None:
        raise NotImplementedError

    def collect(self) -> None:
        """Put in place the files of jobs that have ended away from the shared disk."""

    def let_go(self, jobs: list[Any]) -> None:
        """These have written their last file, and will not be looked at again."""

    def owns(self, job: Any) -> bool:
        return not job.is_group() and any(Path(one).parent in self.runs for one in job.output)

    def format_job_exec(self, job: Any) -> str:
        """The job's own command. A second Snakemake would only read the config again."""
        if not self.owns(job):
            return str(super().format_job_exec(job))
        return " && ".join([f"cd {shlex.quote(str(Path.cwd()))}", *self.preamble(), job.shellcmd])

    def preamble(self) -> list[str]:
        """The commands that Snakemake's `--envvars` and `--precommand` put before a job's."""
        steps = [f"export {name}={shlex.quote(value)}" for name, value in self.envvars().items()]
        return list(filter(None, [*steps, self.workflow.remote_execution_settings.precommand]))

    def run_jobs(self, jobs: list[Any]) -> None:
        own = [job for job in jobs if self.owns(job)]
        for job in own:
            self.workflow.async_run(job.prepare())
            output = Path(job.output[0])
            (queue, plan), ours = self.runs[output.parent], graph.Job.parse(output.stem)
            self.watched[job] = _Watched(queue, plan, ours, ours.saved_at(plan))
        self._post({job: Seen("waiting") for job in own})
        self.submit(own)
        super().run_jobs([job for job in jobs if not self.owns(job)])

    async def check_active_jobs(self, active_jobs: list[Any]) -> AsyncIterator[Any]:
        self._in_hand, now = active_jobs, time.monotonic()
        others = [one for one in active_jobs if not self.owns(one.job)]
        own = [one for one in active_jobs if self.owns(one.job)]
        if own and now - self._asked_at >= self._interval:
            own, self._asked_at = self._review(own), now
        else:
            own = self._unfinished(own)
        if others and now - self._others_asked_at >= self.next_seconds_between_status_checks:
            others = [one async for one in super().check_active_jobs(others)]
            self._others_asked_at = now
        for one in own + others:
            yield one

    async def sleep(self) -> None:
        self._in_hand = []
        await asyncio.sleep(min(max(self._interval, 0.1), 2))

    def cancel_jobs(self, active_jobs: list[Any]) -> None:
        """Snakemake leaves out those that are being checked."""
        super().cancel_jobs(active_jobs + [one for one in self._in_hand if one not in active_jobs])

    def report_job_error(self, job_info: Any, msg: str | None = None, **more: Any) -> None:
        """For our jobs, only a submission that failed comes here."""
        if self.owns(job_info.job):
            cause = " ".join((msg or "").split()).rstrip(".")
            self._post({job_info.job: Seen("stopped", f"was not accepted: {cause}.")})
        super().report_job_error(job_info, msg, **more)

    def refused(self, jobs: list[Any], cause: str) -> None:
        for job in jobs:
            self.report_job_error(SubmittedJobInfo(job), cause)

    def _unfinished(self, own: list[Any]) -> list[Any]:
        self.collect()
        done = {one.job: one for one in own if Path(one.job.output[0]).exists()}
        self._post(dict.fromkeys(done, Seen("completed")))
        if done:
            self.let_go(list(done.values()))
        for one in done.values():
            self.report_job_success(one)
        return [one for one in own if one.job not in done]

    def _review(self, own: list[Any]) -> list[Any]:
        found = self._ask([str(one.external_jobid) for one in own])
        own = self._unfinished(own)  # after the question, or a job could finish in between
        if found is None:
            return own
        states = {one.job: found.get(str(one.external_jobid), GONE) for one in own}
        states = {job: self._judged(job, seen) for job, seen in states.items()}
        ended = [one for one in own if self._has_ended(self.watched[one.job], states[one.job])]
        self._post({job: seen for job, seen in states.items() if seen.state != "gone"})
        if queued := [one for one in ended if states[one.job].state in ("stopped", "stuck")]:
            self.remove(queued)
        for one in ended:
            if states[one.job].state == "completed":  # Snakemake waits for the file to appear
                self.report_job_success(one)
            else:
                self._fail(one.job, states[one.job])
        return [one for one in own if one not in ended]

    def _judged(self, job: Any, seen: Seen) -> Seen:
        watched = self.watched[job]
        watched.stalled_checks = watched.stalled_checks + 1 if seen.if_lasting else 0
        return Seen("stuck", seen.if_lasting) if watched.stalled_checks >= _MOST_STALLED else seen

    def _ask(self, ids: list[str]) -> dict[str, Seen] | None:
        try:
            found, self._unanswered = self.look(ids), 0
        except NoAnswerError as error:
            self._unanswered += 1
            if self._unanswered == 1:
                self.logger.warning(f"The scheduler does not answer ({error}). Asking again.")
            if self._unanswered < _MOST_UNANSWERED:
                return None
            reason = f"the scheduler did not answer {_MOST_UNANSWERED} times in a row ({error})"
            return dict.fromkeys(ids, Seen("stuck", f"{reason}. The job may still be in its queue"))
        return found

    def _has_ended(self, watched: _Watched, seen: Seen) -> bool:
        if seen.state == "waiting" and seen.reason:
            text = f"{watched.job.stage} is waiting in the queue: {seen.reason}"
            if (kind := re.sub(r"\d+", "", text)) not in self._explained:
                self._explained.add(kind)
                self.logger.warning(text)
        # A shared disk may show the last file of a job only some time after the job has left.
        is_surely_gone, watched.was_gone = watched.was_gone, seen.state == "gone"
        if seen.state == "gone":
            return is_surely_gone or bool(_own_cause(watched))
        return seen.state not in ("waiting", "running")

    def _fail(self, job: Any, seen: Seen) -> None:
        """Snakemake tries again while attempts are left, and counts one more."""
        watched = self.watched[job]
        cause = _own_cause(watched)
        stopped = f"was stopped ({seen.reason})"
        if seen.state == "stuck":
            job.attempt, verdict = job.restart_times + 1, f"was given up: {seen.reason}."
        else:
            advice = (
                "If it ran out of memory or time, raise `cluster.memory_mb` or `cluster.minutes`."
            )
            verdict = "" if cause else f"{stopped}. {advice}"
            if (not cause or LOST in cause) and watched.job.saved_at(
                watched.plan
            ) > watched.saved_at:
                job.attempt -= 1
                self.logger.warning(
                    f"{watched.job.name} {stopped}, and goes on from its checkpoint."
                )
            elif not cause and job.attempt <= job.restart_times:
                self.logger.warning(f"{watched.job.name} {stopped}, and is tried again.")
        self._post({job: Seen("stopped" if verdict else "gone", verdict)})
        self.workflow.scheduler.error_callback(job)

    def _post(self, states: dict[Any, Seen]) -> None:
        by_queue: dict[QueueRecord, dict[Path, tuple[str, str]]] = {}
        for job, seen in states.items():
            watched = self.watched[job]
            by_queue.setdefault(watched.queue, {})[watched.log] = (seen.state, seen.reason)
        for queue, own in by_queue.items():
            queue.post(own)


def _own_cause(watched: _Watched) -> str:
    last = folder.last_line(watched.log) if watched.log.exists() else ""
    return last if last.startswith(tuple(CAUSES.values())) else ""


def call(*words: str, **options: Any) -> subprocess.CompletedProcess[str]:
    """One of the scheduler's commands, which may itself hang."""
    options |= {"capture_output": True, "text": True, "errors": "replace"}
    try:
        return subprocess.run(words, timeout=_COMMAND_SECONDS, **options)
    except subprocess.TimeoutExpired:
        cause = f"no reply in {_COMMAND_SECONDS} s"
    except OSError as error:
        cause = str(error.strerror)
    return subprocess.CompletedProcess(words, 1, "", f"{words[0]}: {cause}")
