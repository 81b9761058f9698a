"""From the columns of the input to those of a model."""

import zlib
from collections.abc import Iterable, Mapping

import numpy as np

from shardwise.io.config import Column, Prior
from shardwise.models.gw import induced_prior
from shardwise.models.gw.columns import COLUMNS, EFFECTIVE, SPINS
from shardwise.models.gw.prior import priors
from shardwise.types import Arrays


class Conversion:
    def __init__(self, modelled: Iterable[str], stated: Mapping[str, Column]) -> None:
        self.modelled = set(modelled)
        self.effective: list[str] = [name for name in EFFECTIVE if name in self.modelled]
        self.extra = {name: one for name, one in stated.items() if name in self.modelled}

    @property
    def needs(self) -> list[str]:
        """The columns that the input must have, besides those of `gw.columns`.

        Magnitudes and tilts serve for the effective spins.
        """
        wanted = self.modelled | {"mass_1", "mass_ratio", "redshift", "prior"}
        return [name for name in COLUMNS if name in wanted]

    def convert(self, samples: Arrays, *, of_injections: bool = False) -> Arrays:
        """The model's own columns, with `prior` as a density in those.

        What the model leaves out is uniform and isotropic, so that the evidence of all spin models
        can be compared.
        """
        found = self.with_extra(samples, of_injections=of_injections)
        if self.effective:
            if "chi_eff" not in samples:
                found |= induced_prior.effective_spins(samples)
            own = (found[name] if name in self.effective else None for name in EFFECTIVE)
            found["prior"] = found["prior"] * induced_prior.isotropic_density(
                found["mass_ratio"], *own
            )
        tilts = sum(name in samples and name not in self.modelled for name in SPINS[2:])
        found["prior"] = found["prior"] * 2**tilts
        return {name: found[name] for name in self.columns}

    def with_extra(self, samples: Arrays, *, of_injections: bool = False) -> Arrays:
        """With a value of each further column, and `prior` as a density in those too."""
        found, rng = dict(samples), np.random.default_rng(zlib.crc32(samples["mass_1"].tobytes()))
        for name, column in self.extra.items():
            drawn = column.selection if of_injections else column.sampling_prior
            if drawn == "ignored" and isinstance(drawn := column.sampling_prior, Prior):
                # Any value would have been found as well, so each injection is given one.
                found[name] = priors.quantile(
                    drawn, [*drawn.terms], rng.random(len(found["prior"]))
                )
            if isinstance(drawn, Prior):
                found["prior"] = found["prior"] * priors.density(drawn, found[name])
        return found

    def without_extra(self, samples: Arrays, *, of_injections: bool = False) -> Arrays:
        """From a `prior` that is a density in every column, to the one that a file would hold."""
        flat = samples | {"prior": np.ones(len(samples["prior"]))}
        stated = self.with_extra(flat, of_injections=of_injections)["prior"]
        return samples | {"prior": samples["prior"] / stated}

    @property
    def columns(self) -> list[str]:
        """Those that `convert` gives, with `prior` last."""
        spins = self.effective or [name for name in SPINS if name in self.modelled]
        return ["mass_1", "mass_ratio", "redshift", *spins, *self.extra, "prior"]
