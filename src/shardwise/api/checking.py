"""`shardwise check`, from Python."""

import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwise import runtime
from shardwise.api.arguments import ConfigLike, model_config, read_config
from shardwise.errors import InputError
from shardwise.models.analysis import Functions
from shardwise.workflow import resources, status
from shardwise.workflow.batch import Batch
from shardwise.workflow.check import make_plans


@dataclass(frozen=True)
class Checked:
    """What a run would be. Of a batch, the counts are those of its largest analysis."""

    parameters: int
    """How many numbers the posterior is over."""
    shards: int
    cpu_seconds: float
    """Projected for the likelihood, without imports and compilation."""
    warnings: list[str]
    notes: list[str]


def check(
    config_or_model: ConfigLike | Callable[..., Any],
    data: Any = None,
    *,
    progress: bool = True,
    **settings: Any,
) -> Checked:
    """Read and validate what `run` or `fit` would be given, and print what a run would do.

    Bad input raises `InputError`. Nothing is fitted, and nothing is written to `output`.
    """
    given: Any = config_or_model
    functions: Functions = {}
    with tempfile.TemporaryDirectory(prefix="shardwise-") as scratch, runtime.cached_compilation():
        if data is not None:
            settings["output"] = settings.get("output") or scratch
            config, functions = model_config(
                given, data, settings, Path(scratch), "shardwise.check"
            )
        elif callable(given) or settings:
            raise InputError("`check` takes a config alone, or a model with `data` and settings.")
        else:
            config = read_config(given, "shardwise.check")
        plans = make_plans(config, functions, keep=False)
    if progress:
        print(status.preview(Batch(Path(config.output), plans)))
    described = [plan.description for plan in plans]
    return Checked(
        max(one.space.dimension for one in described),
        max(one.shards for one in described),
        sum(map(resources.projected_seconds, plans)),
        list(dict.fromkeys(line for one in described for line in one.warnings)),
        list(dict.fromkeys(line for one in described for line in one.notes)),
    )
