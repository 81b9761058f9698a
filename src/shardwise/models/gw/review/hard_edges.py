"""Find the parameters that move an edge or a steep tail of the population, as `mmax` does.

Samples enter and leave the likelihood there. The jackknife takes each influence to be small, and
so overstates the Monte Carlo error of such a parameter.
"""

from collections.abc import Collection

import numpy as np

from shardwise.models.gw.facts import Facts
from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood
from shardwise.models.gw.reading import store
from shardwise.models.gw.review import weighing

_SAMPLES, _MOST_PARAMETERS = 8192, 64
_JUMP = 30
"""In the logarithm of a sample's weight."""


@np.errstate(all="ignore")
def find(
    facts: Facts, likelihood: CatalogueLikelihood, draws: np.ndarray, names: Collection[str]
) -> list[str]:
    """Each of the `names` is moved alone across its posterior."""
    axes = likelihood.population.prior.axes
    tried = [at for at, name in enumerate(axes) if name in names][:_MOST_PARAMETERS]
    if not tried:
        return []
    points = np.tile(np.median(draws, axis=0), (2, len(tried), 1))
    points[:, range(len(tried)), tried] = np.percentile(draws[:, tried], [2, 98], axis=0)
    found = store.load_some(next(iter(facts["injection_files"].values())), _SAMPLES)
    samples = likelihood.population.conversion.convert(found, of_injections=True)
    exponent, product = weighing.factors(likelihood, samples, points.reshape(-1, len(axes)))
    low, high = np.hsplit(exponent + np.log(product), 2)
    # A weight that was already close to rounding to zero has not jumped.
    is_clear = np.maximum(*np.hsplit(product, 2)) > np.finfo(product.dtype).tiny * np.exp(_JUMP)
    jumps = np.any(is_clear & (np.abs(high - low) > _JUMP), axis=0)
    return [axes[at] for at, has_jump in zip(tried, jumps, strict=True) if has_jump]
