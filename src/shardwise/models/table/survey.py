"""A first look at a model: the form in which it runs, and which of its sites are group effects."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np

from shardwise import limits
from shardwise.errors import InputError, ShardwiseError
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.io.tables import deal
from shardwise.io.tables.binding import Binding
from shardwise.io.tables.scan import Scan
from shardwise.io.tables.table import Table
from shardwise.models.description import FEWEST_SHARDS, resolve_shards
from shardwise.models.table.checks.additivity import trial_rows
from shardwise.models.table.checks.forms import bind_types
from shardwise.models.table.structure import Structure, Traced
from shardwise.models.table.whole.division import Division, Grouping, grouping
from shardwise.models.table.whole.search import Axes, Search
from shardwise.models.table.whole.traced import Whole
from shardwise.numerics import quadrature
from shardwise.program import digests
from shardwise.program.slicing.spaces import MixedError
from shardwise.types import Json

_FEWEST_GROUPS, _MOST_ROWS_EACH = 8, 200
"""Fewer or larger groups of a small model are as quickly fitted with the other parameters."""
_FEW_GLOBAL, _MOST_TOGETHER = 60, 20_000
_MOST_INTEGRATED, _MOST_IF_GAUSSIAN = 2, 8
"""Effects of a group. Nodes multiply with each."""


@dataclass(frozen=True)
class Local:
    division: Division
    grouping: Grouping
    method: Literal["quadrature", "sample"]


class Survey:
    def __init__(
        self,
        config: Config,
        function: Callable[..., Any],
        table: Table,
        binding: Binding,
        scan: Scan,
    ) -> None:
        self.config, self.table, self.scan, self._binding = config, table, scan, binding
        self.trial = trial_rows(scan, binding.dealt_by if config.group_by else None, most=0)
        self.runs_on_part = True
        try:
            self.model, self.traced = bind_types(function, binding, scan.integral, self.trial)
        except (ShardwiseError, MemoryError):
            raise
        except Exception:
            if config.mode == "each" or self._has_tried_all:
                raise
            self.trial, self.runs_on_part = self.rows, False
            self.model, self.traced = bind_types(function, binding, scan.integral, self.trial)

    @property
    def count(self) -> int:
        return int(self.scan.file_rows.sum())

    @cached_property
    def rows(self) -> np.ndarray:
        """All of them."""
        return deal.all_rows(self.table, self._binding, self.count)

    @cached_property
    def earlier(self) -> Json | None:
        """How the run that this one starts from had its sites."""
        with suppress(OSError, ShardwiseError):
            if self.config.start_from:
                summary = storage.read_json(Path(self.config.start_from, "summary.json"))
                return dict(summary.get("prediction", {}))
        return None

    @cached_property
    def on_all(self) -> Traced:
        return self.traced if self._has_tried_all else self.model.trace(self.rows)

    @cached_property
    def has_solver(self) -> bool:
        """The size of the table does not show what that costs."""
        return self.config.mode != "each" and digests.has_solver(self.traced.jaxpr.eqns)

    def shards(self, units: int, unit_name: str, size: float) -> int:
        """Each shard may have to repeat all of a solver's work."""
        fewest = 1 if self.has_solver else FEWEST_SHARDS
        return resolve_shards(self.config, units, unit_name, str(self.table.files[0]), size, fewest)

    @cached_property
    def search_on_trial(self) -> Search | None:
        """None if no site could be an effect."""
        found = self.traced.structure
        return self._search(found, self.trial) if found.may_have_effects else None

    @cached_property
    def search(self) -> Search:
        if self._has_tried_all and self.search_on_trial:
            return self.search_on_trial
        return self._search(self.on_all.structure, self.rows)

    @property
    def seems_to_have_local(self) -> bool:
        """As far as the trial rows show, which spares reading a large table into memory."""
        search = self.search_on_trial if self._may_be_local else None
        return bool(search and any(self._gains(search, axes) for axes in search.candidates))

    @cached_property
    def local(self) -> Local | None:
        if not self._may_be_local:
            return None
        search, is_asked = self.search, self.config.effects.method != "auto"
        wanted = [axes for axes in search.candidates if self._gains(search, axes)]
        if not (found := search.best(wanted, 2 if is_asked else _FEWEST_GROUPS)):
            return None
        whole = search.whole.with_local(list(found.axes))
        try:
            division = Division(whole, found.axes)
        except MixedError:
            return None
        groups = grouping(whole, division.spaces, whole.local)
        method = self._method(division, groups)
        return Local(division, groups, method) if method else None

    def require_as_asked(self) -> None:
        """If there are no local sites."""
        method = self.config.effects.method
        for key in ["`loo: groups`"] * (self.config.loo == "groups") + [
            f"`effects.method: {method}`"
        ] * (method in ("quadrature", "sample")):
            raise InputError(
                f"{self.model.file}: {key} needs a site whose elements each meet the rows of one "
                "group alone, as `effect[group]` does, and that is integrated out or sampled on "
                "the shards. Remove the setting."
            )

    @property
    def _has_tried_all(self) -> bool:
        is_sample = np.array_equal(self.trial, self.scan.sample, equal_nan=True)
        return not self.runs_on_part or (is_sample and len(self.trial) == self.count)

    @property
    def _may_be_local(self) -> bool:
        had_none = self.earlier is not None and not self.earlier.get("local")
        return self.config.effects.method != "global" and not had_none

    def _search(self, found: Structure, rows: np.ndarray) -> Search:
        return Search(Whole(self.model, found.layout, found.shapes, self.model.binding.data(rows)))

    def _gains(self, search: Search, axes: Axes) -> bool:
        if self.config.effects.method != "auto" or self.config.loo == "groups":
            return True
        whole, units = search.whole, search.units(axes)
        if whole.layout.dimension > limits.MAX_DENSE_PARAMETERS or units == whole.rows:
            return True
        is_many = units >= _FEWEST_GROUPS and self.count <= _MOST_ROWS_EACH * units
        return is_many and search.is_pooled(axes)

    def _method(self, division: Division, groups: Grouping) -> Any:
        asked, layout, effects = self.config.effects.method, division.whole.layout, groups.effects
        is_exact = division.is_gaussian and effects <= _MOST_IF_GAUSSIAN
        if asked == "quadrature" or self.config.loo == "groups":
            if asked == "sample" or not (
                division.is_gaussian or len(quadrature.ladder(effects)) > 2
            ):
                key = "`effects.method: quadrature`" if asked == "quadrature" else "`loo: groups`"
                raise InputError(
                    f"{key} integrates the effects out, but these are sampled: a group has "
                    f"{effects}. Remove the setting."
                )
            return "quadrature"
        if asked == "sample":
            return asked
        every = layout.dimension + layout.local_size
        # With many global parameters left, a step on the shards costs more and is hardly longer.
        is_by_row = groups.count == self.count
        if layout.dimension > _FEW_GLOBAL and every <= _MOST_TOGETHER and not is_by_row:
            return None
        is_cheap = is_exact or effects <= _MOST_INTEGRATED
        if is_cheap and layout.dimension <= limits.MAX_DENSE_PARAMETERS:
            return "quadrature"
        return "sample" if every > limits.MAX_DENSE_PARAMETERS else None
