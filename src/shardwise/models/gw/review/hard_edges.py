"""Find the parameters that move an edge or a steep tail of the population, as `mmax` does.

Samples enter and leave the likelihood there. The jackknife takes each influence to be small, and
so overstates the Monte Carlo error of such a parameter.
"""

from collections.abc import Collection

import jax
import numpy as np

from shardwise.models.gw.facts import Facts
from shardwise.models.gw.likelihood.population import Population
from shardwise.models.gw.reading import store

_SAMPLES, _MOST_PARAMETERS = 8192, 64
_JUMP = 30
"""In the logarithm of a sample's weight."""


@np.errstate(invalid="ignore")
def find(
    facts: Facts, population: Population, draws: np.ndarray, axes: list[str], names: Collection[str]
) -> list[str]:
    """Each of the `names` is moved alone across its posterior. `axes` name the draws' columns."""
    tried = [at for at, name in enumerate(axes) if name in names][:_MOST_PARAMETERS]
    if not tried:
        return []
    points = np.tile(np.median(draws, axis=0), (2, len(tried), 1))
    points[:, range(len(tried)), tried] = np.percentile(draws[:, tried], [2, 98], axis=0)
    found = store.load_some(next(iter(facts["injection_files"].values())), _SAMPLES)
    samples = population.stored(population.conversion.convert(found, of_injections=True))[0]

    def log_weights(x: jax.Array) -> jax.Array:
        return population.log_weight(population.prior.from_normal(x), samples)

    every = np.asarray(jax.lax.map(log_weights, points.reshape(-1, len(axes))))
    low, high = np.split(every, 2)
    return [
        axes[at] for at, moved in zip(tried, np.abs(high - low), strict=True) if any(moved > _JUMP)
    ]
