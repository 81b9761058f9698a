"""Start from the posterior of a finished run (`start_from`), as when events are added."""

from pathlib import Path

from shardwise.core.space import Space
from shardwise.errors import InputError
from shardwise.io.config import Config
from shardwise.models.outcome import RESTART_GROUP
from shardwise.types import Arrays
from shardwise.workflow.plan import Plan


def check(config: Config, space: Space) -> Path:
    """The file to start from."""
    import xarray as xr

    path = Path(config.start_from or "", "posterior.nc")
    if path.parent == Path(config.output):
        raise InputError(
            "`start_from` is this run's own folder. Give the new run another `output`."
        )
    try:
        with xr.open_dataset(path, group=RESTART_GROUP, engine="netcdf4") as start:
            identity, size = start.attrs["space"], start.sizes["point"]
    except (OSError, KeyError):
        raise InputError(
            f"`start_from`: {path.parent} holds no finished run with a refined posterior. Name the "
            "output folder of one."
        ) from None
    if identity != space.identity:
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
    with xr.open_dataset(path, group=RESTART_GROUP, engine="netcdf4") as start:
        arrays = {str(name): variable.values for name, variable in start.items()}
    plan.require_unchanged("rounds")
    return arrays
