"""The groups of posterior.nc that every refined run has, and the checks of its shard stage."""

import numpy as np
import xarray as xr

from shardwise.core.density import Density
from shardwise.core.draws import Draws
from shardwise.inference.state import Merged
from shardwise.io import storage
from shardwise.models.names import stored_name
from shardwise.models.outcome import (
    RESTART_GROUP,
    Outcome,
    as_chains,
    dataset,
    describe,
    element_names,
    listing,
)
from shardwise.numerics import weights
from shardwise.types import Arrays, Json
from shardwise.workflow.plan import Plan

_RESTART_DRAWS, _RESTART_DRAWS_OF_MANY = 20_000, 128


def posterior_outcome(plan: Plan, density: Density, final: Draws, merged: Merged) -> Outcome:

    space = plan.description.space

    def constrained(points: np.ndarray) -> Arrays:
        found = density.prior.reports(points)
        names = [*plan.description.parameters, *found]
        return {name: found[name] for name in names if name in found}

    def picked(values: Arrays) -> xr.Dataset:
        return as_chains({name: final.pick(one) for name, one in values.items()}, final.chains)

    draws, live = constrained(final.points), final.weights > 0
    kept = {name: array for name, array in final.values.items() if array.ndim == 1}
    if plan.description.sampled_effects:  # these say nothing without the effects
        kept = {name: kept[name] for name in ("diverging", "energy")}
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
        outcome.groups[RESTART_GROUP] = _restart(plan, final)
    return outcome


def completed(plan: Plan, posterior: xr.Dataset, more: xr.Dataset) -> xr.Dataset:
    """With any variables that the model's review has added, in the model's own order."""
    every = posterior.assign(more)
    named = [name for name in map(stored_name, plan.description.parameters) if name in every]
    return every[list(dict.fromkeys([*named, *map(str, every)]))]


def figures_of(posterior: xr.Dataset) -> Json:
    found = {}
    for name, variable in posterior.items():
        labels = element_names(str(name), variable.shape[2:])
        figures = describe(variable.values.reshape(-1, len(labels)))
        for label, *own in zip(labels, *(one.tolist() for one in figures.values()), strict=True):
            found[label] = dict(zip(figures, own, strict=True))
    return found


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
