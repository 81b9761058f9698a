"""Find the sites whose elements each meet the rows of one group alone."""

import math
from contextlib import suppress
from dataclasses import dataclass

from shardwise import limits
from shardwise.models.table.whole.division import Grouping, grouping
from shardwise.models.table.whole.traced import Whole
from shardwise.program.slicing.spaces import MixedError, Spaces, addends

MOST_EFFECTS = 48
"""Of one group. Their covariance is dense."""

type Axes = dict[str, int]
"""Sites, each with the axis along which it has its units."""


@dataclass(frozen=True)
class Found:
    axes: Axes
    grouping: Grouping


class Search:
    """`whole` has no local site yet."""

    def __init__(self, whole: Whole, fewest_groups: int) -> None:
        self._whole, self._fewest = whole, fewest_groups
        self._terms = {n: addends(whole.graph, one) for n, one in whole.densities.items()}
        self.candidates = list(filter(None, map(self._with_own_axis, whole.layout.free)))
        """Each is a site, with those whose prior it enters. The largest come first."""
        self.candidates.sort(key=lambda axes: -self._units(axes))

    def best(self) -> Found | None:
        """Of crossed factors that leaves the largest. `whole` must have its data."""
        found = None
        for candidate in self.candidates:
            axes = (found.axes if found else {}) | candidate
            if (found and axes == found.axes) or len(axes) == len(self._whole.layout.free):
                continue
            if not (spaces := self._followed(axes)):
                continue
            groups = grouping(self._whole, spaces, {n: self._whole.parameters[n] for n in axes})
            is_coarser = bool(found and groups.count < found.grouping.count)
            # An outer factor joins the groups of an inner one, which pays only if it is large.
            if is_coarser and self._size(candidate) <= limits.MAX_DENSE_PARAMETERS:
                continue
            if groups.count >= self._fewest and groups.effects <= MOST_EFFECTS:
                found = Found(axes, groups)
        return found

    def _with_own_axis(self, site: str) -> Axes:
        shape = self._whole.parameters[site].shape
        for axis in sorted(range(len(shape)), key=lambda at: -shape[at]):
            axes = {site: axis}
            while shape[axis] >= self._fewest and (spaces := self._followed(axes, closed=False)):
                if (more := self._reached(spaces) | axes) == axes:
                    is_met = any(map(spaces.place, self._observed))
                    has_rows = spaces.links or shape[axis] == self._whole.rows
                    return axes if is_met and has_rows else {}
                axes = more
        return {}

    @property
    def _observed(self) -> list:  # type: ignore[type-arg]
        return [term for name in self._whole.likelihood for term in self._terms[name]]

    def _reached(self, spaces: Spaces) -> Axes:
        """The latent sites whose densities have a term for each unit."""
        free = self._whole.layout.free
        places = {name: list(filter(None, map(spaces.place, self._terms[name]))) for name in free}
        return {name: own[0][0] for name, own in places.items() if own}

    def _followed(self, axes: Axes, *, closed: bool = True) -> Spaces | None:
        whole = self._whole
        if any(axis >= len(whole.layout.free[name]) for name, axis in axes.items()):
            return None
        spaces = Spaces(whole.names, {n: (whole.parameters[n], at) for n, at in axes.items()})
        with suppress(MixedError):
            spaces.follow(term for own in self._terms.values() for term in own)
            return spaces if not closed or self._reached(spaces).keys() <= axes.keys() else None
        return None

    def _units(self, axes: Axes) -> int:
        return max(self._whole.parameters[name].shape[axis] for name, axis in axes.items())

    def _size(self, axes: Axes) -> int:
        return sum(math.prod(self._whole.layout.free[name]) for name in axes)
