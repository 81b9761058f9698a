"""A whole population model: its components and priors, and each sample's weight under it."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from shardwise.core.fastmath import exp
from shardwise.errors import InputError
from shardwise.gw import induced_prior
from shardwise.gw.columns import COLUMNS, SPINS
from shardwise.gw.components import Component, Custom, Domain
from shardwise.gw.cosmology import Volume
from shardwise.gw.priors import Priors
from shardwise.models.base import Parameters
from shardwise.storage import Arrays


class Population:
    def __init__(self, parts: list[Component], priors: Priors, volume: Volume) -> None:
        domain = Domain(priors.bounds, volume)
        for part in parts:
            part.configure(domain)
        self.parts, self.priors, self.volume = parts, priors, volume
        self.has_custom = any(isinstance(part, Custom) for part in parts)
        self.modelled = {name for part in parts for name in part.columns}
        self.effective: list[str] = [name for name in ("chi_eff", "chi_p") if name in self.modelled]
        self._check_columns()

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

    def _check_columns(self) -> None:
        if self.effective and (self.modelled & set(SPINS) or "chi_eff" not in self.effective):
            raise InputError(
                "`gw.spin`: describe either the magnitudes and tilts, or `chi_eff` with or without "
                "`chi_p`. Remove the other."
            )
        built_in = [
            name for part in self.parts if not isinstance(part, Custom) for name in part.columns
        ]
        if twice := [name for name in built_in if built_in.count(name) > 1]:
            raise InputError(f"`gw.spin`: two of its models describe `{twice[0]}`. Keep one.")
        ratio = self.modelled & {"mass_ratio", "mass_2"}
        if not (ratio and self.modelled >= {"mass_1", "redshift"}):
            raise InputError(
                "`gw`: the components must read `mass_1`, `redshift`, and `mass_ratio` or `mass_2` "
                "from the dataset. Give each a density."
            )


def features(parts: list[Component], samples: Arrays) -> tuple[np.ndarray, list[Arrays]]:
    """The part of each sample's log-density that no parameter changes, and the rest's inputs."""
    if "mass_ratio" in samples:
        samples = samples | {"mass_2": samples["mass_1"] * samples["mass_ratio"]}
    constants, own = zip(*(part.features(samples) for part in parts), strict=True)
    return np.sum(constants, axis=0), list(own)


def weigher(
    parts: list[Component], parameters: Parameters, dtype: Any, smooth: bool = False
) -> Callable[[Any], jax.Array]:
    """A function from (constant, features) to densities, with points along a new last axis.

    One point gets no such axis, because sums over an axis of length one are not vectorised.
    """
    prepared = [part.prepare(parameters, dtype, smooth) for part in parts]
    several = len(next(iter(parameters.values()))) > 1
    if not several:
        prepared = jax.tree.map(lambda leaf: leaf[..., 0], prepared)

    def spread(leaf: jax.Array) -> jax.Array:
        return leaf[..., None] if several and leaf.dtype.kind == "f" else leaf

    def weigh(samples: Any) -> jax.Array:
        exponent, inputs = jax.tree.map(spread, samples)
        product: Any = 1.0
        for part, ready, own in zip(parts, prepared, inputs, strict=True):
            log_part, plain_part = part.factor(ready, own)
            exponent, product = exponent + log_part, product * plain_part
        return exp(exponent) * product

    return weigh
