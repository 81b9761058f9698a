"""Deal whole groups to the tiles of every shard."""

from collections.abc import Iterator

import numpy as np

from shardwise.models.table.whole.division import Division, Grouping, Stages
from shardwise.numerics.statistics import pack
from shardwise.program.slicing.dealing import Dealt
from shardwise.types import Arrays

_TILE_UNITS = 1024
"""With all points, they stay in the processor's cache."""


def dealt(rng: np.random.Generator, division: Division, groups: Grouping, shards: int) -> Dealt:
    # Each tile gives a gradient for all that is shared.
    shared = division.cut(dict.fromkeys(groups.group_of, 2)).largest_shared
    return Dealt(rng, groups.group_of, shards, max(_TILE_UNITS, 2 * shared))


def shards_of(
    division: Division, groups: Grouping, deal: Dealt, stages: Stages
) -> Iterator[Arrays]:
    """Each array is by (tile, ...)."""
    leaves = {key: leaf for key, (leaf, _) in stages.tile.leaves.items()}
    nodes = [leaf.node for leaf in leaves.values() if leaf.node]
    nodes += [node for leaf in leaves.values() for node, _ in leaf.view.path]
    values = division.whole.computed(nodes)
    for shard in range(deal.shards):
        filled = {key: deal.filled(leaf, shard, values.__getitem__) for key, leaf in leaves.items()}
        yield (
            pack("leaves", filled)
            | pack("owners", {space: deal.owners(space, shard) for space in groups.group_of})
            | pack("units", {n: deal.items(s, shard) for n, (_, s) in division.reported.items()})
            | _slots(division, groups, deal, shard)
            | {"groups": deal.items(None, shard)}
        )


def _slots(division: Division, groups: Grouping, deal: Dealt, shard: int) -> Arrays:
    """A tile's effects are one array by (effect, group). These say where each site's lie in it."""
    found, first, size = {}, 0, deal.groups.size
    tiles = len(deal.items(None, shard))
    present = np.zeros((tiles, groups.effects * size), bool)
    for name, axis in sorted(division.axes.items()):
        space, width, ranks = groups.spaces[name], groups.widths[name], groups.ranks[name]
        units, owners = deal.items(space, shard), deal.owners(space, shard)
        effects = first + width * ranks.place[units][..., None] + np.arange(width)
        places = effects * size + owners[..., None]
        places = np.where(units[..., None] < 0, places[:, :1], places).clip(
            max=present.shape[1] - 1
        )
        tile, unit = np.nonzero(units >= 0)
        present[tile[:, None], places[tile, unit]] = True
        others = np.delete(division.whole.local[name].shape, axis)
        found[name] = np.moveaxis(places.reshape(*units.shape, *others), 1, 1 + axis).astype(
            np.int32
        )
        first += width * ranks.size
    return pack("slots", found) | {"present": present.reshape(tiles, groups.effects, size)}
