"""Predictions for new rows, which reach the model as those of the fit did."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers

from shardwise.errors import InputError, suggest
from shardwise.io.tables.binding import Binding
from shardwise.io.tables.new_rows import NewRows
from shardwise.models import loading
from shardwise.models.sites import Trace
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.checks import forms
from shardwise.models.table.checks.probes import index_fault
from shardwise.models.table.predictions import new_groups
from shardwise.models.table.predictions.needs import Needs
from shardwise.models.table.predictions.replicates import forward, mask_of
from shardwise.models.table.program import copied
from shardwise.program import compiled
from shardwise.program.chunks import in_chunks, repeat_last
from shardwise.types import Arrays, Json

_VALUES_AT_ONCE, _DRAWS_AT_ONCE = 2**22, 64
_DRAWS_COMPARED = 2


class Predictor:
    """`recipe` is the summary's `prediction`, and `samples` the draws of its `parameters`."""

    def __init__(
        self,
        function: Callable[..., Any],
        recipe: Json,
        samples: Arrays,
        files: list[str],
        seed: int,
    ) -> None:
        style, self.seed, self.is_whole = recipe["style"], seed, recipe.get("is_whole", False)
        given = Binding(**recipe["binding"]), recipe["expected"], recipe["typical"]
        groups = new_groups.open_fields(recipe)
        self.new = NewRows(files, *given, groups, every_level=style == "anchored")
        self.indices = {one["field"] for one in recipe.get("effects", {}).values()}
        model = BoundModel(function, self.new.binding, style == "anchored")
        self.model, self.samples = new_groups.with_new_groups(
            model, recipe, samples, self.new, seed
        )
        self.draws = len(next(iter(samples.values())))
        # Rows that the model links must all be there, and it may count the levels that it sees.
        self.size = self.new.count
        if style != "plain":
            self.size = max(min(self.size, max(_VALUES_AT_ONCE // self.draws, 64)), 2)
        self.kept: set[str] = set()
        self.extra = self.new.typical[: len(self.new.typical) * self.model.concrete]

    def pieces(self, sites: Sequence[str] | None) -> Iterator[Arrays]:
        """Each site's values by (draw, row, ...), for one run of rows after another."""
        with loading.users_code(self.model.file):
            try:
                yield from self._pieces(sites)
            except IndexError as error:  # NumPy's own, or the one below
                raise InputError(
                    f"{self.new.where}: {str(error).rstrip('.')}. The fit had no such level, and "
                    "so has no parameter for it. Remove those rows, or fit again with them."
                ) from None

    def _pieces(self, sites: Sequence[str] | None) -> Iterator[Arrays]:
        first = repeat_last(next(self.new.pieces(self.size)), self.size)
        axes, drawn = self._row_axes(first)
        self.kept = drawn - set(axes)
        one_draw = {name: one[0] for name, one in self.samples.items()}
        rows = np.concatenate([first, self.extra])
        needs = Needs(self.model, one_draw, rows, self.new.typical, list(axes), self.kept).of(
            [*self.new.lacking, *self.new.kept_gaps]
        )
        names = self._chosen(needs, drawn, sites)
        faults = index_fault(self.model, self._first)
        draw = self._compiled(self.model, lambda trace: {n: trace[n]["value"] for n in names})
        counts = self._compiled(self.model, partial(_counted, axes=axes))
        for number, rows in enumerate(self.new.pieces(self.size)):
            data = self._data(repeat_last(rows, self.size))
            if fault := faults(data):
                raise IndexError(fault)
            if not number:
                self._audit({name: axes[name] for name in names})
            seeds = np.random.default_rng([self.seed, number]).integers(2**31, size=self.draws)
            found = in_chunks(draw(data), (self.samples, seeds), _DRAWS_AT_ONCE)
            found = {n: np.moveaxis(found[n], 1 + axes[n], 1)[:, : len(rows)] for n in names}
            # The model's own stand-in for a gap says nothing of a row that it then masks.
            for name in (name for name in names if needs[name]):
                is_void = np.isnan(rows[:, needs[name]]).any(axis=1)
                is_void &= ~np.resize(np.array(counts(data)(self._few())[0]), len(rows))
                found[name] = found[name].astype(float)
                found[name][:, is_void] = np.nan
            yield found

    def _audit(self, axes: dict[str, int]) -> None:
        """The first rows must get the same distributions all at once, as pandas reads them."""
        count = self.size if self.size >= self.new.count else min(self.new.count, 2 * self.size)
        rows, measure = self.new.first_by_pandas(count), partial(_measured, axes=axes)
        ours, parts = self._compiled(self.model, measure, fixed=True), []
        for piece in islice(self.new.pieces(self.size), 2):
            found = ours(self._data(repeat_last(piece, self.size)))(self._few())
            parts.append({name: np.array(one)[:, : len(piece)] for name, one in found.items()})
        given = repeat_last(rows, count)
        if len(self.extra):  # which must be neither the rows' neighbours nor the same share of all
            given = np.concatenate([given, given, self.extra, given])
        if self.is_whole:  # such a model may compute a mean or a maximum, which these would change
            given = np.concatenate([given, *(self._moved(given, by) for by in (1, 1, -1))])
        data = self.model.binding.data(given)
        model = self.model if self.model.concrete else forms.with_text(self.model, rows)
        for name, theirs in self._compiled(model, measure, fixed=True)(data)(self._few()).items():
            joined = np.concatenate([part[name] for part in parts], axis=1)
            if joined.shape[1] != len(rows) or not np.allclose(
                joined, theirs[:, : len(rows)], rtol=1e-9, atol=1e-12, equal_nan=True
            ):
                raise InputError(
                    f"{self.new.where}: site '{name}' comes out otherwise when the model is given "
                    "these rows at once, as pandas reads them, or beside others. Make each row's "
                    "prediction independent of the other rows, as by passing the fit's mean as a "
                    "constant, or save the table as Parquet."
                )

    def _moved(self, rows: np.ndarray, by: int) -> np.ndarray:
        """With other numbers, and the same labels and groups."""
        binding, rows = self.model.binding, rows.copy()
        for at, (_, is_coded, _) in enumerate(binding.fields):
            if binding.dtype(at) is float:
                rows[:, at] += by * 1e-3 * (np.abs(rows[:, at]) + 1e-3)
            elif not (is_coded or at in self.indices or at in binding.booleans):
                rows[:, at] += by * (np.abs(rows[:, at]) > 1)
        return rows

    def _first(self, arguments: dict[str, Any]) -> Any:
        values = {name: jnp.asarray(one[0]) for name, one in self.samples.items()}
        model = handlers.substitute(handlers.seed(self.model.function, 0), values)
        return handlers.trace(model).get_trace(**copied(arguments))

    def _data(self, rows: np.ndarray) -> Arrays:
        return self.model.binding.data(np.concatenate([rows, self.extra]))

    def _compiled(
        self, model: BoundModel, pick: Callable[[Any], Any], *, fixed: bool = False
    ) -> Callable[[Arrays], Callable[[Any], Any]]:
        """With `fixed`, a site that would be drawn takes some value of its support."""

        def run(given: Any, data: Arrays) -> Any:
            def one(values: Any, seed: jax.Array) -> Any:
                arguments, key = model.binding.arguments(data), jax.random.key(seed)
                return pick(forward(model.function, values, arguments, key, self.kept, fixed=fixed))

            return jax.vmap(one)(*given)

        jit: Any = partial(compiled.jit, briefly=True) if fixed else jax.jit
        shared = jit(run)

        def on(data: Arrays) -> Callable[[Any], Any]:
            held, traced = model.split(data)
            own = jit(lambda given, traced: run(given, held | traced)) if held else shared
            return lambda given: own(given, traced)

        return on

    def _few(self) -> Any:
        count = min(_DRAWS_COMPARED, self.draws)
        return {name: one[:count] for name, one in self.samples.items()}, np.arange(count)

    def _row_axes(self, rows: np.ndarray) -> tuple[dict[str, int], set[str]]:
        """The sites with a value for each row, by the axis that counts those; and the sampled."""
        drawn: set[str] = set()

        def outputs(trace: Any) -> Any:
            drawn.update(name for name, site in trace.items() if site["type"] == "sample")
            valued = (n for n, s in trace.items() if s["type"] in ("sample", "deterministic"))
            return {name: trace[name]["value"] for name in valued if name not in self.samples}

        run = self._compiled(self.model, outputs)
        one, other = (
            jax.eval_shape(run(self._data(repeat_last(rows, size))), self._few())
            for size in (self.size, self.size + 1)
        )
        grown = {n: np.subtract(other[n].shape[1:], one[n].shape[1:]).tolist() for n in one}
        whole = self.size + len(self.extra)
        axes = {
            name: steps.index(1)
            for name, steps in grown.items()
            if sum(steps) == 1 and one[name].shape[1 + steps.index(1)] == whole and one[name].size
        }
        return axes, drawn

    def _chosen(
        self, needs: dict[str, list[int]], drawn: set[str], sites: Sequence[str] | None
    ) -> list[str]:
        """Unless it is asked for, a computed site such as a residual is left out if it must be."""
        for name in (name for name in sites or () if name not in needs):
            raise InputError(
                f"`sites`: no site '{name}' has a value per row. {suggest(name, needs)}"
            )
        lacks = {n: [at for at in places if at in self.new.lacking] for n, places in needs.items()}
        names = list(sites or (name for name in needs if name in drawn or not lacks[name]))
        for name, at in [(site, at) for site in names or needs for at in lacks[site]]:
            raise InputError(
                f"{self.new.where}: site '{name}' depends on column "
                f"'{self.model.binding.fields[at][0]}', which {self.new.lacking[at]}. Give it in "
                "every row."
            )
        if not names:
            raise InputError(
                f"{self.model.file}: no site has a value for each row, so there is nothing to "
                "predict. Record one with `numpyro.deterministic`."
            )
        return names


def _counted(trace: Trace, axes: dict[str, int]) -> Any:
    """For each row, whether no observed site masks it."""
    counted: Any = True
    for name, site in ((name, trace[name]) for name in axes if "given" in trace[name]):
        mask = jnp.moveaxis(
            jnp.broadcast_to(mask_of(site["fn"]), site["value"].shape), axes[name], 0
        )
        counted &= mask.reshape(len(mask), -1).all(axis=1)
    return counted


def _measured(trace: Trace, axes: dict[str, int]) -> dict[str, Any]:
    """Row by row: a computed site's value, and a sampled site's log-density."""
    found = {}
    for name, axis in axes.items():
        site, value = trace[name], jnp.asarray(trace[name]["value"])
        if site["type"] == "sample":
            bare = _unmasked(site["fn"])
            value = jnp.broadcast_to(
                bare.log_prob(value), value.shape[: value.ndim - bare.event_dim]
            )
        if axis < value.ndim:
            found[name] = jnp.moveaxis(value, axis, 0).astype(float)
    return found


def _unmasked(distribution: Any) -> Any:
    """A mask decides what is observed, and not what is drawn."""
    wrappers = dist.MaskedDistribution, dist.ExpandedDistribution, dist.Independent
    return _unmasked(distribution.base_dist) if isinstance(distribution, wrappers) else distribution
