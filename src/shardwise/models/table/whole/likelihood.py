"""The density of a model that was traced on its whole table, and the files that hold its shards."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np

from shardwise import runtime
from shardwise.core.density import Density, Prior, Shard, Term
from shardwise.core.observed import Observed
from shardwise.io import storage
from shardwise.io.tables.binding import Binding
from shardwise.models.analysis import Analysis
from shardwise.models.base import Likelihood
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.effects.integrated import Integrated, Plain
from shardwise.models.table.effects.rules import Rules
from shardwise.models.table.effects.sampled import Sampled
from shardwise.models.table.effects.tiles import TERM, Tiles
from shardwise.models.table.facts import WholeFacts
from shardwise.models.table.program import Layout
from shardwise.models.table.rows import subsample_rows
from shardwise.models.table.sums import Rows, RowShard
from shardwise.models.table.whole import dealing
from shardwise.models.table.whole.division import Division, Stages, grouping
from shardwise.models.table.whole.traced import Whole, closed, fixed_nodes
from shardwise.numerics.statistics import pack, unpack
from shardwise.program import compiled
from shardwise.program.graph import Node
from shardwise.types import Arrays, Json, Parameters

_VALUES_AT_ONCE, _FEWEST_GROUPS = 2**21, 64


class WholeLikelihood(Likelihood):
    def __init__(self, analysis: Analysis, function: Callable[..., Any]) -> None:
        self.analysis, facts = analysis, analysis.description.facts
        self.facts: WholeFacts = facts["whole"]
        self.model = BoundModel(function, Binding(**facts["binding"]), facts["style"] == "anchored")
        self.layout, self._rows = Layout(**facts["layout"]), facts["rows"]
        self.has_alike_shards = self.facts["method"] != "sample"

    def split(self, rows: np.ndarray) -> None:
        analysis, whole = self.analysis, self._whole(self.model.binding.data(rows))
        shards: Any = [{}]
        meta: Json = {}
        if self.facts["method"] == "one shard":
            fixed = fixed_nodes(jax.tree.leaves([whole.prior, whole.likelihood]), [])
        else:
            division = Division(whole, self.facts["axes"])
            groups = grouping(whole, division.spaces, whole.local)
            deal = dealing.dealt(analysis.rng("shard"), division, groups, analysis.shards)
            stages, meta = division.cut(deal.sizes), {"sizes": deal.sizes}
            fixed, shards = stages.fixed, dealing.shards_of(division, groups, deal, stages)
        values = {whole.names(node): one for node, one in whole.computed(fixed).items()}
        storage.save(analysis.table_file, {"rows": rows, **pack("fixed", values)}, meta)
        for index, arrays in enumerate(shards):
            storage.save(analysis.shard_file(index), arrays, runtime.usage())

    @cached_property
    def rows(self) -> np.ndarray:
        return storage.load(self.analysis.table_file, "rows")[0]["rows"]

    @cached_property
    def whole(self) -> Whole:
        """Only a model that calls NumPy needs the rows for that."""
        if self.model.concrete:
            return self._whole(self.model.binding.data(self.rows))
        return self._whole(self.model.columns_like(self._rows))

    @cached_property
    def division(self) -> Division:
        return Division(self.whole, self.facts["axes"])

    @cached_property
    def density(self) -> Density:
        prior, method = (
            Prior(closed([self.whole.x], self.whole.prior, self._fixed)),
            self.facts["method"],
        )
        if method == "one shard":
            return Density(prior, {TERM: Rows()})
        shared = self._stages.shared(self._fixed)
        term: Term = Plain(shared)
        if method == "sample":
            term = Sampled(shared, self.division.is_gaussian)
        elif method == "quadrature":
            given = self.facts["effects"], self.quadrature.for_shards if self.quadrature else 0
            term = Integrated.of(shared, *given, is_gaussian=self.division.is_gaussian)
        rest = self._stages.rest(self._fixed)
        return Density(prior, {TERM: term} | ({"rest": Observed(rest)} if rest else {}))

    @cached_property
    def quadrature(self) -> Rules | None:  # type: ignore[override]
        is_needed = self.facts["method"] == "quadrature" and not self.division.is_gaussian
        return Rules(self.analysis, self.facts) if is_needed else None

    def shard(self, arrays: Arrays, meta: Json) -> Shard:
        cost, term = self.analysis.description.cost, self.density.terms[TERM]
        if self.facts["method"] == "one shard":
            points = int(np.clip(_VALUES_AT_ONCE // self.facts["largest_array"], 1, cost.points))
            return {TERM: RowShard(self._unsharded, None, {}, None, self._rows, points)}
        own = {kind: unpack(kind, arrays) for kind in ("leaves", "owners", "slots")}
        spaces = tuple((name, space) for name, (_, space) in self.division.reported.items())
        count = np.array(len(arrays["present"]))
        tiles = Tiles(*self._functions, own | {"present": arrays["present"]}, count, spaces)
        if isinstance(term, Sampled):
            prepared = self.density.prepared(np.zeros((cost.points, self.layout.dimension)))[1]
            tiles = term.with_state(tiles, prepared[TERM])
        return {TERM: tiles}

    def subsample(
        self, arrays: Arrays, meta: Json, rng: np.random.Generator, size: int = 1
    ) -> tuple[Shard, float] | None:
        """The first tiles. They have the shapes of the whole shard, and so its programs."""
        tiles, groups = arrays["groups"].shape
        of_rows = subsample_rows(self.layout.dimension) * self.analysis.shards * tiles / self._rows
        if (count := int(np.ceil(size * max(of_rows, _FEWEST_GROUPS / groups)))) > tiles / 2:
            return None
        whole = self.shard(arrays, meta)[TERM]
        return {TERM: replace(whole, count=np.array(count))}, count / tiles

    def blame(self, parameters: Parameters, arrays: Arrays, meta: Json) -> str:
        """Of the whole table, with any effects at the middle of their prior."""
        local = {name: np.zeros(shape) for name, shape in self.layout.local.items()}
        whole = self._whole(self.model.binding.data(self.rows))
        found = whole.at(whole.likelihood, parameters, local)
        names = [f"site '{name}'" for name, value in found.items() if not np.isfinite(value)]
        return " and ".join(names) or "the likelihood"

    def _whole(self, data: dict[str, Any]) -> Whole:
        return Whole(self.model, self.layout, self.facts["shapes"], data)

    @cached_property
    def _common(self) -> tuple[Arrays, Json]:
        return storage.load(self.analysis.table_file, "fixed/")

    def _fixed(self, node: Node) -> np.ndarray:
        return self._common[0][f"fixed/{self.whole.names(node)}"]

    @cached_property
    def _stages(self) -> Stages:
        return self.division.cut(self._common[1]["sizes"])

    @cached_property
    def _functions(self) -> tuple[compiled.Function, compiled.Function]:
        return self._stages.before(self._fixed), self._stages.within(self._fixed)

    @cached_property
    def _unsharded(self) -> compiled.Function:
        return closed(jax.tree.leaves(self.whole.parameters), self.whole.likelihood, self._fixed)
