"""Run the workflow's own stages from Python, in this process or on Dask workers."""

import sys
import tempfile
import warnings
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from shardwise import runtime
from shardwise.api.arguments import ConfigLike, model_config, read_config
from shardwise.api.result import Result, load
from shardwise.errors import InputError, explain
from shardwise.io.config import Config
from shardwise.models.analysis import Functions, work_folder
from shardwise.workflow import check
from shardwise.workflow.batch import begin
from shardwise.workflow.drivers.direct import drive
from shardwise.workflow.plan import Plan


def fit(
    model: Callable[..., Any] | str,
    data: Any,
    *,
    client: Any = None,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Fit a NumPyro model to a table.

    `data` is a data frame, a dict of the function's arguments, or what the config key takes.
    `settings` are config keys. `population`, and the `model` of an analysis, may be functions too.
    Without `output`, no file is kept and no report is made. `client` is a Dask client, cluster or
    scheduler address.
    """
    output = settings.get("output")
    if not output and settings.setdefault("products", False):
        raise InputError("`products` are files. Name a folder for them as `output`.")
    # Dask workers must see the folder, and the working directory is the likelier to be shared.
    place = None if client is None else "."
    with (
        tempfile.TemporaryDirectory(prefix="shardwise-", dir=place) as scratch,
        runtime.cached_compilation(),
    ):
        folder = Path(output or scratch).absolute()
        settings["output"] = output or scratch
        config, functions = model_config(
            model, data, settings, work_folder(folder), "shardwise.fit"
        )
        result = replace(_execute(config, functions, client, progress), _functions=functions)
    return result if output else replace(result, folder=None)


def run(config: ConfigLike, *, client: Any = None, progress: bool = True) -> Result:
    """Run or resume the analysis in a config file or dict, without Snakemake."""
    with runtime.cached_compilation():
        return _execute(read_config(config, "shardwise.run"), {}, client, progress)


def _execute(config: Config, functions: Functions, client: Any, progress: bool) -> Result:
    client = client or config.cluster.dask_scheduler

    def plans(config: Config) -> list[Plan]:
        # For Dask it is checked as the command line checks it, so that the plans are identical.
        if client is not None and not functions:
            return check.make_plans_apart(config, keep=True)
        return check.make_plans(config, functions)

    runtime.lap()
    batch, lock = begin(config, plans)
    try:
        with runtime.one_blas_thread():
            drive(batch, _here, sys.stderr, driver="python", client=client, progress=progress)
    finally:
        lock.release()
    return load(config.output)


def _here(log: Path, job: Callable[[], None]) -> None:
    try:
        job()
    except Exception as error:
        if log.stem != "products":
            raise
        warnings.warn(
            f"The posterior is whole, but its report or a figure failed: {explain(error)[1]} "
            f"Try again with `shardwise report {log.parents[1]}`.",
            stacklevel=5,
        )
