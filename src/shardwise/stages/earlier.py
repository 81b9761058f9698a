"""Start from the posterior of a finished run (`start_from`), as when events are added."""

from pathlib import Path

import numpy as np

from shardwise import storage
from shardwise.core.rounds import Round
from shardwise.errors import InputError
from shardwise.plan import Plan
from shardwise.settings import Config
from shardwise.stages.shard import require_unchanged
from shardwise.storage import Arrays, Json

GROUP = "restart"
"""The group of posterior.nc with draws in the unconstrained space."""


def space_of(survey: Json) -> str:
    """A name for the map from the unconstrained space to the parameters."""
    return storage.digest(survey["axes"], survey.get("priors"))


def check(config: Config, survey: Json) -> Path:
    """The file to start from."""
    import xarray as xr

    path = Path(config.start_from or "", "posterior.nc")
    if path.parent == Path(config.output):
        raise InputError(
            "`start_from` is this run's own folder. Give the new run another `output`."
        )
    try:
        with xr.open_dataset(path, group=GROUP, engine="netcdf4") as start:
            space, size = start.attrs["space"], start.sizes["point"]
    except (OSError, KeyError):
        raise InputError(
            f"`start_from`: {path.parent} holds no finished run with a refined posterior. Name the "
            "output folder of one."
        ) from None
    if space != space_of(survey):
        raise InputError(
            f"`start_from`: the run in {path.parent} had other parameters or priors. Use the same, "
            "or remove `start_from`."
        )
    if size < 100:
        raise InputError(
            f"`start_from`: the run in {path.parent} has too few draws. Remove the key."
        )
    return path


def load(plan: Plan) -> Arrays:
    import xarray as xr

    path = Path(plan.config.start_from or "", "posterior.nc")
    with xr.open_dataset(path, group=GROUP, engine="netcdf4") as start:
        arrays = {str(name): variable.values for name, variable in start.items()}
    require_unchanged(plan, [str(path)])
    return arrays


def as_round(start: Arrays) -> Round:
    """For training only: its target is the earlier posterior."""
    log_target = start["log_target"]
    return Round(start["points"], log_target - np.log(start["weights"]), log_target)
