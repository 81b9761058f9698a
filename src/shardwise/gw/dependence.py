"""Find parameters that the likelihood ignores, and parts of the prior where it is not a number."""

from collections.abc import Callable

import numpy as np

from shardwise.gw.priors import Priors

type Sums = Callable[[np.ndarray], np.ndarray]
"""From points of the standard normal to Σw, with shape (point, set)."""

# A relative change below this is rounding.
_ROUNDING = {"float32": 1e-5, "float64": 1e-10}
_PLACES = (-0.7, 5.0, -5.0, 0.7, 2.0, -2.0)
_MOST_STARTS = 16


def inert(sums_at: Sums, points: np.ndarray, sums: np.ndarray, precision: str) -> list[int]:
    """The axes along which no set's weight changes against another's.

    A factor that all sets share cancels between the events and the detected fraction.
    """
    suspects = list(range(points.shape[1]))
    usable = np.flatnonzero((sums > 0).all(axis=1))
    for number, start in enumerate(np.resize(usable, _MOST_STARTS)):
        if not suspects:
            break
        # Each start tries other places. The first nearly always clears every parameter.
        moved = np.tile(points[start], (len(suspects), 1))
        moved[np.arange(len(suspects)), suspects] = _PLACES[number % len(_PLACES)]
        with np.errstate(all="ignore"):
            change = np.ptp(np.log(sums_at(moved) / sums[start]), axis=1)
        suspects = [a for a, c in zip(suspects, change, strict=True) if c < _ROUNDING[precision]]
    return suspects


def undefined(sums_at: Sums, points: np.ndarray, sums: np.ndarray, prior: Priors) -> list[str]:
    """A note on the points with a weight that is NaN, infinite or negative, if there are any."""
    bad = _is_undefined(sums)
    if not bad.any():
        return []
    point, sound = points[bad][0], points[~bad][0]
    # To blame are the parameters that cure it, one at a time, by taking a sound point's value.
    cures = ~_is_undefined(sums_at(np.where(np.eye(len(point)), sound, point)))
    values = prior.from_normal(point)
    blamed = [name for name, cured in zip(values, cures, strict=True) if cured] or list(values)
    return [
        f"The likelihood is NaN at {bad.sum()} of {len(bad)} points tried from the prior, such as "
        f"one with {', '.join(f'{name} = {values[name]:.4g}' for name in blamed)}. A run that "
        "draws such points is untrusted. Narrow the prior, add `constraints`, or make your "
        "component's density finite and not negative there."
    ]


def _is_undefined(sums: np.ndarray) -> np.ndarray:
    return ~np.all((sums >= 0) & np.isfinite(sums), axis=1)
