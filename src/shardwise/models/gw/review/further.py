"""The numerical error of the observed sites that hold an integral, or a sum over samples."""

from typing import Any

import jax
import numpy as np

from shardwise.models.gw.likelihood.population import Population
from shardwise.numerics import weights
from shardwise.populations import integration
from shardwise.program import compiled
from shardwise.program.chunks import in_chunks

_POINTS_AT_ONCE = 8


def errors(
    population: Population, points: np.ndarray, standard: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Of each mean, and terms whose squares add up to that of the log-evidence.

    The draws are reweighted to rules of twice the nodes, and to halves of the samples, which
    scatter about the whole as that does about the truth. `standard` are their scores.
    """

    def changes(x: jax.Array) -> jax.Array:
        def varied(trial: Any) -> jax.Array:
            with integration.varied(trial):
                return jax.numpy.asarray(population.log_observed(point))

        point = population.prior.from_normal(x)
        return jax.vmap(varied)(np.arange(integration.TRIALS)) - population.log_observed(point)

    found = in_chunks(compiled.jit(jax.vmap(changes)), points, _POINTS_AT_ONCE).T
    if not np.isfinite(found).all():
        return np.full(standard.shape[1], np.inf), np.zeros(len(found))
    shifts = np.array([weights.normalise(one) @ standard for one in found])
    levels = np.array([weights.log_mean(one)[0] for one in found])
    return np.sqrt(np.mean(shifts**2, axis=0)), levels / np.sqrt(len(levels))
