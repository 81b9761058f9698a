"""Find parameters that the likelihood ignores, and parts of the prior where it is not a number."""

from collections.abc import Callable

import jax
import numpy as np

from shardwise.models.gw.likelihood.population import Population
from shardwise.models.gw.prior.joint_prior import JointPrior
from shardwise.program import compiled

type Sums = Callable[[np.ndarray], np.ndarray]
"""From points of the standard normal to log Σw, with shape (point, set)."""

# A change below this is rounding.
_ROUNDING = {"float32": 3e-5, "float64": 1e-10}
_PLACES = (-0.7, 5.0, -5.0, 0.7, 2.0, -2.0)
_MOST_STARTS = 16


def inert(
    sums_at: Sums, points: np.ndarray, sums: np.ndarray, prior: JointPrior, precision: str
) -> dict[str, bool]:
    """The parameters with which no set's weight changes against another's, and if all do alike.

    A factor that all sets share cancels between the events and the detected fraction.
    """
    suspects, scaling = list(prior.shapes), set[str]()
    usable = np.flatnonzero(np.isfinite(sums).all(axis=1))
    for number, start in enumerate(np.resize(usable, _MOST_STARTS)):
        if not suspects:
            break
        # Each start tries other places. The first nearly always clears every parameter.
        moved = np.where(_axes_of(suspects, prior), _PLACES[number % len(_PLACES)], points[start])
        with np.errstate(all="ignore"):
            changes = dict(zip(suspects, sums_at(moved) - sums[start], strict=True))
            suspects = [name for name in suspects if np.ptp(changes[name]) < _ROUNDING[precision]]
        scaling |= {name for name in suspects if abs(changes[name][0]) > 10 * _ROUNDING[precision]}
    return {n: n in scaling for n in suspects if not _sets_another_prior(n, points, prior)}


def _sets_another_prior(name: str, points: np.ndarray, prior: JointPrior) -> bool:
    if not (prior.sites and (prior.sites.inexact or prior.sites.factors)):
        return False
    tried = [np.where(_axes_of([name], prior), place, points[:8]) for place in (-0.7, 0.7)]
    with np.errstate(all="ignore"):
        return not np.ptp(np.subtract(*map(prior.compiled.log_densities, tried))) < 1e-9


def is_observed(name: str, points: np.ndarray, population: Population) -> bool:
    """Whether an observed site changes with the parameter."""
    if not population.observed:
        return False
    at = compiled.jit(jax.vmap(lambda x: population.log_observed(population.prior.from_normal(x))))
    moved = _axes_of([name], population.prior)
    return not np.allclose(*(at(np.where(moved, place, points[:8])) for place in (-0.7, 0.7)))


def undefined(sums_at: Sums, points: np.ndarray, sums: np.ndarray, prior: JointPrior) -> list[str]:
    """A note on the points with a weight that is NaN, infinite or negative, if there are any."""
    bad, names = _is_undefined(sums), list(prior.shapes)
    if not bad.any():
        return []
    point, sound = points[bad][0], points[~bad][0]
    # To blame are the parameters that cure it, one at a time, by taking a sound point's value.
    cures = ~_is_undefined(sums_at(np.where(_axes_of(names, prior), sound, point)))
    values = prior.from_normal(point)
    blamed = [name for name, cured in zip(names, cures, strict=True) if cured] or names
    return [
        f"The likelihood is NaN at {bad.sum()} of {len(bad)} points tried from the prior, such as "
        f"one with {', '.join(f'{name} = {_shown(values[name])}' for name in blamed)}. A run that "
        "draws such points is untrusted. Narrow the prior, add `constraints`, or make your "
        "density finite and not negative there."
    ]


def _shown(value: np.ndarray) -> str:
    return "an array" if np.ndim(value) else f"{value:.4g}"


def _axes_of(names: list[str], prior: JointPrior) -> np.ndarray:
    return np.array(names)[:, None] == np.array(prior.axes)


def _is_undefined(sums: np.ndarray) -> np.ndarray:
    return ~np.all(sums < np.inf, axis=1)
