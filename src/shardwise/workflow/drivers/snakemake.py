"""What the Snakefile calls. It imports no JAX, which would slow every start."""

import json
import logging
import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any, NoReturn

from snakemake.common.configfile import load_configfile
from snakemake.utils import update_config
from snakemake_interface_executor_plugins.registry import ExecutorPluginRegistry

from shardwise import runtime
from shardwise.errors import EXIT_FAILED, GO_ON, InputError, ShardwiseError, explain
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.io.config.base import Unquoted
from shardwise.io.config.loading import names_a_model, output_folder, parse_config
from shardwise.io.config.yaml_file import read_yaml
from shardwise.workflow import bundle, check, graph, status
from shardwise.workflow.batch import Batch, begin
from shardwise.workflow.drivers import launch
from shardwise.workflow.drivers.rules import Folder, Rule
from shardwise.workflow.plan import Plan
from shardwise.workflow.queues.record import QueueRecord
from shardwise.workflow.queues.supervisor import Supervisor
from shardwise.workflow.transfer import environment

# A failed job is explained at the end, from its own log.
_JOB_NOISE = (
    "shardwise.workflow.job",
    "Exiting because a job",
    "At least one job did not complete",
)
_SUPERVISED = {"slurm": "slurm", "htcondor": "htcondor", "cluster-generic": "pbs"}


class Run:
    """One config under Snakemake. In the main process, making it checks the input."""

    def __init__(self, workflow: Any, content: dict[str, Any], example: Path) -> None:
        with explained():
            source = _config_source(workflow, content, example)
            if not workflow.is_main_process:  # a group of jobs, whose node need not see the input
                self.batch = Batch.load(output_folder(*source))
            elif workflow.output_settings.dryrun:
                config = parse_config(*source)
                self.batch = Batch(Path(config.output), check.make_plans_apart(config, keep=False))
                print(status.preview(self.batch), file=sys.stderr)
            else:
                self.batch, lock = begin(parse_config(*source), _plans)
                self._locks = [lock, *self.batch.adopt()]
        self._take_over(workflow)
        self.rules = [
            Rule(plan, stage, f"_{index}" if self.batch.is_compared else "", self.folder, workflow)
            for index, plan in enumerate(self.batch.plans, 1)
            for stage in graph.stages(plan, plan.config.cluster.rounds == "queued")
        ]
        self.watcher = status.Watcher(self.batch, sys.stderr)

    def _take_over(self, workflow: Any) -> None:
        """Snakemake's terminal and its executors, once the input has been checked."""
        with explained():
            self.folder = Folder(self.batch.output, _plain_path(self.batch.output))
        if workflow.is_main_process and not workflow.output_settings.dryrun:
            if workflow.modifier.is_main_snakefile() and not workflow.output_settings.verbose:
                _quieten()
            os.environ.update(runtime.lead())
            _supervise(self.batch, self.folder)
        launch.hand_over()

    def started(self, workflow: Any) -> None:
        with explained():
            if workflow.non_local_exec and not bundle.survives_shells(Path.cwd()):
                raise InputError(
                    f"Snakemake cannot submit jobs from {Path.cwd()}, because of a quote or $ in "
                    "its name. Start from another folder, or use `shardwise run`."
                )
            for plan in self.batch.plans if workflow.executor_plugin.name == "htcondor" else []:
                environment.require_usable(plan.config.cluster)
        print(self.batch.notes(workflow.executor_plugin.name), end="", file=sys.stderr)
        self.watcher.start()

    def succeeded(self) -> None:
        self.watcher.stop()
        if self.batch.manifest_file.exists():  # not so when only an earlier stage was asked for
            code, text = status.closing(self.batch)
            print(text, flush=True)
            if code:
                sys.exit(code)

    def failed(self) -> NoReturn:
        self.watcher.stop()
        sys.exit(status.report_failure(self.batch, sys.stderr))


def _config_source(
    workflow: Any, content: dict[str, Any], example: Path
) -> tuple[dict[str, Any], Path, str]:
    """The config's content, the folder that its paths start from, and its name in messages."""
    if not workflow.modifier.is_main_snakefile():
        return content, Path.cwd(), "the module's config"
    content = _as_typed(workflow.config_settings)
    if bundle.CONFIG_VARIABLE in os.environ:
        file = Path(os.environ[bundle.CONFIG_VARIABLE])
        content = read_yaml(file) | content
    elif workflow.configfiles:
        file = Path(workflow.configfiles[-1])
    elif names_a_model(content):
        return content, Path.cwd(), "--config"
    else:
        file, content = example, read_yaml(example) | content
    return content, file.absolute().parent, str(file)


def _as_typed(given: Any) -> dict[str, Any]:
    """`--configfile` and `--config` read again, because Snakemake makes 5349 of 012345."""
    content: dict[str, Any] = {}
    for file in given.configfiles:
        own = None if file.suffix == ".json" else read_yaml(file)
        # JSON needs no second reading, and only Snakemake can fill in a YTE template.
        update_config(content, load_configfile(file) if not own or "__use_yte__" in own else own)
    spelled = dict(entry.partition("=")[::2] for entry in given.config_args)
    for key, value in given.config.items():
        is_word = isinstance(value, bool | int | float) and key in spelled
        update_config(content, {key: Unquoted(spelled[key], value) if is_word else value})
    return content


def _plans(config: Config) -> list[Plan]:
    if bundle.PLANS_VARIABLE not in os.environ:
        return check.make_plans_apart(config, keep=True)
    with os.fdopen(int(os.environ.pop(bundle.PLANS_VARIABLE)), "rb") as file:
        file.seek(0)
        return [Plan.from_json(plan) for plan in json.load(file)["plans"]]


def _supervise(batch: Batch, names: Folder) -> None:
    """Put our executors in the place of the plugins', whose flags and profiles still work."""
    queue, registry = QueueRecord(batch), ExecutorPluginRegistry()
    logging.getLogger("snakemake.logging").addFilter(queue.collect)
    for plan in batch.plans:
        Supervisor.runs[Path(names.path(plan.done_file("").parent))] = queue, plan
    for name in _SUPERVISED.keys() & set(registry.get_registered_plugins()):
        own = import_module(f"shardwise.workflow.queues.{_SUPERVISED[name]}")
        registry.get_plugin(name).executor = own.Executor


def _quieten() -> None:
    """Keep Snakemake's account of each job in its log file, and its own errors on the terminal.

    Its `--quiet` flag cannot do this: it hides too little, or errors as well.
    """

    def worth_showing(record: logging.LogRecord) -> bool:
        event, text = str(getattr(record, "event", "")).lower(), str(record.msg)
        about_a_job = event.endswith("job_error") or any(words in text for words in _JOB_NOISE)
        return record.levelno >= logging.ERROR and not about_a_job

    # Snakemake gives this when it estimates a job's disk space from inputs that are yet to come.
    warnings.filterwarnings("ignore", "coroutine 'InputFiles", RuntimeWarning)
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
def explained() -> Iterator[None]:
    """Snakemake would print a traceback, and exit with its own status."""
    try:
        yield
    except (ShardwiseError, OSError, MemoryError) as error:
        code, cause = explain(error)
        print(f"error: {cause}", file=sys.stderr, flush=True)
        os._exit(code)
    except KeyboardInterrupt:
        print(f"Interrupted. {GO_ON}", file=sys.stderr, flush=True)
        os._exit(EXIT_FAILED)
