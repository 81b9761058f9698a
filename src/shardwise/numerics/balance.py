"""Deal items of unequal cost into shards of nearly equal cost."""

import heapq

import numpy as np


def balance(rng: np.random.Generator, costs: np.ndarray, shards: int) -> np.ndarray:
    """Each item's shard. The costliest go first, to the lightest shard; ties fall at random."""
    order = rng.permutation(len(costs))
    order = order[np.argsort(-costs[order], kind="stable")]
    loads = [(0.0, shard) for shard in range(shards)]
    assigned = np.empty(len(costs), dtype=int)
    for item in order:
        load, shard = heapq.heappop(loads)
        assigned[item] = shard
        heapq.heappush(loads, (load + float(costs[item]), shard))
    return assigned
