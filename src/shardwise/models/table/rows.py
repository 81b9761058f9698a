"""The density of a NumPyro model whose likelihood adds over the rows of a table."""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.core.density import Density, Prior, Shard
from shardwise.io.tables.binding import Binding
from shardwise.models.base import Likelihood
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.facts import Facts
from shardwise.models.table.program import Layout, Program
from shardwise.models.table.sums import Rows, RowShard
from shardwise.program import compiled
from shardwise.program.chunks import on_cpu
from shardwise.types import Arrays, Json, Parameters

_POINTS, _VALUES_PER_CALL = (16, 64), 2**15
"""At once. Their fewest fill a vector register, and more repay the cost of a call on few rows."""
_TILE_ROWS = 4096
"""With all points, they stay in the processor's cache. A tile has no fewer rows than parameters."""
_SUBSAMPLE_ROWS, _SUBSAMPLE_PER_AXIS = 2048, 40
_UNTILED_VALUES = 2**20
FILLER_ROWS = 2


class RowDensity(Likelihood):
    """A shard is its own rows and some extra ones, whose likelihood is taken out again.

    That masks rows without knowing which axis of which site they lie on, and since the extra rows
    are real, they cannot cause a NaN. `style` says which they are:

    - `padded`: copies of the shard's first row, so that one compilation serves every shard.
    - `anchored`: the template, which shows every level of each integer column. For models that
      need concrete arrays, as `len(np.unique(group))` does, and are compiled shard by shard.
    - `plain` and `concrete`: none, for models that link the rows of a group or dataset.
    """

    def __init__(
        self,
        program: Program,
        binding: Binding,
        template: np.ndarray,
        style: str,
        *,
        tries_single: bool = False,
    ):
        """With `tries_single`, the shards can also give gradients in single precision."""
        self.program, self.binding, self.template, self.style = program, binding, template, style
        self.has_alike_shards, self._tries_single = style == "padded", tries_single
        self._traced = compiled.by_shape(self._of_rows)

    @classmethod
    def from_facts(
        cls, function: Callable[..., Any], facts: Facts, *, tries_single: bool = False
    ) -> "RowDensity":
        program, binding = Program(function, Layout(**facts["layout"])), Binding(**facts["binding"])
        template = np.array(facts["template"], float)  # where null is a missing cell
        return cls(program, binding, template, facts["style"], tries_single=tries_single)

    @cached_property
    def prior(self) -> Prior:
        x = np.zeros(self.program.layout.dimension)
        return Prior(compiled.trace(lambda x: self.program.prior(x, self.template_arguments), x))

    @cached_property
    def density(self) -> Density:
        return Density(self.prior, {"rows": Rows()})

    @property
    def of_pair(self) -> compiled.Function:
        """From the parameters and two rows, to each site's log-likelihood."""
        return self._traced(self._like(float), self.binding.data(self.template[[0, 0]]))

    def shard(self, arrays: Arrays, meta: Json) -> Shard:
        loaded, dtypes = self.load(arrays, meta), [float, np.float32][: 1 + self._tries_single]
        rows = _rows_of(loaded)
        filler: tuple[compiled.Function, Arrays, Any] | None = None
        if self.is_concrete:
            tiles: Arrays = {}
            found = [self._holding(loaded["data"], dtype) for dtype in dtypes]
            if "extra" in loaded:
                filler = self._of_template, {}, np.float64(1)
        else:
            tiling = self._tiling(rows) if self.style == "padded" else (1, rows)
            tiles = {n: one.reshape(*tiling, *one.shape[1:]) for n, one in loaded["data"].items()}
            first = {name: one[0] for name, one in tiles.items()}
            found = [self._traced(self._like(dtype), first) for dtype in dtypes]
            if "extra" in loaded:
                filler = self.of_pair, loaded["extra"], loaded["copies"]
        points = points_at_once(rows)
        if self.style != "padded":  # and so not cut into tiles
            points = min(max(_UNTILED_VALUES // rows, 1), points)
        single = found[1] if self._tries_single else None
        return {"rows": RowShard(found[0], single, tiles, filler, rows, points)}

    def _like(self, dtype: Any) -> Parameters:
        found = jax.eval_shape(self.prior.constrain, np.zeros(self.program.layout.dimension))
        return {name: jax.ShapeDtypeStruct(one.shape, dtype) for name, one in found.items()}

    def _of_rows(self, parameters: Parameters, data: Arrays) -> Parameters:
        """In the precision of the parameters."""
        dtype = jax.tree.leaves(parameters)[0].dtype
        own = {n: one.astype(dtype) if one.dtype.kind == "f" else one for n, one in data.items()}
        return self.program.site_log_likelihoods(parameters, self.binding.arguments(own))

    def _holding(self, data: Arrays, dtype: Any) -> compiled.Function:
        def function(parameters: Parameters, _: Arrays) -> Parameters:
            return self.program.site_log_likelihoods(parameters, self.binding.arguments(data))

        return compiled.trace(function, self._like(dtype), {})

    @cached_property
    def _of_template(self) -> compiled.Function:
        return self._holding(self.binding.data(self.template), float)

    def load(self, arrays: Arrays, meta: Json) -> Any:
        """The rows alone, as `site_log_likelihoods` takes them.

        `meta["unpadded"]` is for a dataset whose model must see its own length.
        """
        rows = arrays["rows"]
        if self.style == "plain" or meta.get("unpadded"):
            return {"data": self.binding.data(rows)}
        if self.style == "padded":
            padding = self.padded_length(meta["most_rows"]) - len(rows)
            return {
                "data": self.binding.data(np.concatenate([rows, rows[:1].repeat(padding, 0)])),
                "extra": self.binding.data(rows[:1].repeat(FILLER_ROWS, 0)),
                "copies": np.float64(padding / FILLER_ROWS),
            }
        if self.style == "concrete":
            return _Concrete({"data": self.binding.data(rows)})
        data = self.binding.data(np.concatenate([rows, self.template]))
        return _Concrete({"data": data, "extra": self.binding.data(self.template), "copies": 1.0})

    def subsample(
        self, arrays: Arrays, meta: Json, rng: np.random.Generator, size: int = 1
    ) -> tuple[Shard, float] | None:
        rows, size = arrays["rows"], size * subsample_rows(self.program.layout.dimension)
        if size > len(rows):
            return None
        some = rows[rng.choice(len(rows), size, replace=False)]
        return self.shard({"rows": some}, {"most_rows": size}), size / len(rows)

    def is_subsampled(self, rows: int) -> bool:
        """Whether a shard of so many gains by that."""
        is_large = rows >= 4 * subsample_rows(self.program.layout.dimension)
        return is_large and self.style in ("padded", "anchored")

    def log_likelihood(self, parameters: Parameters, shard: Any) -> jax.Array:
        return jnp.asarray(sum(self.site_log_likelihoods(parameters, shard).values()), float)

    def site_log_likelihoods(self, parameters: Parameters, shard: Any) -> dict[str, jax.Array]:
        terms = self.program.site_log_likelihoods(parameters, self.arguments(shard))
        if "extra" in shard:
            arguments = self.binding.arguments(shard["extra"])
            for name, extra in self.program.site_log_likelihoods(parameters, arguments).items():
                repeated = shard["copies"] * jnp.where(jnp.isfinite(extra), extra, 0.0)
                terms[name] = terms.get(name, 0.0) - repeated
        return terms

    def blame(self, parameters: Parameters, arrays: Arrays, meta: Json) -> str:
        return self.culprit(parameters, self.load(arrays, meta))

    def culprit(self, parameters: Parameters, shard: Any) -> str:
        def terms(parameters: Parameters, shard: Any) -> Parameters:
            return self.program.site_log_likelihoods(parameters, self.arguments(shard))

        values = compiled.jit(terms, briefly=True)(parameters, shard)
        names = [f"site '{name}'" for name, value in values.items() if not np.isfinite(value)]
        return " and ".join(names) or "the likelihood"

    def arguments(self, shard: Any) -> dict[str, Any]:
        return self.binding.arguments(shard["data"])

    @property
    def template_arguments(self) -> dict[str, Any]:
        data = self.binding.data(self.template)
        return self.binding.arguments(data if self.is_concrete else jax.tree.map(jnp.asarray, data))

    @property
    def model(self) -> BoundModel:
        return BoundModel(self.program.function, self.binding, self.is_concrete)

    def padded_length(self, rows: int) -> int:
        return math.prod(self._tiling(rows))

    @property
    def is_concrete(self) -> bool:
        return self.style in ("anchored", "concrete")

    def _tiling(self, rows: int) -> tuple[int, int]:
        """How many tiles hold `rows`, and their size."""
        size = max(_TILE_ROWS, self.program.layout.dimension)
        count = -(-rows // size) if on_cpu() else 1
        return count, -(-rows // count)


def subsample_rows(dimension: int) -> int:
    return max(_SUBSAMPLE_ROWS, _SUBSAMPLE_PER_AXIS * dimension)


def points_at_once(rows: int) -> int:
    return min(max(2 ** int(_VALUES_PER_CALL // rows).bit_length() // 2, _POINTS[0]), _POINTS[1])


def _rows_of(shard: Any) -> int:
    return len(next(iter(shard["data"].values())))


@jax.tree_util.register_static
class _Concrete:
    """A shard that JAX treats as part of the program, so that its arrays stay NumPy's."""

    def __init__(self, content: dict[str, Any]) -> None:
        self._content = content

    def __getitem__(self, key: str) -> Any:
        return self._content[key]

    def __contains__(self, key: str) -> bool:
        return key in self._content
