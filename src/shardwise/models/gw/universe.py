"""The cosmology of a fit: `gw.cosmology`, or a flat one without radiation that has parameters.

Samples are then weighed in the detector frame: by the mass m₁ (1 + z) and the distance d_GW.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
import numpy as np

from shardwise.errors import InputError
from shardwise.models.gw.cosmology import Volume, cosmology, todays
from shardwise.populations.expansion import Expansion
from shardwise.types import Arrays, Parameters

if TYPE_CHECKING:
    from shardwise.models.gw.prior.joint_prior import JointPrior

LIMITS = {"H0": (5, 1000), "Om0": (0, 1), "w0": (-10, 1), "Xi0": (0.01, 100), "n": (0, 100)}


def parameters_among(names: Collection[str], taken: Collection[str]) -> list[str]:
    """An `n` is the cosmology's only beside `Xi0`.

    A `w0` that a component has `taken` is the cosmology's only beside `H0` or `Om0`.
    """
    if "Xi0" in names and "n" not in names:
        raise InputError("`Xi0` needs the exponent `n` of its propagation. Give `n` a prior.")
    others = [] if "Xi0" in names else ["n"]
    if "H0" not in names and "Om0" not in names and "w0" in taken:
        others.append("w0")
    return [name for name in LIMITS if name in names and name not in others]


@dataclass(frozen=True)
class Universe:
    name: str
    """Of the cosmology in which the samples are stored."""
    volume: Volume
    given: list[str]
    """The parameters that have a prior or a value."""
    free: list[str]

    @classmethod
    def of(cls, name: str, volume: Volume, prior: "JointPrior", taken: Collection[str]) -> Self:
        given = parameters_among([*prior.shapes, *prior.scalars.fixed], taken)
        for one in (one for one in given if prior.shapes.get(one)):
            raise InputError(f"`{one}` sets the cosmology, and must be one number. Or rename it.")
        return cls(name, volume, given, [one for one in given if one in prior.shapes])

    @property
    def is_fitted(self) -> bool:
        return bool(self.given)

    @property
    def notes(self) -> list[str]:
        if not self.is_fitted:
            return []
        held = [f"{n} = {one:g}" for n, one in self._defaults().items() if n in ("H0", "Om0", "w0")]
        rest = f", with {', '.join(held)}" if held else ""
        return [
            f"The cosmology is flat and without radiation, set by {', '.join(self.given)}{rest}."
        ]

    def log_volume(self, point: Parameters, z: Any) -> Any:
        """Of dV_c/dz / (1 + z), in Gpc³ over the whole sky."""
        if self.is_fitted:
            return self._expansion(point).log_volume(z)
        return jnp.interp(z, self.volume[0], np.log(self.volume[1])) + jnp.log(z**2 / (1 + z))

    def detected(self, samples: Arrays) -> tuple[Arrays, np.ndarray]:
        """In the detector frame, with the log of the Jacobian that their `prior` then needs."""
        own, z = cosmology(self.name), samples["redshift"]
        changed = {"mass_1": samples["mass_1"] * (1 + z), "redshift": own.distance(z)}
        return samples | changed, np.log((1 + z) * own.distance_slope(z))

    def sources(self, point: Parameters, samples: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        """Back from `detected`, which holds distances under `redshift`.

        With the log of what turns their rate into a density in the detector frame.
        """
        return self._expansion(point).sources(samples)

    def _defaults(self) -> dict[str, float]:
        hubble, matter = todays(self.name)
        every = {"H0": hubble, "Om0": matter, "w0": -1.0, "Xi0": 1.0, "n": 0.0}
        return {name: value for name, value in every.items() if name not in self.given}

    def _expansion(self, point: Parameters) -> Expansion:
        return Expansion(**self._defaults() | {name: point[name] for name in self.given})
