"""Find which columns each predicted site is computed from, by tracing the model forward."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.models.table.bound import BoundModel, labels_refused_by_jax
from shardwise.models.table.predictions.replicates import forward
from shardwise.program import digests
from shardwise.program.dependence import marks, propagation
from shardwise.types import Arrays

_MOST_LEVELS_TRIED = 32
_STEPS = -1000, -10, -1, -0.1, 0.1, 1, 10, 1000


@dataclass(frozen=True)
class Needs:
    model: BoundModel
    draw: Arrays
    """One value of each parameter."""
    rows: np.ndarray
    typical: np.ndarray
    """As `NewRows` has it."""
    sites: list[str]
    kept: set[str]
    """See `forward`."""

    def of(self, places: list[int]) -> dict[str, list[int]]:
        """For each site, those of the fields at `places` that it needs."""
        reached = {at: self._reached(at) for at in self._needed_at_all(places)}
        return {site: [at for at in reached if site in reached[at]] for site in self.sites}

    def _needed_at_all(self, places: list[int]) -> list[int]:
        """One trace clears a wide matrix."""
        return places if self.model.concrete or self._traced_from(places) else []

    def _reached(self, at: int) -> set[str]:
        if not self.model.concrete:
            return self._traced_from([at])
        with suppress(Exception):
            return self._traced_from([at])
        return self._read_by_numpy(at)

    def _traced_from(self, places: list[int]) -> set[str]:
        model = self.model
        given = {n: np.isin(at, places) * 1 for n, at in model.binding.columns.items()}
        if model.concrete:  # which gets only these as tracers
            given = {name: one for name, one in given.items() if one.any()}
            model = model.with_binding(compared=[*{*model.binding.compared} - {*given}])
        jaxpr = self._trace(model, self.rows, sorted(given))
        inputs = [np.array(marks.VARIES)] * (len(self.draw) + 1)
        found = propagation.follow(
            jaxpr, [*inputs, *(given[n] | marks.VARIES for n in sorted(given))]
        )
        return {site for site, mark in zip(self.sites, found, strict=False) if mark & 1}

    def _read_by_numpy(self, at: int) -> set[str]:
        """Only other values show what NumPy does with a column, and they can miss a threshold.

        So every site is taken to need it, unless all its values were tried, it is an outcome, or
        the model is the same without it.
        """
        before = self._programs(self.model, self.rows)
        values, is_settled = self._values(at)
        changed = np.zeros(len(before), bool)
        for after in self._with_values(at, values):
            changed |= after != before
        is_outcome = changed[len(self.sites) :].any()
        if is_settled or is_outcome or self._is_idle(at, before):
            return {site for site, moved in zip(self.sites, changed, strict=False) if moved}
        return set(self.sites)

    def _values(self, at: int) -> tuple[np.ndarray, bool]:
        """Those to try, and whether the fit had no others."""
        seen, binding = np.unique(self.typical[:, at]), self.model.binding
        if binding.dtype(at) is float:
            return seen[0] + (abs(seen[0]) + 1) * np.array(_STEPS), False
        picked = np.linspace(0, len(seen) - 1, min(len(seen), _MOST_LEVELS_TRIED)).astype(int)
        return seen[picked], 1 < len(seen) <= _MOST_LEVELS_TRIED

    def _with_values(self, at: int, values: np.ndarray) -> Iterator[np.ndarray]:
        for value in values:
            rows = self.rows.copy()
            rows[:, at] = value
            with suppress(Exception), np.errstate(all="ignore"):
                yield self._programs(self.model, rows)

    def _is_idle(self, at: int, before: np.ndarray) -> bool:
        """A column of a data frame that the model does not read."""
        binding = self.model.binding
        keys = {name for name, own in binding.columns.items() if at in np.ravel(own)}
        frames = {
            name: {column: key for column, key in own.items() if key not in keys}
            for name, own in binding.frames.items()
        }
        fewer = replace(
            binding,
            frames=frames,
            columns={name: own for name, own in binding.columns.items() if name not in keys},
            compared=[name for name in binding.compared if name not in keys],
            text=[name for name in binding.text if name not in keys],
        )
        with suppress(Exception):
            without = self._programs(replace(self.model, binding=fewer), self.rows)
            return keys <= binding.framed and np.array_equal(without, before)
        return False

    def _programs(self, model: BoundModel, rows: np.ndarray) -> np.ndarray:
        return np.array(digests.of_outputs(self._trace(model, rows, [])))

    def _trace(self, model: BoundModel, rows: np.ndarray, traced: list[str]) -> Any:
        """Its outputs are the sites' values, and then what the observed sites were given."""
        data = model.binding.data(rows)

        def run(draw: Any, key: jax.Array, columns: list[Any]) -> list[Any]:
            arguments = model.binding.arguments(data | dict(zip(traced, columns, strict=True)))
            trace = forward(model.function, draw, arguments, key, self.kept)
            given = [site["given"] for site in trace.values() if "given" in site]
            return [jnp.asarray(one) for one in [*(trace[n]["value"] for n in self.sites), *given]]

        with labels_refused_by_jax():
            return jax.make_jaxpr(run)(self.draw, jax.random.key(0), [data[n] for n in traced])
