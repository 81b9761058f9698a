"""Each site's log-density in its own values, without a Jacobian."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import numpy as np

from shardwise.models.sites import site_log_prob
from shardwise.program import compiled
from shardwise.program.chunks import at_points
from shardwise.types import Arrays


def of_sites(trace: Callable[[Any], Any], sites: Collection[str], points: np.ndarray) -> Arrays:
    """`trace` runs a NumPyro model at one point."""

    def at(x: jax.Array) -> dict[str, jax.Array]:
        found = trace(x)
        return {name: site_log_prob(found[name]).sum() for name in sites}

    found = at_points(compiled.jit(jax.vmap(at)), points)
    return {name: found[name] for name in sites}
