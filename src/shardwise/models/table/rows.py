"""The density of a NumPyro model whose likelihood adds over the rows of a table."""

import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.core.density import Density, Parameters
from shardwise.io.tables.binding import Binding
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.facts import Facts
from shardwise.models.table.program import Layout, Program
from shardwise.program.batching import points_last
from shardwise.program.chunks import points_per_call
from shardwise.types import Arrays, Json

_POINTS, _VALUES_PER_CALL = (16, 64), 2**15
"""At once. Their fewest fill a vector register, and more repay the cost of a call on few rows."""
_TILE_ROWS = 4096
"""With all points, they stay in the processor's cache. A tile has no fewer rows than parameters."""
_SUBSAMPLE_ROWS, _SUBSAMPLE_PER_AXIS = 2048, 40
_UNTILED_VALUES = 2**20
FILLER_ROWS = 2


class RowDensity(Density):
    """A shard is its own rows and some extra ones, whose likelihood is taken out again.

    That masks rows without knowing which axis of which site they lie on, and since the extra rows
    are real, they cannot cause a NaN. `style` says which they are:

    - `padded`: copies of the shard's first row, so that one compilation serves every shard.
    - `anchored`: the template, which shows every level of each integer column. For models that
      need concrete arrays, as `len(np.unique(group))` does, and are compiled shard by shard.
    - `plain` and `concrete`: none, for models that link the rows of a group or dataset.
    """

    is_sum = True

    def __init__(self, program: Program, binding: Binding, template: np.ndarray, style: str):
        self.program, self.binding, self.template, self.style = program, binding, template, style

    @classmethod
    def from_facts(cls, function: Callable[..., Any], facts: Facts) -> "RowDensity":
        program = Program(function, Layout(**facts["layout"]))
        template = np.array(facts["template"], float)  # where null is a missing cell
        return cls(program, Binding(**facts["binding"]), template, facts["style"])

    def load(self, arrays: Arrays, meta: Json) -> Any:
        """`meta["unpadded"]` is for a dataset whose model must see its own length."""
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

    def subsample(self, arrays: Arrays, meta: Json, rng: np.random.Generator) -> tuple[Any, float]:
        rows = arrays["rows"]
        if not (size := self.subsample_rows(len(rows))):
            return None, 1.0
        some = rows[rng.choice(len(rows), size, replace=False)]
        return self.load({"rows": some}, {"most_rows": size}), size / len(rows)

    def subsample_rows(self, rows: int) -> int:
        """Of a shard of so many, or 0 if it is too small to gain by one."""
        size = max(_SUBSAMPLE_ROWS, _SUBSAMPLE_PER_AXIS * self.program.layout.dimension)
        return size if self.style in ("padded", "anchored") and rows >= 4 * size else 0

    def constrain(self, x: jax.Array) -> Parameters:
        return self.program.values(x, self.template_arguments, self.program.layout.free)

    def report(self, x: jax.Array) -> Parameters:
        layout = self.program.layout
        return self.program.values(x, self.template_arguments, [*layout.free, *layout.derived])

    def log_prior(self, x: jax.Array) -> jax.Array:
        return self.program.log_prior(x, self.template_arguments)

    def statistics(self, parameters: Parameters, shard: Any) -> dict[str, jax.Array]:
        """In the precision of the parameters. Each tile reads its rows once for all points."""
        across = jax.tree.map(lambda leaf: jnp.moveaxis(leaf, 0, -1), parameters)
        dtype = jax.tree.leaves(parameters)[0].dtype

        @jax.checkpoint  # so that a gradient too is finished a tile at a time
        def of_rows(data: Any) -> jax.Array:
            own = jax.tree.map(lambda x: x.astype(dtype) if x.dtype.kind == "f" else x, data)
            return points_last(lambda one: self.smooth_log_likelihood(one, own), across)

        if self.style != "padded":
            return {"log_likelihood": of_rows(shard)}
        tiling = self._tiling(_rows_of(shard))
        tiles = jax.tree.map(lambda leaf: leaf.reshape(*tiling, *leaf.shape[1:]), shard["data"])
        extra = of_rows({"data": shard["extra"]})
        total = jax.lax.map(of_rows, {"data": tiles}).sum(axis=0)
        return {
            "log_likelihood": total - shard["copies"] * jnp.where(jnp.isfinite(extra), extra, 0)
        }

    def smooth_log_likelihood(self, parameters: Parameters, shard: Any) -> jax.Array:
        return jnp.asarray(sum(self.site_log_likelihoods(parameters, shard).values()), float)

    def site_log_likelihoods(self, parameters: Parameters, shard: Any) -> dict[str, jax.Array]:
        terms = self.program.site_log_likelihoods(parameters, self.arguments(shard))
        if "extra" in shard:
            arguments = self.binding.arguments(shard["extra"])
            for name, extra in self.program.site_log_likelihoods(parameters, arguments).items():
                repeated = shard["copies"] * jnp.where(jnp.isfinite(extra), extra, 0.0)
                terms[name] = terms.get(name, 0.0) - repeated
        return terms

    def chunk(self, shard: Any) -> int:
        rows = _rows_of(shard)
        points = points_at_once(rows)
        if self.style != "padded":  # and so not cut into tiles
            points = min(max(_UNTILED_VALUES // rows, 1), points)
        return points_per_call(256 * rows, on_cpu=points)

    def blame(self, parameters: Parameters, shard: Any) -> str:
        terms = jax.jit(lambda p, s: self.program.site_log_likelihoods(p, self.arguments(s)))
        values = terms(parameters, shard)
        names = [f"site '{name}'" for name, value in values.items() if not jnp.isfinite(value)]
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
        count = -(-rows // size) if jax.default_backend() == "cpu" else 1
        return count, -(-rows // count)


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
