"""What a shard file holds: its events' samples, then its injections, and the `sizes` of those sets.

Each set's samples are in random order, so its first few are a fair sample of it.
"""

from collections.abc import Sequence

import numpy as np

from shardwise.numerics.blocks import count_blocks
from shardwise.types import Arrays, Json

# The shard sampler only starts the refinement, and gets no more than this.
_THINNED_SAMPLES = 256
_THINNED_INJECTIONS_PER_EVENT = 300
_THINNED_INJECTIONS = 5000


def join(sets: Sequence[Arrays]) -> Arrays:
    arrays = {name: np.concatenate([one[name] for one in sets]) for name in sets[0]}
    return arrays | {"sizes": np.array([len(one["prior"]) for one in sets])}


def common_shape(sizes_by_shard: Sequence[np.ndarray]) -> Json:
    """Room for the largest shard, so that one compilation serves them all."""
    return {
        "most_events": max(map(len, sizes_by_shard)) - 1,
        "blocks": max(count_blocks(sizes) for sizes in sizes_by_shard),
        "thinned_blocks": max(count_blocks(_thinned_sizes(sizes)) for sizes in sizes_by_shard),
    }


def thinned(arrays: Arrays, meta: Json) -> tuple[Arrays, Json]:
    sizes = arrays["sizes"]
    kept = _thinned_sizes(sizes)
    place = np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)
    keep = place < np.repeat(kept, sizes)
    fewer = {name: values[keep] for name, values in arrays.items() if name != "sizes"}
    changed = {
        "blocks": meta["thinned_blocks"],
        "generated": meta["generated"] * kept[-1] / sizes[-1],
    }
    return fewer | {"sizes": kept}, meta | changed


def _thinned_sizes(sizes: np.ndarray) -> np.ndarray:
    injections = max(_THINNED_INJECTIONS, _THINNED_INJECTIONS_PER_EVENT * (len(sizes) - 1))
    return np.append(np.minimum(sizes[:-1], _THINNED_SAMPLES), min(sizes[-1], injections))
