"""Slurm: a stage's jobs go in as one array, and one `squeue` tells of them all."""

import math
import os
import re
import tempfile
from functools import cached_property
from itertools import batched
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from shardwise.workflow.queues.supervisor import NoAnswerError, Seen, Supervisor, call

_STOPPED = r"BOOT_FAIL|CANCELLED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT"
_STOPPED += "|SPECIAL_EXIT"  # which Slurm holds until someone releases it
# Reasons for waiting that time does not cure, and what does.
_STUCK = {
    r"PartitionTimeLimit|MaxWallDurationPerJob": "Lower `cluster.minutes`: jobs save checkpoints",
    r"PartitionConfig": "Lower `cluster.minutes`, `cores`, `memory_mb` or `tasks`",  # any of them
    r"Max\w+Per(Job|Node)|QOSMin": ("Change `cluster.cores`, `memory_mb`, `tasks` or `partition`"),
    r"MaxMemPerLimit": "Lower `cluster.memory_mb`, or change `cores` or `partition`",
    r"Reservation(Deleted|Invalid)": "Name another reservation, or none",
    r"(Account|QOS)NotAllowed": "Change `cluster.account` or `partition`",
}
# These can pass, as when a node comes back or the controller hears from its database.
_STUCK_IF_LASTING = {
    "BadConstraints": "Change `cluster.cores`, `memory_mb`, `tasks` or `partition`",
    "InvalidAccount": "Set `cluster.account` to one that you may charge",
    "InvalidQOS": "Change `cluster.account` or `partition`",
}
_GROWING = "runtime", "mem_mb", "mem_mb_per_cpu"
_CLUSTER_KEYS = "cluster", "clusters", "slurm_cluster"
_HELD_BY_SLURM = r"requeued.held|JobHoldMaxRequeue"


class _Array:
    """Jobs that ask for the same, as one job for the plugin to submit."""

    def __init__(self, jobs: list[Any], command: str, changes: dict[str, Any]) -> None:
        self.jobs, self.command = jobs, command
        self.resources = _Resources(dict(jobs[0].resources.items()) | changes)
        self.wildcards: dict[str, str] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self.jobs[0], name)


class _Resources(dict[str, Any]):
    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Executor(Supervisor, plugin.Executor):
    def __init__(self, workflow: Any, logger: Any) -> None:
        self._first_asked: dict[Any, dict[str, int]] = {}
        self._clusters: set[str] = set()
        super().__init__(workflow, logger)

    def submit(self, jobs: list[Any]) -> None:
        """The plugin's own arrays would start a second Snakemake in each job."""
        alike: dict[tuple[str, int], list[Any]] = {}
        for job in jobs:
            self.run_job_pre(job)
            alike.setdefault((job.name, job.attempt), []).append(job)
            self._clusters.update(filter(None, map(job.resources.get, _CLUSTER_KEYS)))
        for same in alike.values():
            most = re.search(r"(?m)^MaxArraySize\s*=\s*(\d+)", self._settings)
            for some in batched(same, max(min(int(most[1]) if most else 1000, 1000), 1)):
                self.run_job(self._as_array(list(some)))

    def format_job_exec(self, job: Any) -> str:
        return job.command if isinstance(job, _Array) else super().format_job_exec(job)

    def report_job_submission(self, job_info: Any, register_job: bool = True) -> None:
        jobs = job_info.job.jobs if isinstance(job_info.job, _Array) else [job_info.job]
        for index, job in enumerate(jobs):
            number = f"{job_info.external_jobid}_{index}" if jobs[1:] else job_info.external_jobid
            super().report_job_submission(SubmittedJobInfo(job, number, job_info.aux), register_job)

    def report_job_error(self, job_info: Any, msg: str | None = None, **more: Any) -> None:
        if not isinstance(job_info.job, _Array):
            super().report_job_error(job_info, msg, **more)
            return
        said = re.search(r"(?s)message was '(.*)'\.\n\s*sbatch call", msg or "")
        self.refused(job_info.job.jobs, said[1] if said else msg or "")

    def look(self, ids: list[str]) -> dict[str, Seen]:
        used = ",".join(self._clusters)
        clusters = [f"--clusters={used}"] if used else []
        words = ["--noheader", "--array", "--all", "--states=all", "--me", "--format=%i|%T|%r"]
        unfiltered = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
        answer = call("squeue", *words, *clusters, env=unfiltered)
        if answer.returncode:
            raise NoAnswerError(answer.stderr.strip())
        found = _states(answer.stdout)
        if gone := ",".join(one for one in ids if one not in found):
            words = ["--noheader", "--parsable2", "--allocations", "--format=JobID,State,Reason"]
            recorded = _states(call("sacct", *words, f"--jobs={gone}", *clusters).stdout)
            # Its database can lag, or go on listing a job as running for ever.
            found |= {
                k: one for k, one in recorded.items() if one.state in ("completed", "stopped")
            }
        # Where no account is enforced, some releases give this reason for any job that waits.
        idle = [number for number, seen in found.items() if seen.reason == "InvalidAccount"]
        if idle and re.search(r"(?mi)^AccountingStorageEnforce\s*=\s*none", self._settings):
            found |= dict.fromkeys(idle, Seen("waiting"))
        return found

    @cached_property
    def _settings(self) -> str:
        return call("scontrol", "show", "config").stdout

    def remove(self, jobs: list[Any]) -> None:
        clusters = ["--clusters=all"] if self._clusters else []
        call("scancel", *clusters, *(one.external_jobid for one in jobs))

    def _as_array(self, jobs: list[Any]) -> _Array:
        """Their commands go in a file, where no shell of the plugin's expands them."""
        cases = [f"{index}) {self.format_job_exec(job)} ;;" for index, job in enumerate(jobs)]
        chosen, changes = "0", self._within_limits(jobs)
        if jobs[1:]:
            extra = jobs[0].resources.get("slurm_extra") or ""
            changes["slurm_extra"] = f"{extra} --array=0-{len(jobs) - 1}".strip()
            chosen = "$SLURM_ARRAY_TASK_ID"
        descriptor, script = tempfile.mkstemp(".sh", f"{jobs[0].name}-", self.tmpdir)
        with os.fdopen(descriptor, "w") as file:
            print(f"case {chosen} in", *cases, "esac", sep="\n", file=file)
        return _Array(jobs, f"exec bash {os.path.relpath(script)}", changes)

    def _within_limits(self, jobs: list[Any]) -> dict[str, Any]:
        """The resources of a retry that would grow past the partition's limits."""
        job = jobs[0]
        asked = {name: value for name in _GROWING if (value := job.resources.get(name))}
        for one in jobs:
            self._first_asked.setdefault(one, asked)
        first = self._first_asked[job]
        if asked == first:
            return {}
        minutes, memory = _partition_limits(str(job.resources.get("slurm_partition") or ""))
        most = {"runtime": minutes, "mem_mb": memory, "mem_mb_per_cpu": memory / job.threads}
        return {name: int(max(first[name], min(asked[name], most[name]))) for name in asked}


def _partition_limits(names: str) -> tuple[float, float]:
    """Minutes, and MB on one node, that all of a job's partitions allow."""
    wanted, minutes, memory = set(names.split(",")), math.inf, math.inf
    for line in call("scontrol", "show", "partition", "--oneliner").stdout.splitlines():
        given = dict(re.findall(r"(\w+)=(\S*)", line))
        name = given.get("PartitionName", "")
        if name not in wanted and (names or given.get("Default") != "YES"):
            continue
        if time := re.fullmatch(r"(?:(\d+)-)?(\d+):(\d+):\d+", given.get("MaxTime", "")):
            minutes = min(minutes, 1440 * int(time[1] or 0) + 60 * int(time[2]) + int(time[3]))
        if given.get("MaxMemPerNode", "").isdecimal():
            memory = min(memory, int(given["MaxMemPerNode"]))
        nodes = call("sinfo", "--noheader", "--exact", f"--partition={name}", "--format=%m").stdout
        memory = min(memory, max(map(int, re.findall(r"\d+", nodes)), default=math.inf))
    return minutes, memory


def _states(table: str) -> dict[str, Seen]:
    rows = (line.split("|", 2) for line in table.splitlines() if line.count("|") >= 2)
    return {number: _seen(state.partition(" ")[0], reason) for number, state, reason in rows}


def _seen(state: str, reason: str) -> Seen:
    if re.fullmatch(_STOPPED, state):
        return Seen("stopped", f"Slurm says {state}")
    if state == "COMPLETED":
        return Seen("completed")
    if state in ("RUNNING", "COMPLETING", "CONFIGURING", "RESIZING", "SIGNALING", "STAGE_OUT"):
        return Seen("running")
    if re.search(_HELD_BY_SLURM, reason):
        return Seen("stopped", f"Slurm holds it: {reason}")
    if advice := _STUCK_IF_LASTING.get(reason):
        return Seen("waiting", reason, f"Slurm has long refused to start it ({reason}). {advice}")
    for pattern, advice in _STUCK.items():
        if re.search(pattern, reason):
            return Seen("stuck", f"Slurm will never start it ({reason}). {advice}")
    return Seen("waiting", state if state != "PENDING" else "" if reason == "None" else reason)
