"""The spins that a file holds: magnitudes and tilts, aligned components, or effective spins.

Of the last two, χ_eff and χ_p are kept. Their part of `prior` is then stored over their density
under uniform, isotropic spins, and `Conversion` puts back that of the spins which a model reads.
"""

from collections.abc import Sequence

import numpy as np

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw import columns as checks
from shardwise.models.gw.induced_prior import isotropic_density
from shardwise.types import Arrays

_ALIGNED = ("spin_1z", "spin_2z")


def spherical(columns: Arrays) -> Arrays:
    """Whichever magnitudes and tilts the columns give."""
    spins: Arrays = {}
    for i in "12":
        if all(f"spin_{i}{axis}" in columns for axis in "xyz"):
            size = np.sqrt(sum(columns[f"spin_{i}{axis}"] ** 2 for axis in "xyz"))
            cosine = columns[f"spin_{i}z"] / np.where(size > 0, size, 1)
            spins |= {f"a_{i}": size, f"cos_tilt_{i}": cosine}
        if f"tilt_{i}" in columns:
            angle = columns[f"tilt_{i}"]
            # An angle in degrees must not wrap around to a plausible cosine.
            spins[f"cos_tilt_{i}"] = np.where(
                np.abs(angle - np.pi / 2) < 1.571, np.cos(angle), np.nan
            )
        spins |= {name: columns[name] for name in (f"a_{i}", f"cos_tilt_{i}") if name in columns}
    return spins


def held(columns: Arrays) -> tuple[Arrays, Arrays]:
    """The magnitudes and tilts; and, if those are not whole, the aligned and effective spins."""
    spins = spherical(columns)
    if len(spins) == len(checks.SPINS):
        # Converters give magnitudes and tilts to aligned spins too, where they have no density.
        along = {f"spin_{i}z": spins[f"a_{i}"] * spins[f"cos_tilt_{i}"] for i in "12"}
        is_aligned = np.allclose(np.abs([*along.values()]), [spins["a_1"], spins["a_2"]], 1e-9, 0)
        if not (is_aligned and np.any([*along.values()])):
            return spins, {}
        spins, columns = {}, columns | along
    names = (*_ALIGNED, *checks.EFFECTIVE)
    return spins, {name: columns[name] for name in names if np.any(columns.get(name, 0))}


def of_file(
    where: str,
    columns: Arrays,
    labels: Sequence[str],
    ratio: np.ndarray,
    settings: GravitationalWaves,
    key: str,
    has_prior: bool,
) -> tuple[Arrays, np.ndarray | float]:
    """The spins to store, and the factor that `prior` needs. `key` is the setting that applies."""
    (spins, others), stated = held(columns), getattr(settings, key)
    if not others or (not stated and (spins or not has_prior)):
        return spins, 1.0
    if not stated:
        raise InputError(
            f"{where}: it has {', '.join(others)} and no tilts, so it is unclear how the spins "
            f"were drawn. Set `gw.{key}: included` if the file's density is one in those too. "
            f"Otherwise name their distribution there: {checks.SPIN_PRIORS}."
        )
    kind, largest = (stated, 1.0) if isinstance(stated, str) else next(iter(stated.items()))
    aligned = [others[name] for name in _ALIGNED if name in others]
    if len(aligned) == 1 or not (aligned or "chi_eff" in others):
        raise InputError(
            f"{where}: `gw.{key}` is for `chi_eff`, or for the aligned spins of both bodies, but "
            f"only {', '.join(others)} can be other than 0. It has {checks.listed(labels)}."
        )
    for name, values in others.items():
        checks.check(where, {name: values})
        if np.abs(values).max() > 1.001 * largest:
            raise InputError(
                f"{where}: `{name}` reaches {np.abs(values).max():.3g}, beyond the largest spin of "
                f"`gw.{key}`, {largest:g}. Correct either."
            )
    effective = {name: others[name] for name in checks.EFFECTIVE if name in others}
    if aligned:
        effective["chi_eff"] = (aligned[0] + ratio * aligned[1]) / (1 + ratio)
    if kind == "included":
        if not has_prior:
            raise InputError(
                f"{where}: `gw.{key}` says `included`, but no `prior` column is read from this "
                f"file. Name the distribution: {checks.SPIN_PRIORS}."
            )
        if aligned and others.keys() - set(_ALIGNED):
            raise InputError(
                f"{where}: its `prior` cannot be a density in all of {', '.join(others)}. Remove "
                "the spin columns that it is not one in."
            )
        if aligned:  # one component of an isotropic spin has the density −½ ln |z|
            return effective, 4 / np.prod(np.log(np.clip(np.abs(aligned), 1e-30, 1 - 1e-9)), axis=0)
    elif kind != "isotropic":
        effective.pop("chi_p", None)
    ratio = np.minimum(ratio, 1 / ratio)
    if (kind, largest) == ("isotropic", 1):
        return effective, 1.0
    scaled = {name: values / largest for name, values in effective.items()}
    drawn = _density(kind, ratio, scaled) / largest ** len(scaled)
    return effective, drawn / _density("isotropic", ratio, effective)


def _density(kind: str, ratio: np.ndarray, effective: Arrays) -> np.ndarray | float:
    """Of the effective spins at a given mass ratio, if the largest spin is 1."""
    if kind == "isotropic":
        return isotropic_density(ratio, effective["chi_eff"], effective.get("chi_p"))
    if kind == "uniform_aligned":  # the sum of two uniform numbers has a trapezium
        fall = (1 - np.abs(effective["chi_eff"])) * (1 + ratio) / (2 * ratio)
        return (1 + ratio) / 2 * np.clip(fall, 1e-9, 1)
    return 0.5 if kind == "uniform_chi_eff" else 1.0
