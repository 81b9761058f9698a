"""Masses, redshifts and a `prior` column, from a file's own coordinates to ours.

Detector-frame masses and distances are what a detector sees. So where a file has distances, its
redshifts are worked out again under `gw.cosmology`, whichever cosmology the file was made with.
"""

from collections.abc import Sequence

import numpy as np

from shardwise.errors import InputError
from shardwise.models.gw import columns as checks
from shardwise.models.gw.cosmology import Cosmology
from shardwise.types import Arrays

type Coordinates = tuple[str, str, str]
"""In which a `prior` is a density, as `gw.injection_prior` names them."""

OURS = "mass_1_source", "mass_ratio", "redshift"
COMPONENTS = "mass_1_source", "mass_2_source", "redshift"
_DISTANCE = "luminosity_distance"
_NEAREST_HORIZON = 20.0  # in Mpc
_MOST_SCATTER = 0.02


def converted(
    where: str, columns: Arrays, labels: Sequence[str], given: Coordinates, universe: Cosmology
) -> Arrays:
    """Source-frame `mass_1`, `mass_ratio` and `redshift`, with `prior` as a density in those."""
    if _DISTANCE not in columns and (given[2] == _DISTANCE or "redshift" not in columns):
        raise checks.missing(where, given[2], labels)
    theirs, ours, stretch = _redshifts(where, columns, universe)

    def source_mass(body: int, shown: str) -> np.ndarray:
        """In the file's own source frame. A plain name is in the frame of the `prior`."""
        plain = given[0].removeprefix("mass_1")
        for suffix, frame in (("_source", "_source"), ("_detector", "_detector"), ("", plain)):
            if (mass := columns.get(f"mass_{body}{suffix}")) is not None:
                return mass if frame == "_source" else mass / (1 + theirs)
        raise checks.missing(where, shown, labels)

    mass = source_mass(1, "mass_1")
    ratio = (
        columns["mass_ratio"] if "mass_ratio" in columns else source_mass(2, "mass_ratio") / mass
    )
    shift = (1 + theirs) / (1 + ours)
    # What turns a density in each coordinate into one in ours.
    jacobians = {
        "mass_1_source": 1 / shift,
        "mass_1_detector": 1 + ours,
        "mass_ratio": 1.0,
        "mass_2_source": mass,
        "mass_2_detector": mass * (1 + theirs),
        "redshift": stretch,
        _DISTANCE: 1000 * universe.distance_slope(ours),
    }
    density = columns["prior"]
    for name in given:
        density = density * jacobians[name]
    return {"mass_1": mass * shift, "mass_ratio": ratio, "redshift": ours, "prior": density}


def _redshifts(
    where: str, columns: Arrays, universe: Cosmology
) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
    """The file's own, ours, and the derivative of the first in the second."""
    if _DISTANCE not in columns:
        return columns["redshift"], columns["redshift"], 1.0
    distance = columns[_DISTANCE] / 1000
    if "redshift" not in columns:
        checks.check(where, {_DISTANCE: distance})
        if len(distance) > 100 and 1000 * distance.max() < _NEAREST_HORIZON:
            raise InputError(
                f"{where}: no distance is above {_NEAREST_HORIZON:g}. Give them in Mpc."
            )
        ours = universe.redshift(distance)
        return ours, ours, 1.0
    theirs = checks.check(where, {"redshift": columns["redshift"]})["redshift"]
    # Two cosmologies' distances differ by a smooth factor, whose slope the Jacobian needs.
    place, usual = np.log1p(theirs), universe.distance(theirs)
    is_given = np.isfinite(excess := np.log(distance / usual))
    if not is_given.any():
        return theirs, theirs, 1.0
    degree = min(len(np.unique(place[is_given])) // 10, 4)
    curve = np.polynomial.Polynomial.fit(place[is_given], excess[is_given], degree, domain=(0, 1))
    scatter = np.median(np.abs(excess - curve(place))[is_given])
    if scatter > _MOST_SCATTER or abs(np.median(excess[is_given])) > np.log(3):
        raise InputError(
            f"{where}: the distances and redshifts disagree. Give luminosity distances in Mpc."
        )
    factor = np.exp(curve(place))
    ours = universe.redshift(np.where(is_given, distance, factor * usual))
    slope = factor * (universe.distance_slope(theirs) + usual * curve.deriv()(place) / (1 + theirs))
    return theirs, ours, universe.distance_slope(ours) / slope
