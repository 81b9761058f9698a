"""Start from the posterior of another run: that of `start_from`, or a variant's base."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from shardwise.core.space import Space
from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.models.kinds import variant_of
from shardwise.models.outcome import RESTART_GROUP
from shardwise.numerics import weights
from shardwise.types import Arrays
from shardwise.workflow.plan import Plan

_FEWEST = 100


def check(config: Config, space: Space) -> Path:
    """The file to start from."""
    path = Path(config.start_from or "", "posterior.nc")
    if path.parent == Path(config.output):
        raise InputError(
            "`start_from` is this run's own folder. Give the new run another `output`."
        )
    try:
        identity, size = space_of(path.parent)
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
    if size < _FEWEST:
        raise InputError(
            f"`start_from`: the run in {path.parent} has too few draws. Remove the key."
        )
    return path


def space_of(output: Path) -> tuple[str, int]:
    """The identity of a run's unconstrained space, and how many draws it has kept there."""
    import xarray as xr

    with xr.open_dataset(output / "posterior.nc", group=RESTART_GROUP, engine="netcdf4") as start:
        return start.attrs["space"], start.sizes["point"]


def linked(plan: Plan, before: list[Plan]) -> Plan:
    """As a variant of the first analysis `before` it that it can be one of."""
    for base in before if plan.config.reweight and not plan.config.start_from else ():
        link = None if base.base else variant_of(base, plan)
        if not (relation := link and link.relation()):
            continue
        name, described = base.output.name, plan.description
        note = f"It starts from the draws of '{name}', and changes {', '.join(relation.changes)}."
        summary = described.summary | {"variant": {"of": name} | asdict(relation)}
        keys = {
            s: storage.digest(plan.keys[s], base.keys["results"]) for s in ("rounds", "results")
        }
        described = replace(described, summary=summary, notes=[*described.notes, note])
        return replace(plan, description=described, keys=plan.keys | keys)
    return plan


def load(plan: Plan) -> Arrays:
    if not plan.base:
        arrays = restart(Path(plan.config.start_from or ""))
        plan.require_unchanged("rounds")
        return arrays
    from shardwise.workflow.stages.inherited import variant  # which brings JAX

    if storage.read_json(plan.base / "summary.json").get("parameters"):
        arrays = restart(plan.base)
        points, gains = variant(plan)[1].carried(arrays["points"])
        if (kept := gains > -np.inf).sum() >= _FEWEST:
            some = weights.resample(plan.rng("start"), arrays["weights"] * kept, 10 * _FEWEST)
            return {"points": points[some], "weights": np.full(len(some), 1 / len(some))}
    space = plan.description.space  # the base says nothing of where its prior lies
    noise = plan.rng("start").standard_normal((10 * _FEWEST, space.dimension))
    points = space.prior_mean + space.prior_spread * noise
    return {"points": points, "weights": np.full(len(points), 1 / len(points))}


def restart(output: Path) -> Arrays:
    import xarray as xr

    with xr.open_dataset(output / "posterior.nc", group=RESTART_GROUP, engine="netcdf4") as start:
        return {str(name): variable.values for name, variable in start.items()}
