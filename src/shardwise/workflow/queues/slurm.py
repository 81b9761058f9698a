"""Slurm: a stage's jobs go in as one array, and one `squeue` tells of them all."""

import math
import os
import re
import shlex
from functools import cached_property
from itertools import batched
from typing import Any

import snakemake_executor_plugin_slurm as plugin
from snakemake_interface_common.exceptions import WorkflowError
from snakemake_interface_executor_plugins.executors.base import SubmittedJobInfo

from shardwise.workflow.queues.supervisor import NoAnswerError, Seen, Supervisor, call

_STOPPED = r"BOOT_FAIL|CANCELLED|DEADLINE|FAILED|NODE_FAIL|OUT_OF_MEMORY|PREEMPTED|TIMEOUT"
# Reasons for waiting that time does not cure, and what does.
_STUCK = {
    r"PartitionTimeLimit|MaxWallDurationPerJob": "Lower `cluster.minutes`: jobs save checkpoints",
    r"PartitionConfig": "Lower `cluster.minutes`, `cores`, `memory_mb` or `tasks`",  # any of them
    r"Max\w+Per(Job|Node)|QOSMin": ("Change `cluster.cores`, `memory_mb`, `tasks` or `partition`"),
    r"(Account|QOS)NotAllowed": "Change `cluster.account` or `partition`",
}
# These can pass, as when a node comes back or the controller hears from its database.
_STUCK_IF_LASTING = {
    "BadConstraints": "Change `cluster.cores`, `memory_mb`, `tasks` or `partition`",
    "InvalidAccount": "Set `cluster.account` to one that you may charge",
    "InvalidQOS": "Change `cluster.account` or `partition`",
}
_FLAGS = {"runtime": "-t", "mem_mb": "--mem", "mem_mb_per_cpu": "--mem-per-cpu"}
_HELD_BY_SLURM = r"requeued.held|JobHoldMaxRequeue"


class Executor(Supervisor, plugin.Executor):
    def __init__(self, workflow: Any, logger: Any) -> None:
        self._first_asked: dict[Any, dict[str, int]] = {}
        super().__init__(workflow, logger)

    def submit(self, jobs: list[Any]) -> None:
        """The plugin's own arrays do not work with commands that are passed as scripts."""
        alike: dict[tuple[str, int], list[Any]] = {}
        for job in jobs:
            self.run_job_pre(job)
            alike.setdefault((job.name, job.attempt), []).append(job)
        for same in alike.values():
            for array in batched(same, self.max_array_size):
                try:
                    self._sbatch(list(array))
                except WorkflowError as error:
                    self.refused(list(array), str(error))

    def look(self, ids: list[str]) -> dict[str, Seen]:
        used = ",".join(self._submitted_job_clusters)
        clusters = [f"--clusters={used}"] if used else []
        words = ["--noheader", "--array", "--all", "--states=all", "--me", "--format=%i|%T|%r"]
        unfiltered = {k: v for k, v in os.environ.items() if not k.startswith("SQUEUE_")}
        answer = call("squeue", *words, f"--name={self.run_uuid}", *clusters, env=unfiltered)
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
        if idle and not self._enforces_accounts:
            found |= dict.fromkeys(idle, Seen("waiting"))
        return found

    @cached_property
    def _enforces_accounts(self) -> bool:
        settings = call("scontrol", "show", "config").stdout
        return not re.search(r"(?mi)^AccountingStorageEnforce\s*=\s*none", settings)

    def remove(self, jobs: list[Any]) -> None:
        clusters = ["--clusters=all"] if self._submitted_job_clusters else []
        call("scancel", *clusters, *(one.external_jobid for one in jobs))

    def _sbatch(self, jobs: list[Any]) -> None:
        first, is_array = jobs[0], len(jobs) > 1
        plugin.validate_slurm_extra(first)
        log = self.slurm_logdir / f"rule_{first.name}" / ("%A_%a.log" if is_array else "%j.log")
        log.parent.mkdir(parents=True, exist_ok=True)
        given = {
            "run_uuid": self.run_uuid,
            "slurm_logfile": log,
            "comment_str": f"rule_{first.name}",
            "account": next(self.get_account_arg(first)),
            "partition": self.get_partition_arg(first),
            "workdir": self.workflow.workdir_init,
        }
        settings = self.workflow.executor_settings
        command = plugin.get_submit_command(first, given, settings, self._failed_nodes)
        command += plugin.set_gres_string(first) + self._within_limits(jobs, given["partition"])
        if is_array:
            command += f" --array=0-{len(jobs) - 1}"
        cases = [f"{index}) {self.format_job_exec(job)} ;;" for index, job in enumerate(jobs)]
        chosen = "$SLURM_ARRAY_TASK_ID" if is_array else "0"
        script = "\n".join(["#!/bin/bash", f"case {chosen} in", *cases, "esac", ""])
        answer = call("sh", "-c", command, input=script)
        if answer.returncode:
            raise WorkflowError(answer.stderr)
        head, _, cluster = answer.stdout.strip().partition(";")
        number = plugin.validate_or_get_slurm_job_id(head, answer.stdout)
        if cluster and "--clusters" in command:
            self._submitted_job_clusters.add(cluster)
        for index, job in enumerate(jobs):
            own = f"{number}_{index}" if is_array else number
            self.logger.info(f"Job {job.jobid} has been submitted with SLURM jobid {own}.")
            self.report_job_submission(SubmittedJobInfo(job, own))

    def _within_limits(self, jobs: list[Any], partition_flag: str) -> str:
        """Flags that keep a retry from exceeding the user's settings or the partition's limits."""
        job, cluster = jobs[0], self._watched[jobs[0]].plan.config.cluster
        asked = {name: value for name in _FLAGS if (value := job.resources.get(name))}
        if "mem_mb_per_cpu" in asked:  # which the plugin then asks for alone
            asked.pop("mem_mb", None)
        for one in jobs:
            self._first_asked.setdefault(one, asked)
        first = self._first_asked[job]
        if asked == first:
            return ""
        minutes, memory = _partition_limits(shlex.split(partition_flag)[1:])
        most = {"runtime": 0 if cluster.minutes else minutes}
        most["mem_mb"] = 0 if cluster.memory_mb else memory
        most["mem_mb_per_cpu"] = most["mem_mb"] / job.threads
        return "".join(
            f" {_FLAGS[name]} {int(max(first[name], most[name]))}"
            for name in asked
            if asked[name] > most[name]
        )


def _partition_limits(names: list[str]) -> tuple[float, float]:
    """Minutes, and MB on one node, that all of a job's partitions allow."""
    wanted, minutes, memory = set(",".join(names).split(",")), math.inf, math.inf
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
    if state in ("RUNNING", "COMPLETING", "CONFIGURING"):
        return Seen("running")
    if re.search(_HELD_BY_SLURM, reason):
        return Seen("stopped", f"Slurm holds it: {reason}")
    if advice := _STUCK_IF_LASTING.get(reason):
        return Seen("waiting", reason, f"Slurm has long refused to start it ({reason}). {advice}")
    for pattern, advice in _STUCK.items():
        if re.search(pattern, reason):
            return Seen("stuck", f"Slurm will never start it ({reason}). {advice}")
    return Seen("waiting", state if state != "PENDING" else "" if reason == "None" else reason)
