"""Compute one shard's statistics at every point of a round's batch."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise import runtime, storage
from shardwise.core.devices import Chunked
from shardwise.models import problem_of
from shardwise.models.base import Density
from shardwise.plan import Plan
from shardwise.stages import records
from shardwise.stages.reuse import reused
from shardwise.stages.shard import require_same_model
from shardwise.storage import Arrays, Json

_POINTS_PER_CALL = 256


def run(plan: Plan, round_: int, shard: int) -> None:
    require_same_model(plan)
    density = reused(plan, "density", problem_of(plan).density)
    source = plan.likelihood_file(shard)
    data = reused(plan, ("data", shard), lambda: density.load(*storage.load(source)))
    evaluator = reused(plan, "evaluator", lambda: _Evaluator(density, density.chunk(data)))
    batch, asked = storage.load(plan.batch_file(round_))
    points = batch["points"]

    log_prior, statistics = evaluator.values(points, data)
    arrays = records.pack("statistics", statistics)
    if shard == 0:  # the same in every shard
        arrays["log_prior"] = log_prior
    if asked["gradients"]:
        # The prior's gradient is counted once, with the first shard's.
        shared = (data, np.float64(shard == 0))
        arrays["gradients"] = evaluator.gradients(points[: asked["gradients"]], shared)
    meta = {"batch": asked["id"], "nan": _worst_nan(density, data, batch, log_prior, statistics)}
    storage.save(plan.statistics_file(round_, shard), arrays, meta | runtime.usage())


class _Evaluator:
    def __init__(self, density: Density, chunk: int) -> None:
        @jax.jit  # traced once for both uses
        def values(points: jax.Array, data: Any) -> Any:
            parameters = jax.vmap(density.constrain)(points)
            return jax.vmap(density.log_prior)(points), density.statistics(parameters, data)

        def total(points: jax.Array, shared: Any) -> jax.Array:
            data, prior_copies = shared
            log_prior, statistics = values(points, data)
            return jnp.sum(statistics["log_likelihood"] + prior_copies * log_prior)

        self.values = Chunked(values, chunk, repeat=max(1, _POINTS_PER_CALL // chunk))
        self.gradients = Chunked(jax.grad(total), chunk)


def _worst_nan(
    density: Density, data: Any, batch: Arrays, log_prior: np.ndarray, statistics: Arrays
) -> Json | None:
    """Describe the NaN that lies nearest the proposal's centre, if the prior allows any."""
    broken = [np.isnan(v).reshape(len(v), -1).any(axis=1) for v in statistics.values()]
    where = np.flatnonzero(np.any(broken, axis=0) & np.isfinite(log_prior))
    if len(where) == 0:
        return None
    worst = where[np.argmax(batch["log_proposal"][where])]
    parameters = jax.jit(density.constrain)(batch["points"][worst])
    shown = [
        f"{name} = {np.array2string(np.asarray(value), precision=4, threshold=8)}"
        for name, value in parameters.items()
    ]
    return {
        "log_proposal": batch["log_proposal"][worst],
        "text": f"{density.blame(parameters, data)} is NaN at {', '.join(shown)}",
    }
