"""The groups of posterior.nc that every refined run has, and the checks of its shard stage."""

import jax
import numpy as np
import xarray as xr

from shardwise import storage
from shardwise.core import weights
from shardwise.core.devices import Chunked
from shardwise.models import problem_of
from shardwise.plan import Plan
from shardwise.results.outcome import Outcome, dataset, describe, listing, one_chain, scalar_columns
from shardwise.stages import earlier
from shardwise.stages.final import Final
from shardwise.storage import Arrays

_RESTART_DRAWS = 20_000


def posterior_outcome(plan: Plan, final: Final) -> Outcome:
    density = problem_of(plan).density()
    report = Chunked(lambda chunk, _: jax.vmap(density.report)(chunk), 1024)

    def constrained(points: np.ndarray) -> Arrays:
        found = report(points)
        order = [*plan.survey["parameters"], *found]
        return {name: found[name] for name in order}

    combined, combined_meta = storage.load(plan.consensus_file)
    draws, chosen, live = constrained(final.points), final.chosen, final.weights > 0
    kept = {name: array for name, array in final.values.items() if array.ndim == 1}
    outcome = Outcome(warnings=_shard_warnings(plan, combined_meta["conflicting"]))
    outcome.groups = {
        "posterior": final.as_chains({name: array[chosen] for name, array in draws.items()}),
        "sample_stats": final.as_chains({name: array[chosen] for name, array in kept.items()}),
        "consensus": one_chain(constrained(combined["draws"])),
        "weighted": dataset({name: array[live] for name, array in draws.items()}, ("sample",)),
        "weighted_stats": dataset(
            {"weight": final.weights[live]} | {name: array[live] for name, array in kept.items()},
            ("sample",),
        ),
    }
    if len(chosen):
        columns = scalar_columns(outcome.groups["posterior"])
        outcome.figures["parameters"] = {name: describe(one) for name, one in columns.items()}
        outcome.groups[earlier.GROUP] = _restart(plan, final)
    return outcome


def _restart(plan: Plan, final: Final) -> xr.Dataset:
    picked = weights.resample(plan.rng("restart"), final.weights, _RESTART_DRAWS)
    distinct, counts = np.unique(picked, return_counts=True)
    variables = {
        "points": (("point", "axis"), final.points[distinct]),
        "weights": ("point", counts / counts.sum()),
        "log_target": ("point", final.log_target[distinct]),
    }
    return xr.Dataset(variables, attrs={"space": earlier.space_of(plan.survey)})


def _shard_warnings(plan: Plan, conflicting: list[int]) -> list[str]:
    if not plan.has_samples:
        return []
    judged = range(0 if plan.has_short_chains else plan.shards)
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
