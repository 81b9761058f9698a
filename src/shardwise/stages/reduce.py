"""Sum the shards' statistics, weight one round's draws, and assess the result so far."""

from dataclasses import asdict
from functools import partial

import numpy as np

from shardwise import runtime, storage
from shardwise.core import regions, verdict, weights
from shardwise.core.proposal import scout_name
from shardwise.core.rounds import Round
from shardwise.core.statistics import merge
from shardwise.errors import ShardwiseError
from shardwise.models import problem_of
from shardwise.plan import Plan
from shardwise.stages import records
from shardwise.stages.emulation import emulation_of
from shardwise.storage import Arrays, Json


def run(plan: Plan, round_: int) -> None:
    batch, asked = storage.load(plan.batch_file(round_))
    summed, nan = _sum_shards(plan, round_, asked["id"])
    problem = problem_of(plan)
    with np.errstate(all="ignore"):
        values = problem.log_likelihood(records.unpack("statistics", summed))
        log_target = summed["log_prior"] + values["log_likelihood"]
    possible = np.isfinite(summed["log_prior"])
    broken = possible & ~(log_target < np.inf)
    uncut = np.where(possible & ~broken, log_target, -np.inf)
    log_target = np.where(problem.allowed(values), uncut, -np.inf)

    arrays = records.pack("values", values) | {
        "log_target": log_target,
        "uncut": uncut,
        "broken": broken,
    }
    if "gradients" in summed:
        arrays["gradients"] = np.where(
            np.abs(summed["gradients"]) < 1e30, summed["gradients"], np.nan
        )
    current = records.as_round(batch, arrays)
    scouts = _advance_scouts(plan, round_, current, batch, values, list(asked["shares"]))
    probes = verdict.Probes(**records.unpack("probes", batch)) if round_ else None
    history = [*records.load_history(plan, round_), current]
    assessment = verdict.assess(history, probes, scouts)

    own = {
        "draws": len(current.points),
        "evaluations": len(log_target),
        "ess": current.ess,
        "log_evidence": weights.log_mean(current.log_weights)[0],
        "proposal": asked["shares"],
    }
    meta = asdict(assessment) | {"own": own, "nan": nan, "broken": broken.sum()} | runtime.usage()
    storage.save(plan.weights_file(round_), arrays | records.pack_scouts(scouts), meta)


def _sum_shards(plan: Plan, round_: int, batch_id: str) -> tuple[Arrays, str | None]:
    """In shard order and float64, so that the sum does not depend on which job ended first."""
    summed: Arrays = {}
    nans: list[Json] = []
    for shard in range(plan.shards):
        path = plan.statistics_file(round_, shard)
        arrays, meta = storage.load(path)
        if meta["batch"] != batch_id:
            raise ShardwiseError(f"{path} was left by an earlier run. Run the same command again.")
        summed = merge(summed, arrays)
        if meta["nan"]:
            nans.append(meta["nan"] | {"text": f"in shard {shard}, {meta['nan']['text']}"})
    worst = max(nans, key=lambda nan: nan["log_proposal"] or 0.0, default=None)
    return summed, worst["text"] if worst else None


def _advance_scouts(
    plan: Plan, round_: int, current: Round, batch: Arrays, values: Arrays, names: list[str]
) -> list[regions.Scout]:
    gradients, emulation = current.padded_gradients(), emulation_of(plan, round_)
    moved = []
    for index, scout in enumerate(records.scouts_before(plan, round_)):
        own = np.flatnonzero(batch["component"] == names.index(scout_name(index)))
        slopes = None if gradients is None else gradients[own]
        mode = partial(emulation.local_mode, batch["points"], values, own) if emulation else None
        draws = current.points[own], current.log_target[own], slopes
        moved.append(regions.advance(scout, *draws, mode, current.log_target.max()))
    return regions.merge_scouts(moved)
