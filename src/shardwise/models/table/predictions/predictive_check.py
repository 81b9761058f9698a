"""The observed values of some rows, beside those that the posterior would have given them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.core.draws import Draws
from shardwise.io import storage
from shardwise.models.analysis import Analysis
from shardwise.models.outcome import Outcome, Section, Table
from shardwise.models.table.predictions.replicates import forward, mask_of
from shardwise.models.table.rows import RowDensity
from shardwise.numerics import predictive
from shardwise.program import compiled

_ROWS, _REPLICATES, _MOST_VALUES, _MOST_SITES = 1000, 200, 5000, 6
_POOR_FIT = 0.01


def check(analysis: Analysis, density: RowDensity, final: Draws) -> Outcome:
    rows = _some_rows(analysis, density)
    try:
        sites = _replicated(analysis, density, final, rows)
    except NotImplementedError:
        return Outcome(notes=["There is no predictive check: an observed site cannot be sampled."])
    if not sites:
        return Outcome()
    p_values = {name: predictive.p_value(seen[None], new) for name, (seen, new) in sites.items()}
    text = (
        f"The values of {len(rows):,} rows, beside {_REPLICATES} replicates of them from the "
        "posterior. The p-value is how often a replicate lies as far from their mean as the data "
        "do. It uses the data twice, and so errs toward 1/2."
    )
    table: Table = [["", *p_values], ["p-value", *p_values.values()]]
    return Outcome(
        summary={"predictive_p_values": p_values},
        warnings=[
            f"The values of site '{name}' are unlike what the fitted model predicts (p = {p:.3f}). "
            "The report compares them. Try another distribution for it."
            for name, p in p_values.items()
            if p < _POOR_FIT
        ],
        sections=[Section("Predictive check", [text], "replicates", table)],
        details={"replicates": {name: _curves(*one) for name, one in sites.items()}},
    )


def _some_rows(analysis: Analysis, density: RowDensity) -> np.ndarray:
    """Of the first shard. Where rows are linked, they are whole groups."""
    rows, rng = storage.load(analysis.shard_file(0))[0]["rows"], analysis.rng("replicate")
    group = density.binding.dealt_by if density.style == "plain" else None
    units = np.arange(len(rows)) if group is None else rows[:, group].astype(int)
    lots = rng.random(units.max() + 1)[units]
    rows = rows[lots <= np.sort(lots)[:_ROWS][-1]]
    return np.concatenate([rows, density.template]) if density.style == "anchored" else rows


def _replicated(
    analysis: Analysis, density: RowDensity, final: Draws, rows: np.ndarray
) -> dict[str, Any]:
    program, data = density.program, density.binding.data(rows)
    rng = analysis.rng("replicate", 1)

    def replicate(x: jax.Array, key: jax.Array, traced: Any) -> Any:
        arguments = density.binding.arguments(data if density.is_concrete else traced)
        trace = forward(
            program.function, density.prior.constrain(x), arguments, key, program.layout.prior
        )
        return {
            name: [
                jnp.broadcast_to(one, site["value"].shape).ravel()[:_MOST_VALUES]
                for one in (site["given"], site["value"], mask_of(site["fn"]))
            ]
            for name, site in trace.items()
            if "given" in site and name not in program.layout.prior
        }

    def every(points: jax.Array, seed: jax.Array, traced: Any) -> Any:
        keys = jax.random.split(jax.random.key(seed), len(points))
        return jax.lax.map(lambda one: replicate(one[0], one[1], traced), (points, keys))

    points = final.points[rng.choice(final.chosen, _REPLICATES)]
    found = compiled.jit(every, briefly=True)(points, rng.integers(2**31), data)
    sites = {}
    for name, arrays in found.items():
        seen, new, counts = (np.asarray(one, float) for one in arrays)
        kept = counts.all(axis=0) & np.isfinite(seen[0]) & np.isfinite(new).all(axis=0)
        # What a site is given may depend on the parameters, as a residual does.
        if kept.any() and np.all(seen[:, kept] == seen[0, kept]):
            sites[name] = seen[0, kept], new[:, kept]
    return dict(list(sites.items())[:_MOST_SITES])


def _curves(seen: np.ndarray, new: np.ndarray) -> list[np.ndarray]:
    """A grid, and the share of values below it: the replicates' 90% band, and the observed."""
    grid = predictive.common_grid(seen, new)
    grid = np.append(grid[0] - 0.02 * (np.ptp(grid) or 1), grid)
    band = np.percentile(predictive.cumulative(new, grid), [5, 95], axis=0)
    return [grid, *band, *predictive.cumulative(seen[None], grid)]
