"""A whole population model: its components and priors, and each sample's weight under it."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.columns import SPINS
from shardwise.models.gw.components import Component, Domain
from shardwise.models.gw.conversion import Conversion
from shardwise.models.gw.cosmology import Volume, volume_slope
from shardwise.models.gw.dataset import Reading
from shardwise.models.gw.prior.joint_prior import JointPrior
from shardwise.models.gw.universe import Universe
from shardwise.populations.mixtures import selecting
from shardwise.program import digests
from shardwise.program.fingerprint import Fingerprint
from shardwise.program.staging.stages import Staged
from shardwise.types import Arrays, Parameters

if TYPE_CHECKING:
    from shardwise.models.gw.prior.sampled import Model, Sites

LEFT_OUT = "sub-population left out"
"""A column that holds its index, or −1 for none. A part is the whole less the rest, which also
holds for a mixture within another, or beside a further term."""


@dataclass(frozen=True)
class Population:
    settings: GravitationalWaves
    parts: list[Component]
    prior: JointPrior
    universe: Universe
    modelled: list[str]
    """The columns that it reads."""
    subpopulations: list[str]
    as_written: bool = False
    """Whether its operations are only sorted into stages, and none is rewritten."""
    log_offset: float = 0.0
    """Taken from the log of the rate, to keep the sums within the range of numbers."""
    is_partial: bool = False
    """Whether each sample's weight lacks the sub-population that its column `LEFT_OUT` names."""

    @cached_property
    def conversion(self) -> Conversion:
        return Conversion(self.modelled, self.settings.columns)

    @property
    def _columns(self) -> list[str]:
        return self.conversion.columns[:-1] + ([LEFT_OUT] if self.is_partial else [])

    @property
    def source(self) -> str:
        """The file of the user's own code, if there is any."""
        return next((part.source for part in self.parts if part.source), "")

    def log_rate(self, point: Parameters, samples: dict[str, Any]) -> Any:
        """Per comoving volume and source-frame time, at one point of the free parameters."""
        dataset = Reading(samples | {"mass_2": samples["mass_1"] * samples["mass_ratio"]})
        return _log_rate(self.parts, point | self.prior.scalars.fixed, dataset) - self.log_offset

    def log_weight(self, point: Parameters, samples: dict[str, Any]) -> Any:
        """All that a parameter can change of the weights of samples as `stored` gives them."""
        with self._without(samples[LEFT_OUT]) if self.is_partial else nullcontext():
            return self._log_weight(point, samples)

    def _without(self, index: Any) -> AbstractContextManager[Any]:
        def others(parts: dict[str, Any]) -> dict[str, Any]:
            is_out = {name: index == self.subpopulations.index(name) for name in parts}
            return {name: jnp.where(is_out[name], -jnp.inf, one) for name, one in parts.items()}

        return selecting(others)

    def _log_weight(self, point: Parameters, samples: dict[str, Any]) -> Any:
        if not self.universe.is_fitted:
            return self.log_rate(point, samples)
        sources, log_measure = self.universe.sources(point | self.prior.scalars.fixed, samples)
        found = self.log_rate(point, sources) + log_measure
        return jnp.where(sources["redshift"] <= self.settings.z_max, found, -jnp.inf)

    @property
    def observed(self) -> list[str]:
        """The sites of its code that are further data."""
        return self.prior.sites.observed if self.prior.sites else []

    def log_observed(self, point: Parameters) -> Any:
        """Their part of the log-likelihood."""
        if not (self.prior.sites and self.observed):
            return 0.0
        run = self.prior.sites.given(point | self.prior.scalars.fixed)
        return sum(map(run.log_density, self.observed))

    def stored(self, arrays: Arrays) -> tuple[Arrays, np.ndarray]:
        """A shard's samples for `log_weight`, and the rest of their weights' logarithms."""
        samples, z = {name: arrays[name] for name in self._columns}, arrays["redshift"]
        if self.universe.is_fitted:
            samples, rest = self.universe.detected(samples)
        else:
            volume = np.log(volume_slope(self.universe.volume, z) / (1 + z))
            rest = np.where(z <= self.settings.z_max, volume, -np.inf)
        if least := self.settings.min_mass:
            # The events were selected by their mass, so samples and injections are too.
            rest = np.where(arrays["mass_1"] * arrays["mass_ratio"] >= least, rest, -np.inf)
        return samples, rest - np.log(arrays["prior"])

    @cached_property
    def staged(self) -> Staged:
        """Of `log_weight`."""
        return self._staged(self.log_weight)

    @cached_property
    def staged_rate(self) -> Staged:
        """Of `log_rate`. If there are sub-populations, it reads the column `LEFT_OUT` too."""
        if not self.subpopulations:
            return self._staged(self.log_rate) if self.universe.is_fitted else self.staged

        def log_rate(point: Parameters, samples: dict[str, Any]) -> Any:
            with self._without(samples[LEFT_OUT]):
                return self.log_rate(point, samples)

        return self._staged(log_rate, [LEFT_OUT])

    def fingerprint(self) -> Fingerprint:
        """Of all that it computes, with every number that it reads, wherever that came from."""
        return Fingerprint([(self._jaxpr, range(len(self._jaxpr.outvars)))])

    def digests(self) -> list[str]:
        """Likewise, but exact."""
        return digests.of_outputs(self._jaxpr)

    @cached_property
    def _jaxpr(self) -> Any:
        def everything(x: jax.Array, samples: dict[str, Any]) -> Any:
            point, *rest = self.prior.at(x)
            return point, rest, self.log_rate(point, samples), self.log_observed(point)

        typical = dict(Reading.typical(self.settings))
        return jax.make_jaxpr(everything)(np.zeros(len(self.prior.axes)), typical)

    def _staged(self, function: Callable[..., Any], more: Collection[str] = ()) -> Staged:
        columns = [*self._columns, *more]
        return Staged(function, self.prior.shapes, columns, as_written=self.as_written)


def sites_of(
    settings: GravitationalWaves, parts: list[Component], given: Collection[str]
) -> "Sites | None":
    """Those that are not among the `given` parameters."""
    if not (own := [part for part in parts if part.has_sites]):
        return None
    from shardwise.models.gw.prior.sampled import Sites  # NumPyro is slow to import

    names = [*given, *(name for part in own for name in part.priors)]
    return Sites.of(_summed(own), names, Reading.typical(settings), own[0].source)


def configured(
    settings: GravitationalWaves, parts: list[Component], prior: JointPrior, volume: Volume
) -> Universe:
    taken = [name for part in parts for name in part.limits]
    universe = Universe.of(settings.cosmology, volume, prior, taken)
    for part in parts:
        part.configure(Domain(prior.scalars.bounds, universe, parts))
    return universe


def traced(
    settings: GravitationalWaves, parts: list[Component], prior: JointPrior, volume: Volume
) -> Population:
    """Finds out what the components read."""
    universe, typical = configured(settings, parts, prior, volume), Reading.typical(settings)
    read: set[str] = set()
    names: list[str] = []

    def noted(own: dict[str, Any]) -> dict[str, Any]:
        names.extend(own)
        return own

    def log_rate(point: Parameters, *columns: Any) -> Any:
        dataset = Reading(dict(zip(typical, columns, strict=True)))
        with selecting(noted):
            found = _log_rate(parts, point | prior.scalars.fixed, dataset)
        read.update(dataset.read)
        return found

    point = {name: np.ones(shape) for name, shape in prior.shapes.items()}
    program = jax.make_jaxpr(log_rate)(point, *typical.values()).jaxpr
    used = {id(var) for eqn in program.eqns for var in eqn.invars}  # through a copy of the dataset
    read |= {
        n for n, var in zip(typical, program.invars[len(point) :], strict=True) if id(var) in used
    }
    _check_columns(settings, read)
    return Population(settings, parts, prior, universe, sorted(read), list(dict.fromkeys(names)))


def _summed(parts: list[Component]) -> "Model":
    def model(point: Parameters, dataset: Any) -> Any:
        first, *others = (part.log_rate(point, dataset) for part in parts)
        return sum(others, first)

    return model


def _log_rate(parts: list[Component], point: Parameters, dataset: Reading) -> Any:
    if not any(part.has_sites for part in parts):
        return _summed(parts)(point, dataset)
    from shardwise.models.gw.prior.sampled import with_values

    return with_values(_summed(parts), point, dataset)


def _check_columns(settings: GravitationalWaves, read: set[str]) -> None:
    if read & {"chi_eff", "chi_p"} and read & set(SPINS):
        raise InputError(
            f"`gw.{'population' if settings.population else 'spin'}`: describe either the "
            "magnitudes and tilts, or `chi_eff` and `chi_p`. Remove the other."
        )
    if not (
        settings.population or (read & {"mass_ratio", "mass_2"} and read >= {"mass_1", "redshift"})
    ):
        raise InputError(
            "`gw`: the components must read `mass_1`, `redshift`, and `mass_ratio` or `mass_2` "
            "from the dataset. Give each a density."
        )
