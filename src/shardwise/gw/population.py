"""A whole population model: its components and priors, and each sample's weight under it."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from shardwise.errors import InputError
from shardwise.gw.columns import SPINS
from shardwise.gw.components import Component, Custom, Domain
from shardwise.gw.conversion import Conversion
from shardwise.gw.cosmology import Volume
from shardwise.gw.priors import Priors
from shardwise.model.density import Parameters
from shardwise.numerics.fastmath import exp
from shardwise.storage import Arrays


class Population(Conversion):
    def __init__(self, parts: list[Component], priors: Priors, volume: Volume) -> None:
        domain = Domain(priors.bounds, volume)
        for part in parts:
            part.configure(domain)
        self.parts, self.priors, self.volume = parts, priors, volume
        self.has_custom = any(isinstance(part, Custom) for part in parts)
        super().__init__(name for part in parts for name in part.columns)
        self._check_columns()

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


def prepare(
    parts: list[Component], parameters: Parameters, dtype: Any, smooth: bool = False
) -> list[Any]:
    """Each component's coefficients and tables, with the points along the last axis."""
    return [part.prepare(parameters, dtype, smooth) for part in parts]


def count_points(prepared: list[Any]) -> int:
    return int(jax.tree.leaves(prepared)[0].shape[-1])


def weigher(parts: list[Component], prepared: list[Any]) -> Callable[[Any], jax.Array]:
    """A function from (constant, features) to densities, with points along a new last axis.

    One point gets no such axis, because sums over an axis of length one are not vectorised.
    """
    several = count_points(prepared) > 1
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
