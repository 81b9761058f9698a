"""From the columns of the input to those of a model."""

from collections.abc import Iterable

from shardwise.gw import induced_prior
from shardwise.gw.columns import COLUMNS, SPINS
from shardwise.storage import Arrays


class Conversion:
    def __init__(self, modelled: Iterable[str]) -> None:
        self.modelled = set(modelled)
        self.effective: list[str] = [name for name in ("chi_eff", "chi_p") if name in self.modelled]

    @property
    def needs(self) -> list[str]:
        """The columns that the input must have."""
        wanted = self.modelled | {"mass_1", "mass_ratio", "redshift", "prior"}
        return [name for name in COLUMNS if name in wanted or (self.effective and name in SPINS)]

    def convert(self, samples: Arrays) -> Arrays:
        """The model's own columns, with `prior` as a density in those.

        What the model leaves out is uniform and isotropic, so that the evidence of all spin models
        can be compared.
        """
        found = dict(samples)
        if self.effective:
            found |= induced_prior.effective_spins(samples)
            chi_p = found["chi_p"] if "chi_p" in self.effective else None
            induced = induced_prior.isotropic_density(found["mass_ratio"], found["chi_eff"], chi_p)
            found["prior"] = samples["prior"] * induced
        tilts = sum(name in samples and name not in self.modelled for name in SPINS[2:])
        found["prior"] = found["prior"] * 2**tilts
        return {name: found[name] for name in self.columns}

    @property
    def columns(self) -> list[str]:
        """Those that `convert` gives, with `prior` last."""
        spins = self.effective or [name for name in SPINS if name in self.modelled]
        return ["mass_1", "mass_ratio", "redshift", *spins, "prior"]
