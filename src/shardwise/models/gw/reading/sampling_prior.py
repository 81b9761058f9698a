"""The prior that an event's samples were drawn under, as a density in our coordinates."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from shardwise.models.gw.cosmology import Cosmology, cosmology
from shardwise.types import Arrays


@dataclass(frozen=True)
class SamplingPrior:
    """Spins are uniform in magnitude and isotropic."""

    distance: str
    """`euclidean`, `comoving`, `comoving_volume`, `source_frame` or `power law`."""
    origin: str
    power: float = 2.0
    cosmology: str | tuple[float, float] | None = None
    """Of a comoving prior, where the file says."""
    flat_in_chirp_mass: bool = False
    """Uniform in chirp mass and mass ratio, and not in the two masses."""

    @property
    def is_comoving(self) -> bool:
        return self.distance.startswith("comoving")

    @property
    def kind(self) -> str:
        """As `gw.sampling_prior` names it, if it can."""
        return self.distance + (", flat in chirp mass," if self.flat_in_chirp_mass else "")

    @property
    def phrase(self) -> str:
        return f"a {self.kind.replace('_', ' ')} prior from the {self.origin}"

    def is_close_to(self, other: Self) -> bool:
        """Within 1% in shape, which lets two forms of one cosmology pass."""
        if (self.kind, self.power) != (other.kind, other.power):
            return False
        redshift, universe = np.geomspace(0.01, 2, 20), cosmology("Planck15")
        grid = {"mass_1": np.ones(20), "mass_ratio": np.ones(20), "redshift": redshift}
        return bool(
            np.ptp(np.log(self.density(grid, universe) / other.density(grid, universe))) < 0.01
        )

    def density(self, samples: Arrays, universe: Cosmology) -> np.ndarray:
        """In source-frame m₁, q and z under `universe`, up to a constant."""
        mass_1, ratio, redshift = (samples[n] for n in ("mass_1", "mass_ratio", "redshift"))
        distance = universe.distance(redshift)
        if self.is_comoving or self.distance == "source_frame":
            own = cosmology(self.cosmology) if self.cosmology else universe
            z = own.redshift(distance)
            along = own.volume_slope(z) / own.distance_slope(z)
            along = along / (1 + z) if self.distance == "comoving" else along
        else:
            along = distance**self.power
        if self.distance == "source_frame":  # in the masses as well as the volume
            masses = mass_1 * ((1 + redshift) / (1 + z)) ** 2
        elif self.flat_in_chirp_mass:
            masses = (1 + redshift) * ratio**0.6 / (1 + ratio) ** 0.2
        else:
            masses = (1 + redshift) ** 2 * mass_1
        return masses * along * universe.distance_slope(redshift)
