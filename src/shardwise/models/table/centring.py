"""Measure what the data say of each element of a hierarchy, so that it is centred as far as that.

An element that its data fix is best sampled as it is, and one that only its prior fixes as a
standard normal times the scale (Papaspiliopoulos, Roberts & Sköld 2007). `sites.centred` goes from
the one to the other as the scale changes.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.models.sites import unpacked
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.program import Layout, Program
from shardwise.models.table.whole.traced import Whole
from shardwise.program import compiled
from shardwise.program.graph import POINT
from shardwise.types import Json

_SOLVER_STEPS = 6
_FEWEST_ELEMENTS, _MOST_STEPS, _PROBES, _STEP = 3, 150, 24, 1e-5


def hierarchical(whole: Whole, layout: Layout) -> list[str]:
    """The global sites whose scale is a parameter."""
    return [
        name
        for name, shape in layout.free.items()
        if name in whole.scales
        and whole.scales[name].depends & POINT
        and math.prod(shape) >= _FEWEST_ELEMENTS
    ]


@np.errstate(all="ignore")
def measured(
    model: BoundModel, layout: Layout, sites: list[str], rows: np.ndarray, weight: float = 1.0
) -> Json:
    """As `Layout.centring`, from the mode of the non-centred model. `rows` count `weight` times."""
    from scipy.optimize import minimize  # slow to import

    program = Program(model.function, replace(layout, centring=dict.fromkeys(sites, (0.0, 0.0))))
    held, data = model.split(model.binding.data(rows))

    def height(x: jax.Array, of_prior: Any, data: Any) -> Any:
        arguments = model.binding.arguments(held | data)
        _, prior, terms = program.terms(x, arguments)
        prior |= {name: terms.pop(name) for name in layout.local}
        run = program.run(x, arguments)
        total = weight * sum(terms.values()) + of_prior * sum(prior.values())
        return -total, {name: (run.free[name], run.stretches[name]) for name in sites}

    evaluate = compiled.jit(jax.value_and_grad(height, has_aux=True), briefly=len(rows) < 5000)
    data = jax.tree.map(jnp.asarray, data)

    def loss(x: np.ndarray, of_prior: float = 1.0) -> tuple[float, np.ndarray]:
        (value, _), gradient = evaluate(x, np.float64(of_prior), data)
        return np.nan_to_num(float(value), nan=1e30, posinf=1e30), np.nan_to_num(gradient)

    rng = np.random.default_rng(0)
    start = 0.1 * rng.standard_normal(layout.dimension + layout.local_size)
    x = minimize(loss, start, jac=True, method="L-BFGS-B", options={"maxiter": _MOST_STEPS}).x
    (_, values), slope = jax.tree.map(np.array, evaluate(x, np.float64(0), data))

    def curved(way: np.ndarray) -> np.ndarray:
        size = _STEP / max(np.abs(way).max(), 1e-300)
        return (loss(x + size * way, 0)[1] - slope) / size

    found = {}
    for name in sites:
        own = np.flatnonzero(np.array(layout.axes) == name)
        # The diagonal of the curvature: each element alone, or else by Hutchinson's estimate.
        signs = (
            np.eye(len(own)) if len(own) <= _PROBES else rng.choice([-1, 1], (_PROBES, len(own)))
        )
        curvature = np.zeros(len(own))
        for sign in signs:
            way = np.zeros(len(x))
            way[own] = sign
            curvature += sign * _beyond_local(curved, way, x, layout)[own]
        curvature /= np.abs(signs).sum(axis=0)
        value, scale = (one.ravel() for one in values[name])
        precision, mean = curvature / scale**2, value - scale * slope[own] / curvature
        is_known = (curvature > 1e-3) & np.isfinite(precision * mean)
        both = np.where(is_known, [precision, mean], 0).reshape(2, *layout.free[name])
        # Few digits, so that another processor's rounding seldom gives another run.
        found[name] = np.vectorize(lambda one: float(f"{one:.4g}"))(both).tolist()
    return found


def _beyond_local(
    curved: Callable[[np.ndarray], np.ndarray], way: np.ndarray, x: np.ndarray, layout: Layout
) -> np.ndarray:
    """The likelihood's curvature times `way`, less what the local sites would take up."""
    from scipy.sparse.linalg import LinearOperator, cg

    found, first, size = curved(way), layout.dimension, layout.local_size
    if not size:
        return found
    # At a mode their scale is too large, and they are too small to match.
    parts = unpacked(layout.local, x[first:]).values()
    prior = np.concatenate([np.full(one.size, 1 / (np.mean(one**2) + 1e-12)) for one in parts])

    def product(own: np.ndarray) -> np.ndarray:
        return curved(np.pad(own, (first, 0)))[first:] + prior * own

    operator = LinearOperator((size, size), product, dtype=float)
    taken = cg(operator, found[first:], rtol=0.01, maxiter=_SOLVER_STEPS)[0]
    return found - curved(np.pad(taken, (first, 0)))
