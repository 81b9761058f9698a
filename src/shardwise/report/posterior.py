"""The groups of posterior.nc that every refined run has, and the checks of its shard stage."""

import jax
import numpy as np
import xarray as xr

from shardwise import storage
from shardwise.model.density import Density
from shardwise.model.draws import Draws
from shardwise.model.outcome import (
    RESTART_GROUP,
    Outcome,
    as_chains,
    dataset,
    describe,
    listing,
    scalar_columns,
)
from shardwise.model.plan import Plan
from shardwise.numerics import weights
from shardwise.numerics.chunks import in_chunks
from shardwise.refine.state import Merged
from shardwise.storage import Arrays

_RESTART_DRAWS = 20_000


def posterior_outcome(plan: Plan, density: Density, final: Draws, merged: Merged) -> Outcome:
    report = jax.jit(jax.vmap(lambda x: density.report(x)))

    def constrained(points: np.ndarray) -> Arrays:
        found = in_chunks(report, points, 1024)
        return {name: found[name] for name in [*plan.description.parameters, *found]}

    draws, chosen, live = constrained(final.points), final.chosen, final.weights > 0
    kept = {name: array for name, array in final.values.items() if array.ndim == 1}
    outcome = Outcome(warnings=_shard_warnings(plan, merged.conflicting))
    outcome.groups = {
        "posterior": as_chains(
            {name: array[chosen] for name, array in draws.items()}, final.chains
        ),
        "sample_stats": as_chains(
            {name: array[chosen] for name, array in kept.items()}, final.chains
        ),
        "consensus": as_chains(constrained(merged.consensus)),
        "weighted": dataset({name: array[live] for name, array in draws.items()}, ("sample",)),
        "weighted_stats": dataset(
            {"weight": final.weights[live]} | {name: array[live] for name, array in kept.items()},
            ("sample",),
        ),
    }
    if len(chosen):
        columns = scalar_columns(outcome.groups["posterior"])
        outcome.summary["parameters"] = {name: describe(one) for name, one in columns.items()}
        outcome.groups[RESTART_GROUP] = _restart(plan, final)
    return outcome


def _restart(plan: Plan, final: Draws) -> xr.Dataset:
    picked = weights.resample(plan.rng("restart"), final.weights, _RESTART_DRAWS)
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
    judged = range(0 if plan.description.has_rough_shards else plan.shards)
    checks = [storage.load_meta(plan.samples_file(shard)) for shard in judged]
    unmixed = [k for k, one in enumerate(checks) if not (one["r_hat"] or np.inf) < 1.1]
    divergent = [k for k, one in enumerate(checks) if one["divergent_fraction"] > 0.05]
    corrected = "Refinement corrects for this, at the cost of rounds."
    findings = [
        (unmixed, "have R-hat above 1.1", f"{corrected} `sampling.warmup` lengthens the chains."),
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
