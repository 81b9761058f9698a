"""Merge draws that a user already has."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from shardwise import runtime
from shardwise.errors import InputError, suggest
from shardwise.inference.combiners import COMBINERS


def combine(
    shards: Sequence[Mapping[str, Any]],
    *,
    method: str = "consensus",
    supports: Mapping[str, Any] | None = None,
    seed: int = 1,
) -> dict[str, np.ndarray]:
    """Merge draws from subposteriors that each had the prior to the power 1/K.

    Each shard maps site names to arrays whose first axis counts draws, as `MCMC.get_samples()`
    does. `supports` gives NumPyro constraints for the sites that have one, which are then merged
    in the unconstrained space. Without the likelihood there is no refinement and no verdict.
    """
    if method not in COMBINERS:
        raise InputError(f"There is no method '{method}'. {suggest(method, COMBINERS)}")
    with runtime.double_precision():
        from shardwise.inference.combiners.sites import merge_sites

        return merge_sites(np.random.default_rng(seed), shards, method, supports or {})
