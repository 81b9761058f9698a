"""Slurm: a stage's jobs go in as one array, and one `squeue` tells of them all."""

import os
import re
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
    r"BadConstraints|Max\w+Per(Job|Node)|QOSMin": (
        "Change `cluster.cores`, `memory_mb`, `tasks` or `partition`"
    ),
    r"Invalid(Account|QOS)|(Account|QOS)NotAllowed": "Change `cluster.account` or `partition`",
}
_HELD_BY_SLURM = r"requeued.held|JobHoldMaxRequeue"


class Executor(Supervisor, plugin.Executor):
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
        clusters = [f"--clusters={','.join(self._submitted_job_clusters)}"]
        clusters *= bool(self._submitted_job_clusters)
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
        return found

    def remove(self, jobs: list[Any]) -> None:
        clusters = ["--clusters=all"] * bool(self._submitted_job_clusters)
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
        command += plugin.set_gres_string(first) + f" --array=0-{len(jobs) - 1}" * is_array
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
    for pattern, advice in _STUCK.items():
        if re.search(pattern, reason):
            return Seen("stuck", f"Slurm will never start it ({reason}). {advice}")
    return Seen("waiting", state if state != "PENDING" else "" if reason == "None" else reason)
