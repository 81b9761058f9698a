"""Find the sites whose elements each meet the rows of one group alone."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from shardwise import limits
from shardwise.models.table.whole.division import Grouping, grouping
from shardwise.models.table.whole.traced import Whole
from shardwise.program.graph import POINT, in_order
from shardwise.program.slicing.spaces import MixedError, Spaces, addends

_MOST_EFFECTS = 48
"""Of one group. Their covariance is dense."""
_FEWEST_UNITS = 3
_MOVES = {"gather", "broadcast_in_dim", "reshape", "transpose", "slice", "squeeze", "unstack"}
_MOVES |= {"result", "dynamic_slice", "split", "stack", "concatenate"}

type Axes = dict[str, int]
"""Sites, each with the axis along which it has its units."""


@dataclass(frozen=True)
class Found:
    axes: Axes
    grouping: Grouping


class Search:
    """`whole` has no local site yet."""

    def __init__(self, whole: Whole) -> None:
        self.whole = whole
        self._terms = {n: addends(whole.graph, one) for n, one in whole.densities.items()}
        self.candidates = list(filter(None, map(self._with_own_axis, whole.layout.free)))
        """Each is a site, and then those whose prior it enters. The largest come first."""
        self.candidates.sort(key=lambda axes: -self.units(axes))

    def best(self, candidates: list[Axes], fewest_groups: int) -> Found | None:
        """Of crossed factors that leaves the largest."""
        found = None
        for candidate in candidates:
            axes = (found.axes if found else {}) | candidate
            if (found and axes == found.axes) or len(axes) == len(self.whole.layout.free):
                continue
            if not (spaces := self._followed(axes)):
                continue
            groups = grouping(self.whole, spaces, {n: self.whole.parameters[n] for n in axes})
            is_coarser = bool(found and groups.count < found.grouping.count)
            # An outer factor joins the groups of an inner one, which pays only if it is large.
            if is_coarser and self._size(candidate) <= limits.MAX_DENSE_PARAMETERS:
                continue
            if groups.count >= fewest_groups and groups.effects <= _MOST_EFFECTS:
                found = Found(axes, groups)
        return found

    def units(self, axes: Axes) -> int:
        return max(self.whole.parameters[name].shape[axis] for name, axis in axes.items())

    def is_pooled(self, axes: Axes) -> bool:
        """Whether other parameters set the site's distribution, or multiply it."""
        whole, name = self.whole, next(iter(axes))
        site, others = whole.parameters[name], set(whole.parameters.values())
        if (others - {site}) & set(in_order([whole.densities[name]])):
            return True
        moved = {site}
        for node in in_order(whole.likelihood.values()):
            is_moved = [one in moved for one in node.args]
            shifts = node.name in ("add", "sub") and node.shape == site.shape
            if any(is_moved) and (node.name in _MOVES or shifts):
                moved.add(node)
            is_product = node.name in ("mul", "dot_general") and sum(is_moved) == 1
            if is_product and node.args[is_moved.index(False)].depends & POINT:
                return True
        return False

    @cached_property
    def indexed(self) -> dict[str, tuple[int, str]]:
        """For each site that a column indexes: the axis, and that column's argument."""
        whole, found = self.whole, dict[str, tuple[int, str]]()
        followed = [(axes, own) for axes in self.candidates if (own := self._followed(axes))]
        links = [
            (name, axis, link)
            for axes, spaces in followed
            for name, axis in list(axes.items())[:1]
            for link in spaces.links.values()
            if link.is_gather
            and spaces.place(whole.parameters[name]) == (axis, spaces.root(link.one))
        ]
        values = whole.computed(link.indices for *_, link in links)
        for name, axis, link in links:
            picks = values[link.indices][..., link.how.component].ravel()
            for argument, column in whole.data.items():
                is_like = column.dtype.kind == "i" and column.shape == picks.shape
                if is_like and np.ptp(column) and not np.ptp(picks - column):
                    found.setdefault(name, (axis, argument))
        return found

    def _with_own_axis(self, site: str) -> Axes:
        shape = self.whole.parameters[site].shape
        observed = [term for name in self.whole.likelihood for term in self._terms[name]]
        for axis in sorted(range(len(shape)), key=lambda at: -shape[at]):
            axes = {site: axis}
            while shape[axis] >= _FEWEST_UNITS and (spaces := self._followed(axes, closed=False)):
                if (more := axes | self._reached(spaces)).keys() == axes.keys():
                    has_rows = spaces.links or shape[axis] == self.whole.rows
                    if has_rows and any(map(spaces.place, observed)):
                        return axes
                    break
                axes = more
        return {}

    def _reached(self, spaces: Spaces) -> Axes:
        """The latent sites whose densities have a term for each unit."""
        free = self.whole.layout.free
        places = {name: list(filter(None, map(spaces.place, self._terms[name]))) for name in free}
        return {name: own[0][0] for name, own in places.items() if own}

    def _followed(self, axes: Axes, *, closed: bool = True) -> Spaces | None:
        whole = self.whole
        for name, axis in axes.items():
            if whole.layout.free[name][axis : axis + 1] != [*whole.shapes[name][axis : axis + 1]]:
                return None
            if axis >= len(whole.shapes[name]):
                return None
        spaces = Spaces(whole.names, {n: (whole.parameters[n], at) for n, at in axes.items()})
        with suppress(MixedError):
            spaces.follow(term for own in self._terms.values() for term in own)
            return spaces if not closed or self._reached(spaces).keys() <= axes.keys() else None
        return None

    def _size(self, axes: Axes) -> int:
        return sum(math.prod(self.whole.layout.free[name]) for name in axes)
