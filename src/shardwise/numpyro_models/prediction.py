"""Predictions for new rows, which reach the model as those of the fit did."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers

from shardwise.errors import InputError, suggest
from shardwise.model import loading
from shardwise.numerics.chunks import in_chunks, repeat_last
from shardwise.numpyro_models.bound import BoundModel
from shardwise.numpyro_models.probes import index_fault
from shardwise.numpyro_models.program import copied
from shardwise.numpyro_models.replicates import forward
from shardwise.storage import Arrays, Json
from shardwise.tables.binding import Binding
from shardwise.tables.new_rows import NewRows

_VALUES_AT_ONCE, _DRAWS_AT_ONCE = 2**22, 64
_DRAWS_COMPARED = 2


class Predictor:
    """`recipe` is the summary's `prediction`, and `samples` the draws of its `parameters`."""

    def __init__(
        self, function: Callable[..., Any], recipe: Json, samples: Arrays, files: list[str]
    ) -> None:
        self.new = NewRows(
            files, Binding(**recipe["binding"]), recipe["expected"], recipe["typical"]
        )
        style = recipe["style"]
        self.model = BoundModel(function, self.new.binding, style == "anchored")
        self.samples, self.draws = samples, len(next(iter(samples.values())))
        # Rows that the model links must all be there, and it may count the levels that it sees.
        self.size = self.new.count
        if style != "plain":
            self.size = min(self.size, max(_VALUES_AT_ONCE // self.draws, 64))
        self.size = max(self.size, 2)
        self.extra = self.new.typical[: len(self.new.typical) * self.model.concrete]

    def pieces(self, sites: Sequence[str] | None, seed: int) -> Iterator[Arrays]:
        """Each site's values by (draw, row, ...), for one run of rows after another."""
        with loading.users_code(self.model.file):
            try:
                yield from self._pieces(sites, seed)
            except IndexError as error:  # NumPy's own, or the one below
                raise InputError(
                    f"{self.new.where}: {str(error).rstrip('.')}. The fit had no such level, and "
                    "so has no parameter for it. Remove those rows, or fit again with them."
                ) from None

    def _pieces(self, sites: Sequence[str] | None, seed: int) -> Iterator[Arrays]:
        axes = self._row_axes()
        names = self._chosen(axes, sites)
        draw = self._compiled(lambda trace: {name: trace[name]["value"] for name in names})
        faults = index_fault(self.model, self._first)
        for number, rows in enumerate(self.new.pieces(self.size)):
            data = self._data(repeat_last(rows, self.size))
            if fault := faults(data):
                raise IndexError(fault)
            seeds = np.random.default_rng([seed, number]).integers(2**31, size=self.draws)
            found = in_chunks(draw(data), (self.samples, seeds), _DRAWS_AT_ONCE)
            yield {n: np.moveaxis(found[n], 1 + axes[n], 1)[:, : len(rows)] for n in names}

    def _first(self, arguments: dict[str, Any]) -> Any:
        values = {name: jax.numpy.asarray(one[0]) for name, one in self.samples.items()}
        model = handlers.substitute(handlers.seed(self.model.function, 0), values)
        return handlers.trace(model).get_trace(**copied(arguments))

    def _data(self, rows: np.ndarray) -> Arrays:
        return self.model.binding.data(np.concatenate([rows, self.extra]))

    def _compiled(self, pick: Callable[[Any], Any]) -> Callable[[Arrays], Callable[[Any], Any]]:
        model = self.model

        def run(given: Any, data: Arrays) -> Any:
            def one(values: Any, seed: jax.Array) -> Any:
                arguments = model.binding.arguments(data)
                return pick(forward(model.function, values, arguments, jax.random.key(seed)))

            return jax.vmap(one)(*given)

        compiled = jax.jit(run)
        if model.concrete:
            return lambda data: jax.jit(lambda given: run(given, data))
        return lambda data: lambda given: compiled(given, data)

    def _few(self) -> Any:
        count = min(_DRAWS_COMPARED, self.draws)
        return {name: one[:count] for name, one in self.samples.items()}, np.arange(count)

    def _row_axes(self) -> dict[str, int]:
        """The sites that have one value for each row, with the axis that counts those."""

        def outputs(trace: Any) -> Any:
            drawn = (n for n, s in trace.items() if s["type"] in ("sample", "deterministic"))
            return {name: trace[name]["value"] for name in drawn if name not in self.samples}

        rows, run = next(self.new.pieces(self.size)), self._compiled(outputs)
        one, other = (
            jax.eval_shape(run(self._data(repeat_last(rows, size))), self._few())
            for size in (self.size, self.size + 1)
        )
        grown = {n: np.subtract(other[n].shape[1:], one[n].shape[1:]).tolist() for n in one}
        whole = self.size + len(self.extra)
        return {
            name: steps.index(1)
            for name, steps in grown.items()
            if sum(steps) == 1 and one[name].shape[1 + steps.index(1)] == whole and one[name].size
        }

    def _chosen(self, axes: dict[str, int], sites: Sequence[str] | None) -> list[str]:
        for name in (name for name in sites or () if name not in axes):
            raise InputError(
                f"`sites`: no site '{name}' has a value per row. {suggest(name, axes)}"
            )
        needs, is_drawn = self._needs(list(axes))
        names = list(sites or (name for name in axes if is_drawn[name] or name not in needs))
        for name in (name for name in names or axes if name in needs):
            raise InputError(
                f"{self.new.where}: site '{name}' depends on column '{needs[name]}', which is "
                "absent or has missing cells. Give it in every row."
            )
        if not names:
            raise InputError(
                f"{self.model.file}: no site has a value for each row, so there is nothing to "
                "predict. Record one with `numpyro.deterministic`."
            )
        return names

    def _needs(self, names: list[str]) -> tuple[dict[str, str], dict[str, bool]]:
        """An absent column for each site that changes with one; and which sites are sampled."""
        is_drawn: dict[str, bool] = {}

        def settings(trace: Any) -> Any:
            is_drawn.update({name: trace[name]["type"] == "sample" for name in names})
            return {
                name: jax.tree.leaves(_unmasked(trace[name]["fn"]))
                if is_drawn[name]
                else [trace[name]["value"]]
                for name in names
            }

        rows, run = (
            repeat_last(next(self.new.pieces(self.size)), self.size),
            self._compiled(settings),
        )
        before, needs = run(self._data(rows))(self._few()), dict[str, str]()
        for at, column in self.new.absent.items():
            changed = rows.copy()
            changed[:, at] = self.new.another_value(at)
            after = run(self._data(changed))(self._few())
            for name in names:
                if not all(map(_same, before[name], after[name])):
                    needs.setdefault(name, column)
        return needs, is_drawn


def _same(one: Any, other: Any) -> bool:
    return np.array_equal(one, other, equal_nan=True)


def _unmasked(distribution: Any) -> Any:
    """A mask decides what is observed, and not what is drawn."""
    wrappers = dist.MaskedDistribution, dist.ExpandedDistribution, dist.Independent
    return _unmasked(distribution.base_dist) if isinstance(distribution, wrappers) else distribution
