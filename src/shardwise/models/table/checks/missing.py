"""Decide whether a model masks the missing cells of a column, or would take them for numbers."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from shardwise.errors import InputError
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.checks import terms
from shardwise.models.table.program import Program
from shardwise.models.table.rows import RowDensity
from shardwise.program import compiled

_ROWS_TRIED, _VALUES_TRIED = 64, 5


@dataclass(frozen=True)
class Gaps:
    sample: np.ndarray
    tried: Callable[[np.ndarray], np.ndarray]
    """From where a column has its gaps, to the rows on which the model is tried."""
    likelihoods: Callable[[list[np.ndarray]], list[Any]]
    """At a few points, for each set of rows."""
    slope: Callable[[], Any]


def require_masked(gaps: Gaps, model: BoundModel, places: list[int]) -> None:
    for at in (at for at in places if not _are_masked(gaps, at)):
        raise InputError(
            f"it takes NaN in '{model.binding.fields[at][0]}' for a number. If that is meant, set "
            "`missing: true` beside the column under `arguments`."
        )
    # `jnp.where` hides a NaN from the value, but not from the gradient.
    if np.isnan(gaps.sample).any() and not np.isfinite(gaps.slope()).all():
        raise InputError(
            "Missing cells make the model's gradient NaN. Replace them before any arithmetic, as "
            "`jnp.nan_to_num(x)` does, and mask those rows."
        )


def _are_masked(gaps: Gaps, at: int) -> bool:
    """So if no number in their place changes the likelihood, or if every number does.

    `jnp.where(x > 0, ...)` passes neither test: it quietly takes NaN for a negative number.
    """
    is_gap = np.isnan(gaps.sample[:, at])
    rows, seen = gaps.tried(is_gap), np.unique(gaps.sample[~is_gap, at])
    spaced = np.linspace(0, len(seen) - 1, min(len(seen), _VALUES_TRIED)).astype(int)

    def filled(value: float) -> np.ndarray:
        own = rows.copy()
        own[np.isnan(own[:, at]), at] = value
        return own

    found = gaps.likelihoods(list(map(filled, [np.nan, 0, *seen[spaced]])))
    is_same = [np.allclose(one, found[0], rtol=1e-12, atol=1e-9) for one in found[1:]]
    return bool(np.isfinite(found[0]).all()) and (all(is_same) or not any(is_same))


def on_rows(density: RowDensity, sample: np.ndarray, points: np.ndarray) -> Gaps:
    def loaded(rows: np.ndarray) -> Any:
        return density.load({"rows": rows}, {"most_rows": len(rows)})

    def tried(is_gap: np.ndarray) -> np.ndarray:
        return (
            sample if density.style == "plain" else sample[is_gap][:_ROWS_TRIED].repeat(2, axis=0)
        )

    def likelihoods(tables: list[np.ndarray]) -> list[Any]:
        found = terms.sharded(density, map(loaded, tables), points[:2])
        return [sum(one.likelihood.values()) for one in found]

    slope = jax.grad(lambda x, own: density.log_likelihood(density.prior.constrain(x), own))
    of_sample = compiled.jit(slope, briefly=True)
    return Gaps(sample, tried, likelihoods, lambda: of_sample(points[0], loaded(sample)))


def on_whole(model: BoundModel, program: Program, rows: np.ndarray, points: np.ndarray) -> Gaps:
    def likelihood(own: np.ndarray) -> Any:
        """A model that imputes has other parameters once the gaps are filled."""
        traced, layout = model.attempt(own), program.layout
        if not traced or traced.structure.layout.free != layout.free | layout.local:
            return np.nan
        found = terms.unsharded(model, program, model.binding.data(own))(points[:2])
        return sum(found.densities.values())

    def slope() -> Any:
        of_all = terms.on_rows(model, jax.grad(program.log_joint), model.binding.data(rows))
        return of_all(np.pad(points[:1], ((0, 0), (0, program.layout.local_size))))

    return Gaps(rows, lambda _: rows, lambda tables: list(map(likelihood, tables)), slope)
