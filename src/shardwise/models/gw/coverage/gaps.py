"""Regions that hold no found injection: in a column, a combination, or a pair of columns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from shardwise.models.gw.columns import SPINS
from shardwise.models.gw.induced_prior import effective_spins
from shardwise.types import Arrays, Json

# A gap begins as far past the last injection as the last ten span. Where they only thin out, that
# is about where a twentieth of one is expected. Where their draws end, it is next to the end.
_NEIGHBOURS = 10
_FEWEST_IN_SLICE, _MOST_SLICES = 200, 64
_QUIET_ENDS = {"mass_1": -np.inf, "mass_ratio": -np.inf, "redshift": np.inf}


@dataclass(frozen=True)
class Gap:
    name: str
    between: tuple[float, float]
    """The injections on either side, or infinity."""
    ends: tuple[float, float]
    """Of the part that chance cannot have left empty."""

    def holds(self, values: np.ndarray) -> np.ndarray:
        return (values > self.ends[0]) & (values < self.ends[1])

    def spans(self, ranges: Json) -> bool:
        """Whether it holds the whole of a range that `bulk` gave."""
        return self.name in ranges and bool(self.holds(np.array(ranges[self.name])).all())

    def __str__(self) -> str:
        return _phrase(self.name, *self.between)


@dataclass(frozen=True)
class Region:
    text: str
    inside: np.ndarray
    """The indices of the points in it."""
    may_be_horizon: bool = False
    """Whether its sources are quieter than the rest, so that they may just not have been found."""


def quantities(samples: Arrays) -> Arrays:
    """The columns, and then the combinations of them by which injections are drawn or cut."""
    found = {name: values for name, values in samples.items() if name != "prior"}
    mass, ratio = samples["mass_1"], samples["mass_ratio"]
    masses = {
        "mass_1": mass,
        "mass_2": mass * ratio,
        "total_mass": mass * (1 + ratio),
        "chirp_mass": mass * ratio**0.6 / (1 + ratio) ** 0.2,
    }
    found |= masses | {f"{n}_detector": v * (1 + samples["redshift"]) for n, v in masses.items()}
    if samples.keys() >= set(SPINS):
        found |= effective_spins(samples)
        found |= {f"spin_{i}z": samples[f"a_{i}"] * samples[f"cos_tilt_{i}"] for i in "12"}
    return found


def bulk(samples: Arrays) -> Json:
    """For each quantity, the range that holds about 90% of an event's samples."""
    step = -(-len(samples["prior"]) // 200)
    found = quantities({name: values[::step] for name, values in samples.items()})
    ordered = np.sort(list(found.values()))
    tail = ordered.shape[1] // 20
    return dict(zip(found, ordered[:, [tail, -1 - tail]].tolist(), strict=True))


def gaps_in(name: str, values: np.ndarray) -> list[Gap]:
    own, count = np.unique(values), _NEIGHBOURS
    inner = np.arange(count, len(own) - count - 1)
    before, after = np.append(inner, len(own) - 1), np.append(0, inner + 1)
    starts = np.append(-np.inf, 2 * own[before] - own[np.maximum(before - count, 0)])
    stops = np.append(2 * own[after] - own[np.minimum(after + count, len(own) - 1)], np.inf)
    lows, highs = np.append(-np.inf, own[before]), np.append(own[after], np.inf)
    return [
        Gap(name, (lows[at], highs[at]), (starts[at], stops[at]))
        for at in np.flatnonzero(starts < stops)
    ]


def in_one_quantity(found: Arrays, points: Arrays) -> Iterator[Region]:
    """The gaps between the `found` injections."""
    theirs = quantities(points)
    for name, values in quantities(found).items():
        for gap in gaps_in(name, values):
            yield Region(str(gap), np.flatnonzero(gap.holds(theirs[name])))


def in_two_columns(found: Arrays, points: Arrays) -> Iterator[Region]:
    """Those in one column within each slice of another."""
    names = [name for name in found if name != "prior"]
    count = min(len(found["mass_1"]) // _FEWEST_IN_SLICE, _MOST_SLICES)
    for sliced in names if count > 1 else ():
        inner = np.quantile(found[sliced], np.arange(1, count) / count, method="lower")
        edges = [-np.inf, *np.unique(inner), np.inf]
        ours, theirs = (np.searchsorted(edges, one[sliced]) - 1 for one in (found, points))
        for at in np.unique(ours):
            own, inside = np.flatnonzero(ours == at), np.flatnonzero(theirs == at)
            where = _phrase(sliced, *edges[at : at + 2])
            for name in (name for name in names if name != sliced):
                for gap in gaps_in(name, found[name][own]):
                    held = inside[gap.holds(points[name][inside])]
                    yield Region(f"{gap} with {where}", held, _QUIET_ENDS.get(name) in gap.between)


def _phrase(name: str, low: float, high: float) -> str:
    if low == -np.inf:
        return f"`{name}` below {high:.3g}"
    if high == np.inf:
        return f"`{name}` above {low:.3g}"
    return f"`{name}` between {low:.3g} and {high:.3g}"
