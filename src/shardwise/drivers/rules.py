"""The paths, commands and resources of Snakemake's rules."""

import shlex
import sys
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from shardwise import resources
from shardwise.plan import Plan
from shardwise.settings import Cluster
from shardwise.stages import stopping


@dataclass(frozen=True)
class Folder:
    output: Path
    plain: Path
    """Another name for it, which neither Snakemake nor a scheduler's shell can misread."""

    def path(self, file: Path) -> str:
        return str(self.plain / file.relative_to(self.output))

    def job(self, output: Path, *flags: str) -> Callable[[Any], str]:
        """A job's command, up to its stage. As a function, because Snakemake would format text."""
        words = [sys.executable, "-m", "shardwise.job", *flags, self.path(output)]
        return lambda wildcards: shlex.join(words)


class Analysis:
    """Each analysis of a batch has its own copy of every rule, told apart by `suffix`."""

    def __init__(self, plan: Plan, folder: Folder, suffix: str) -> None:
        self.plan, self.path, self._folder, self._suffix = plan, folder.path, folder, suffix
        self.queued = resources.queued_stages(plan)

    def name(self, stage: str) -> str:
        return stage + self._suffix

    def paths(self, file_of: Callable[[int], Path]) -> list[str]:
        return [self.path(file_of(shard)) for shard in range(self.plan.shards)]

    def log(self, stage: str, *indices: str) -> str:
        return self.path(self.plan.log_file(stage, *indices))

    def job(self, stage: str) -> Callable[[Any], str]:
        cluster = self.plan.config.cluster
        flags = [f"--gpus={cluster.gpus if stage in self.queued else 0}"]
        flags += [f"--tasks={cluster.tasks}"] * (stage == "mcmc")
        return self._folder.job(self.plan.output, *flags)

    def cores(self, stage: str) -> int:
        return resources.request(self.plan, stage).cores

    def resources(self, stage: str) -> dict[str, Any]:
        """Under the names that the Slurm, PBS and HTCondor profiles read."""
        cluster = self.plan.config.cluster

        def asked(field: str, divisor: int = 1) -> Callable[..., int]:
            return lambda wildcards, attempt: (
                getattr(resources.request(self.plan, stage, attempt), field) // divisor
            )

        given = _placement(cluster) | {"runtime": asked("minutes")}
        if stage == "mcmc" and cluster.tasks > 1:
            # With `mpi`, Slurm's plugin leaves it to the job to call srun.
            given |= {"mpi": "srun", "tasks": cluster.tasks}
            given |= {"nodes": cluster.tasks} if cluster.gpus else {}
            return given | {"mem_mb_per_cpu": asked("memory_mb", self.cores(stage))}
        return given | dict.fromkeys(["mem_mb", "htcondor_request_mem_mb"], asked("memory_mb"))

    def before_combining(self) -> list[str]:
        return self.paths(
            self.plan.samples_file if self.plan.has_samples else self.plan.likelihood_file
        )

    def previous_round(self, wildcards: Any) -> str:
        round_ = int(wildcards.round)
        return self.path(self.plan.weights_file(round_ - 1) if round_ else self.plan.consensus_file)

    def refined(self, checkpoints: Any) -> list[str]:
        """Walk the rounds. At one that is not done, Snakemake runs it and then asks again."""
        if not self.plan.has_rounds:
            return self.paths(self.plan.fits_file)
        if self.plan.refines_by_mcmc:
            return [self.path(self.plan.chains_file)]
        for round_ in count():
            getattr(checkpoints, self.name("reduce")).get(round=round_)
            if stopping.is_last(self.plan, round_):
                return [self.path(self.plan.weights_file(round_))]
        raise AssertionError

    def before_results(self, checkpoints: Any) -> list[str]:
        refined = self.refined(checkpoints)
        return self.paths(self.plan.inspection_file) if self.plan.has_inspection else refined


def _placement(cluster: Cluster) -> dict[str, Any]:
    given: dict[str, Any] = {"pbs_flags": ""}
    if cluster.account:
        given |= dict.fromkeys(
            ["slurm_account", "htcondor_submit_accounting_group"], cluster.account
        )
        given["pbs_flags"] += f" -A {cluster.account}"
    if cluster.partition:
        given["slurm_partition"] = cluster.partition
        given["pbs_flags"] += f" -q {cluster.partition}"
    if gpus := cluster.gpus:
        # Without `tasks_per_gpu=0`, Slurm's plugin would run the job once per GPU.
        given |= {"gres": f"gpu:{gpus}", "tasks_per_gpu": 0}
        given |= {"pbs_select": f":ngpus={gpus}", "request_gpus": gpus}
    return given
