"""The groups of posterior.nc that every refined run has, and the checks of its shard stage."""

import numpy as np
import xarray as xr

from shardwise.core.density import Density
from shardwise.core.draws import Draws
from shardwise.inference.state import Merged
from shardwise.io import storage
from shardwise.models.outcome import (
    RESTART_GROUP,
    Outcome,
    as_chains,
    dataset,
    describe,
    listing,
    scalar_columns,
)
from shardwise.numerics import weights
from shardwise.types import Arrays
from shardwise.workflow.plan import Plan

_RESTART_DRAWS, _RESTART_DRAWS_OF_MANY = 20_000, 128


def posterior_outcome(plan: Plan, density: Density, final: Draws, merged: Merged) -> Outcome:

    space = plan.description.space

    def constrained(points: np.ndarray) -> Arrays:
        found = density.prior.reports(points)
        return {name: found[name] for name in [*plan.description.parameters, *found]}

    def picked(values: Arrays) -> xr.Dataset:
        return as_chains({name: final.pick(one) for name, one in values.items()}, final.chains)

    draws, live = constrained(final.points), final.weights > 0
    kept = {name: array for name, array in final.values.items() if array.ndim == 1}
    outcome = Outcome(warnings=_shard_warnings(plan, merged.conflicting))
    outcome.groups = {
        "posterior": picked(draws),
        "sample_stats": picked(kept),
        "consensus": as_chains(constrained(merged.consensus)),
    }
    if not space.is_large:  # for then they are chains, and would be a second copy of `posterior`
        for group, values in (
            ("weighted", draws),
            ("weighted_stats", {"weight": final.weights} | kept),
        ):
            outcome.groups[group] = dataset(
                {n: one[live] for n, one in values.items()}, ("sample",)
            )
    if len(final.chosen):
        columns = scalar_columns(outcome.groups["posterior"])
        outcome.summary["parameters"] = {name: describe(one) for name, one in columns.items()}
        outcome.groups[RESTART_GROUP] = _restart(plan, final)
    return outcome


def _restart(plan: Plan, final: Draws) -> xr.Dataset:
    size = _RESTART_DRAWS_OF_MANY if plan.description.space.is_large else _RESTART_DRAWS
    picked = weights.resample(plan.rng("restart"), final.weights, size)
    distinct, counts = np.unique(picked, return_counts=True)
    variables = {
        "points": (("point", "axis"), final.points[distinct]),
        "weights": ("point", counts / counts.sum()),
        "log_target": ("point", final.log_target[distinct]),
    }
    return xr.Dataset(variables, attrs={"space": plan.description.space.identity})


def _shard_warnings(plan: Plan, conflicting: list[int]) -> list[str]:
    if not plan.has_samples:
        return []
    checks = [storage.load_meta(plan.samples_file(shard)) for shard in range(plan.shards)]
    divergent = [k for k, one in enumerate(checks) if one.get("divergent_fraction", 0) > 0.05]
    corrected = "Refinement corrects for this, at the cost of rounds."
    findings = [
        (divergent, "diverged in over 5% of steps", f"{corrected} Hard edges and funnels do this."),
        (
            conflicting,
            "conflict with the rest",
            "The posterior is still that of all the data, but check for outliers, or for groups "
            "that the model does not describe.",
        ),
    ]
    return [
        f"Shard(s) {listing(which)} {what}. {advice}" for which, what, advice in findings if which
    ]
