"""Each sample's weight at a few points, by the likelihood's kernel."""

from functools import partial
from typing import Any

import jax
import numpy as np

from shardwise.models.gw.likelihood.catalogue import POINTS_AT_ONCE, CatalogueLikelihood
from shardwise.program.chunks import in_chunks, padded_chunks
from shardwise.program.staging.stages import Weigh, narrowed
from shardwise.types import Arrays

_SAMPLES_AT_ONCE = 2048


def factors(
    likelihood: CatalogueLikelihood, arrays: Arrays, points: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(a, b) by (sample, point), where the weight of each converted sample is exp(a) b."""
    staged, (samples, rest) = likelihood.population.staged, likelihood.population.stored(arrays)
    constant, features = staged.features(samples)
    given = jax.tree.map(lambda a: narrowed(a, likelihood.dtype), (np.zeros(len(rest)), features))
    found = []
    for prepared in map(likelihood.prepare, padded_chunks(points, POINTS_AT_ONCE)):
        found.append(in_chunks(partial(_factors, staged.weigh, prepared), given, _SAMPLES_AT_ONCE))
    exponent, product = (np.hstack(parts)[:, : len(points)] for parts in zip(*found, strict=True))
    with np.errstate(invalid="ignore"):
        return exponent + (constant + rest)[:, None], product


@partial(jax.jit, static_argnums=0)
def _factors(weigh: Weigh, prepared: Any, samples: Any) -> list[jax.Array]:
    return weigh(prepared, samples)[:2]
