"""Merge draws that are held by site name, in each site's own constrained space."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to

from shardwise.errors import InputError, suggest
from shardwise.inference.combiners import merge


def merge_sites(
    rng: np.random.Generator,
    shards: Sequence[Mapping[str, Any]],
    method: str,
    supports: Mapping[str, Any],
) -> dict[str, np.ndarray]:
    if not shards or not shards[0]:
        raise InputError("There are no draws. Give a list with one dict of arrays per shard.")
    for name in supports:
        if name not in shards[0]:
            raise InputError(f"`supports`: there is no site '{name}'. {suggest(name, shards[0])}")
    transforms = {name: biject_to(supports.get(name, constraints.real)) for name in shards[0]}
    shapes = {name: np.shape(draws)[1:] for name, draws in shards[0].items()}
    matrices = []
    for index, shard in enumerate(shards):
        counts = {np.shape(draws)[:1] for draws in shard.values()}
        same = {name: np.shape(draws)[1:] for name, draws in shard.items()} == shapes
        if not same or len(counts) != 1 or min(counts) < (2,):
            raise InputError(
                f"Shard {index} must have the sites and shapes of shard 0, each with the same "
                "number of draws (at least two) along its first axis."
            )
        free = [np.asarray(transforms[n].inv(np.asarray(shard[n], float))) for n in transforms]
        for name, values in zip(transforms, free, strict=True):
            if not np.isfinite(values).all():
                raise InputError(f"Shard {index}, site '{name}': a draw is NaN or off its support.")
        matrices.append(np.hstack([values.reshape(len(values), -1) for values in free]))

    ends = np.cumsum([values[0].size for values in free])[:-1]
    blocks = np.split(merge(rng, matrices, method), ends, axis=1)
    return {
        name: np.asarray(transform(block.reshape(-1, *like.shape[1:])))
        for (name, transform), block, like in zip(transforms.items(), blocks, free, strict=True)
    }
