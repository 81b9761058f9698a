"""The job graph as Snakemake's rules need it: paths, commands and resources."""

import getpass
import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwise.io import storage
from shardwise.io.config import Cluster
from shardwise.workflow import gpus, graph, resources
from shardwise.workflow.plan import Plan, manifest_file
from shardwise.workflow.stages import chain_settings, manifests

_MOST_THREADS = 16
_WORTH_APART = 10  # seconds


@dataclass(frozen=True)
class Folder:
    output: Path
    plain: Path
    """Another name for it, which neither Snakemake nor a scheduler's shell can misread."""

    def path(self, file: Path) -> str:
        return str(self.plain / file.relative_to(self.output))

    def command(self, output: Path, *words: str) -> str:
        return shlex.join(
            [sys.executable, "-m", "shardwise.workflow.job", self.path(output), *words]
        )


@dataclass(frozen=True)
class Rule:
    """One stage of one analysis. Each analysis of a batch has its own, told apart by `suffix`.

    Snakemake deletes a job's outputs before it starts, and so would lose the shards that a
    stopped job had finished. It is therefore shown only a small file that each job writes last.
    """

    plan: Plan
    stage: str
    suffix: str
    folder: Folder
    workflow: Any
    """Which executor it has is known only once the Snakefile has been read."""

    @property
    def name(self) -> str:
        return self.stage + self.suffix

    @property
    def is_local(self) -> bool:
        return self.stage in graph.LOCAL

    @property
    def stand_ins(self) -> list[str]:
        """A dry run leaves superseded results in place, so it asks for a file of the new ones."""
        plan = self.plan
        if self.stage != "results" or not self.workflow.output_settings.dryrun:
            return []
        if manifests.holds(plan.manifest_file, plan.keys["results"], plan.result_files):
            return []
        return [self.folder.path(plan.done_file(self._job))]

    @property
    def outputs(self) -> list[str]:
        if self.stage == "results":
            return [
                *map(self.folder.path, graph.Job("results").outputs(self.plan)),
                *self.stand_ins,
            ]
        return [self.folder.path(self.plan.done_file(self._job))]

    @property
    def log(self) -> str:
        return self.folder.path(self.plan.log_file(self._job))

    def inputs(self, wildcards: Any, checkpoints: Any) -> list[str]:
        base = self.plan.base if self.stage in ("refine", "propose") else None
        of_base = [self.folder.path(manifest_file(base))] if base else []
        return [*self._stage_before(checkpoints), *of_base]

    def _stage_before(self, checkpoints: Any) -> list[str]:
        plan = self.plan
        stages = graph.stages(plan, plan.config.cluster.rounds == "queued")
        for stage in reversed(stages[: stages.index(self.stage)]):
            if stage in graph.BY_WAVE and plan.staged(plan.manifest_file).exists():
                continue
            jobs = graph.jobs(plan, stage, self._processes(stage))
            if stage == "propose":  # Snakemake runs it, and then asks again
                getattr(checkpoints, stage + self.suffix).get(wave=jobs[0].wave)
            if jobs:
                return [self.folder.path(plan.done_file(j.name)) for j in jobs if self._shows(j)]
        return []

    def command(self, wildcards: Any) -> str:
        words = [self._job.format_map(dict(wildcards.items()))]
        if not self.is_local:
            words.append(f"--gpus={self.plan.config.cluster.gpus}")
        if self.is_local or self._executor == "local":
            words.append("--on=here")
        elif self._is_on_slurm:
            words.append("--on=slurm")
        return self.folder.command(self.plan.output, *words)

    def cores(self, wildcards: Any = None) -> int:
        return 1 if self.is_local else self._cores(self.stage)

    @property
    def resources(self) -> dict[str, Any]:
        """Under the names that the Slurm, PBS and HTCondor profiles read."""
        if self.is_local:
            return {}
        cluster = self.plan.config.cluster

        def asked(value: Callable[[resources.Request], Any], together: bool = False) -> Any:
            def at(wildcards: Any, attempt: int) -> Any:
                on_slurm = self._is_on_slurm
                request = resources.request(self.plan, self.stage, attempt, several_nodes=on_slurm)
                return value(request) if not together or (on_slurm and request.tasks > 1) else None

            return at

        given = _placement(cluster) | {"runtime": asked(lambda r: r.minutes)}
        memory = asked(lambda r: r.memory_mb * r.tasks)
        given |= dict.fromkeys(["mem_mb", "htcondor_request_mem_mb"], memory)
        if resources.request(self.plan, self.stage).tasks > 1:
            # With `mpi`, Slurm's plugin leaves it to the job to call srun. It puts the memory
            # per core before `mem_mb`.
            given |= {
                "mpi": asked(lambda r: "srun", together=True),
                "tasks": asked(lambda r: r.tasks, together=True),
                "mem_mb_per_cpu": asked(lambda r: r.memory_mb // r.cores, together=True),
            }
            given |= {"nodes": given["tasks"]} if cluster.gpus else {}
        return given

    @property
    def _job(self) -> str:
        """Its jobs' names, with wildcards."""
        wave = "-{wave}" if self.stage in graph.BY_WAVE else ""
        return self.stage + wave + ("-{shards}" if self.stage in graph.BY_SHARD else "")

    @property
    def _executor(self) -> str:
        """A job that was submitted reads the Snakefile again, and must not act as a local run."""
        plugin = self.workflow.executor_plugin
        name = str(plugin.name) if plugin else "local"
        return name if self.workflow.is_main_process or name != "local" else "submitted"

    @property
    def _is_on_slurm(self) -> bool:
        is_submitted = self._executor == "submitted" and "SLURM_JOB_ID" in os.environ
        return is_submitted or self._executor.startswith("slurm")

    def _shows(self, job: graph.Job) -> bool:
        """Give a job that an earlier run did its file, or in a dry run leave it out."""
        file = self.plan.done_file(job.name)
        if file.exists() or not job.is_done(self.plan):
            return True
        if self.workflow.output_settings.dryrun:
            return False
        storage.write_json(file, {})
        return True

    def _cores(self, stage: str) -> int:
        cluster = self.plan.config.cluster
        if self._executor != "local" or cluster.cores:
            return resources.request(self.plan, stage).cores
        most = self.workflow.cores
        if stage == "fit" or (stage == "sample" and self.plan.sampler == "nuts"):  # a core a chain
            settings = chain_settings.of_fits if stage == "fit" else chain_settings.of_shards
            most = settings(self.plan)["chains"]
        elif stage == "sample" and self.plan.sampler != "smc":
            # The chains of one shard take one core. Another process repays its start only on many.
            is_costly = (
                resources.likelihood_seconds(self.plan, stage) * self.plan.shards > _WORTH_APART
            )
            most = 1 if is_costly else most
        return min(most, self.workflow.cores, _MOST_THREADS)

    def _processes(self, stage: str) -> int | None:
        """On one machine, as few as fill its cores, for each imports and compiles the model."""
        if self._executor != "local":
            return None
        most = self.workflow.cores // self._cores(stage)
        if wanted := self.plan.config.cluster.gpus:
            most = min(most, len(gpus.visible()) // wanted)
        return max(most, 1)


def _placement(cluster: Cluster) -> dict[str, Any]:
    given: dict[str, Any] = {"pbs_flags": ""}
    if cluster.account:
        given["slurm_account"] = cluster.account
        # What HTCondor makes of `accounting_group`, a line that its plugin would put in quotes.
        given["classad_AcctGroup"] = cluster.account
        given["classad_AcctGroupUser"] = user = cluster.accounting_user or getpass.getuser()
        given["classad_AccountingGroup"] = f"{cluster.account}.{user}"
        given["pbs_flags"] += f" -A {cluster.account}"
    if cluster.partition:
        given["slurm_partition"] = cluster.partition
        given["pbs_flags"] += f" -q {cluster.partition}"
    if count := cluster.gpus:
        # Without `tasks_per_gpu=0`, Slurm's plugin would run the job once per GPU.
        given |= {"gres": f"gpu:{count}", "tasks_per_gpu": 0}
        given |= {"pbs_select": f":ngpus={count}", "request_gpus": count}
    return given
