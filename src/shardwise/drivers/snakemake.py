"""What the Snakefile calls. It imports no JAX, because every cluster job parses the Snakefile."""

import logging
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, NoReturn

from shardwise import bundle, folder, resources, status, storage
from shardwise.config import output_folder, parse_config, read_yaml
from shardwise.errors import InputError, ShardwiseError
from shardwise.job import explain
from shardwise.plan import Plan, work_folder
from shardwise.settings import Cluster, Config
from shardwise.stages import prepare, stopping

# A failed job is explained at the end, from its own log.
_JOB_NOISE = ("-m shardwise.job", "Exiting because a job", "At least one job did not complete")


class Run:
    """One analysis under Snakemake. In the main process, making it checks the input."""

    def __init__(self, workflow: Any, content: dict[str, Any], example: Path) -> None:
        with _explained():
            source = _config_source(workflow, content, example)
            if not workflow.is_main_process:  # a cluster job, whose node need not see the input
                self.plan = Plan.load(output_folder(*source))
            elif workflow.output_settings.dryrun:
                self.plan = prepare.make_plan_apart(parse_config(*source), cache=False)
                print(status.outline(self.plan), file=sys.stderr)
            else:
                self.plan, self._lock = _begin(parse_config(*source))
                if workflow.modifier.is_main_snakefile() and not workflow.output_settings.verbose:
                    _quieten()
            self._root = _plain_path(self.plan.output)
        self.watcher = status.Watcher(self.plan)

    def path(self, file: Path) -> str:
        return str(self._root / file.relative_to(self.plan.output))

    def paths(self, file_of: Callable[[int], Path]) -> list[str]:
        return [self.path(file_of(shard)) for shard in range(self.plan.shards)]

    def log(self, stage: str, *indices: str) -> str:
        return self.path(self.plan.log_file(stage, *indices))

    def command(self, stage: str, *wildcards: str) -> str:
        python = shlex.quote(sys.executable).replace("{", "{{").replace("}", "}}")
        indices = [f"{{wildcards.{name}}}" for name in wildcards]
        gpus = self.plan.config.cluster.gpus if "shard" in wildcards else 0
        words = [python, "-m shardwise.job", str(self._root), stage, *indices]
        return " ".join(words) + f" --cores {{threads}} --gpus {gpus} > {{log}} 2>&1"

    def cores(self, stage: str) -> int:
        return resources.request(self.plan, stage).cores if self._runs(stage) else 1

    def resources(self, stage: str) -> dict[str, Any]:
        """Under the names that the Slurm, PBS and HTCondor profiles read."""
        if not self._runs(stage):
            return {}

        def asked(field: str, scale: int = 1) -> Callable[..., int]:
            return lambda wildcards, attempt: (
                scale * getattr(resources.request(self.plan, stage, attempt), field)
            )

        return _placement(self.plan.config.cluster) | {
            "mem_mb": asked("memory_mb"),
            "htcondor_request_mem_mb": asked("memory_mb"),
            "runtime": asked("minutes"),
        }

    def previous_round(self, wildcards: Any) -> str:
        round_ = int(wildcards.round)
        return self.path(self.plan.weights_file(round_ - 1) if round_ else self.plan.consensus_file)

    def final_inputs(self, reduce: Callable[..., Any]) -> list[str]:
        """Walk the rounds. At one that is not done, Snakemake runs it and then asks again."""
        if not self.plan.has_rounds:
            return self.paths(self.plan.fits_file)
        for round_ in count():
            reduce(round=round_)
            if stopping.is_last(self.plan, round_):
                return [self.path(self.plan.weights_file(round_))]
        raise AssertionError

    def started(self, on_cluster: bool) -> None:
        with _explained():
            if on_cluster and not bundle.survives_shells(Path.cwd()):
                raise InputError(
                    f"Snakemake cannot submit jobs from {Path.cwd()}, because of a quote or $ in "
                    "its name. Start from another folder, or use `shardwise run`."
                )
        self.watcher.start()

    def succeeded(self) -> None:
        self.watcher.stop()
        if self.plan.receipt_file.exists():  # not so when only an earlier stage was asked for
            code, text = status.closing(self.plan)
            print(text, flush=True)
            if code:
                sys.exit(code)

    def failed(self) -> NoReturn:
        self.watcher.stop()
        code, lines = status.failures(self.plan, running=False)
        more = [f"{len(lines) - 3} more jobs failed: see `shardwise status`."] * (len(lines) > 3)
        again = "Finished work is kept: run the same command again to go on."
        print("\n".join([*lines[:3], *more, again]), file=sys.stderr)
        sys.exit(code)

    def _runs(self, stage: str) -> bool:
        return self.plan.has_fits if stage == "fit" else self.plan.has_rounds


def _config_source(
    workflow: Any, content: dict[str, Any], example: Path
) -> tuple[dict[str, Any], Path, str]:
    """The config's content, the folder that its paths start from, and its name in messages."""
    if not workflow.modifier.is_main_snakefile():
        return content, Path.cwd(), "the module's config"
    if bundle.CONFIG_VARIABLE in os.environ:
        file = Path(os.environ[bundle.CONFIG_VARIABLE])
        content = read_yaml(file) | content
    elif workflow.configfiles:
        file = Path(workflow.configfiles[-1])
    elif content.keys() & {"model", "gw"}:
        return content, Path.cwd(), "--config"
    else:
        file, content = example, read_yaml(example) | content
    return content, file.absolute().parent, str(file)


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


def _begin(config: Config) -> tuple[Plan, Any]:
    output = Path(config.output)
    # Bad input must leave nothing behind, so a new folder is made only after the check.
    held = folder.lock(output) if work_folder(output).is_dir() else None
    plan = prepare.make_plan_apart(config, cache=held is not None)
    held = held or folder.lock(output)
    folder.adopt(plan)
    return plan, held


def _quieten() -> None:
    """Keep Snakemake's account of each job in its log file, and its own errors on the terminal.

    Its `--quiet` flag cannot do this: it hides too little, or errors as well.
    """

    def worth_showing(record: logging.LogRecord) -> bool:
        event, text = str(getattr(record, "event", "")).lower(), str(record.msg)
        about_a_job = event.endswith("job_error") or any(words in text for words in _JOB_NOISE)
        return record.levelno >= logging.ERROR and not about_a_job

    for handler in logging.getLogger("snakemake.logging").handlers:
        if not isinstance(handler, logging.FileHandler):
            handler.addFilter(worth_showing)


def _plain_path(output: Path) -> Path:
    """A name for the folder that neither Snakemake nor a scheduler's shell can misread."""
    if re.fullmatch(r"[A-Za-z0-9_./-]+", str(output)):
        return output
    link = Path(".snakemake", "shardwise", storage.digest(str(output)))
    if not link.is_symlink():
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(output)
    return link


@contextmanager
def _explained() -> Iterator[None]:
    """Snakemake would print a traceback, and exit with its own status."""
    try:
        yield
    except (ShardwiseError, OSError) as error:
        code, cause = explain(error)
        print(f"error: {cause}", file=sys.stderr, flush=True)
        os._exit(code)
