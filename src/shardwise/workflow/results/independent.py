"""The draws and diagnostics of independent fits (`mode: each`)."""

import numpy as np

from shardwise.inference.diagnostics import MAX_DIVERGENT, MAX_R_HAT
from shardwise.io import storage
from shardwise.models.outcome import Outcome, dataset, listing
from shardwise.numerics.statistics import unpack
from shardwise.workflow.plan import Plan

_MIN_ESS = 100
_CHECKS = ("r_hat", "ess", "divergent_fraction")


def independent_outcome(plan: Plan) -> Outcome:
    assert plan.description.fits is not None
    shards = [storage.load(plan.fits_file(shard)) for shard in range(plan.shards)]
    order = np.argsort(np.concatenate([arrays["datasets"] for arrays, _ in shards]))
    fits = {name: np.concatenate([one[name] for one, _ in shards])[order] for name in shards[0][0]}
    failures = {int(key): why for _, meta in shards for key, why in meta["failures"].items()}
    names = np.array(plan.description.fits.datasets, dtype=object)

    converged = (
        (fits["r_hat"] < MAX_R_HAT)
        & (fits["ess"] >= _MIN_ESS)
        & (fits["divergent_fraction"] <= MAX_DIVERGENT)
    )
    status = np.where(fits["fitted"], np.where(converged, "ok", "not converged"), "failed")
    table = {name: fits[name] for name in _CHECKS} | {
        "rows": np.array(plan.description.fits.rows),
        "status": status.astype(object),
        "message": np.array([failures.get(index, "") for index in range(len(names))], dtype=object),
    }
    draws = {n: np.moveaxis(one, 0, 2) for n, one in unpack("draws", fits).items()}
    groups = {
        "fits": dataset(draws, ("chain", "draw", "dataset")),
        "diagnostics": dataset(table, ("dataset",)),
    }
    least = np.min(fits["ess"][fits["fitted"]], initial=np.inf)
    summary = {
        "ess": least,
        "least_ess": least,
        "datasets": {str(kind): np.sum(status == kind) for kind in np.unique(status)},
    }
    outcome = Outcome({n: g.assign_coords(dataset=names) for n, g in groups.items()}, summary)
    if failures:
        first, failed = min(failures), listing(list(names[status == "failed"]))
        outcome.reasons.append(
            f"{len(failures)} of {len(names)} fits failed ({failed}). In {names[first]}, "
            f"{failures[first]}. The other fits are unaffected. Correct or remove those datasets."
        )
    if poor := list(names[status == "not converged"]):
        outcome.reasons.append(
            f"{len(poor)} of {len(names)} fits did not converge ({listing(poor)}); see "
            "diagnostics.csv. Raise `sampling.warmup` and `sampling.draws`, or reparameterise "
            "the model if they diverge."
        )
    return outcome
