"""The whole prior: the config's and the components' own, and then the sites of NumPyro."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr
from scipy.special import ndtri

from shardwise.core.density import Prior
from shardwise.errors import InputError
from shardwise.models.gw.prior.priors import Priors
from shardwise.numerics import weights
from shardwise.numerics.lattice import even_quantiles
from shardwise.program import compiled
from shardwise.types import Parameters

if TYPE_CHECKING:
    from shardwise.models.gw.prior.sampled import Sites

_MOST_WITHOUT_GRADIENTS = 30
"""Up to so many parameters, SMC and importance sampling cost less than chains."""
_FEWEST_KEPT = 500
_DRAWS, _NUMBERS = 2**17, 2**21


@dataclass(frozen=True)
class JointPrior:
    scalars: Priors
    sites: "Sites | None" = None
    log_kept_fraction: float = 0.0
    """How much of the prior the constraints and factors keep."""

    @property
    def shapes(self) -> dict[str, list[int]]:
        return {name: [] for name in self.scalars.free} | (self.sites.shapes if self.sites else {})

    @property
    def axes(self) -> list[str]:
        return self.scalars.free + (self.sites.axes if self.sites else [])

    @cached_property
    def compiled(self) -> Prior:
        is_small = not self.sites or len(self.axes) <= _MOST_WITHOUT_GRADIENTS
        return Prior(compiled.trace(self.at, np.zeros(len(self.axes))), is_normal=is_small)

    def from_normal(self, x: Any) -> Parameters:
        """The free parameters at one point. Without sites, also at each row of NumPy's array."""
        return self.compiled.constrain(x) if self.sites else self.scalars.from_normal(x)

    def at(self, x: jax.Array) -> tuple[Parameters, Parameters, Parameters]:
        """As `Prior.function`."""
        # Without the barrier, XLA would write the quantiles' formula out again for each use.
        quantiles = jax.lax.optimization_barrier(ndtr(x[: len(self.scalars.free)]))
        own, derived, terms = self.scalars.from_uniform(quantiles), {}, {}
        count, constant = len(own), -self.log_kept_fraction
        if self.sites:
            run = self.sites.at(x[count:], own | self.scalars.fixed)
            derived = {name: run.trace[name]["value"] for name in self.sites.derived}
            own, terms = own | run.values, self.sites.log_densities(run)
            constant += self.sites.log_stretch
        return own, derived, terms | {"": self.scalars.log_density(x[:count], own) + constant}

    def explored(self, seed: int = 0) -> tuple[Self, np.ndarray, list[str]]:
        """Standardised and normalised, with draws from it, and the sites that leave it improper."""
        count = len(self.scalars.free)
        size = int(np.clip(_NUMBERS // len(self.axes), 1024, _DRAWS)) if self.sites else _DRAWS
        points = ndtri(even_quantiles(size, count).clip(1e-12, 1 - 1e-12))
        if self.sites:
            return self._with_sites(self.sites, points, seed)
        with np.errstate(all="ignore"):
            kept = np.isfinite(self.scalars.log_density(points))
        self._require(kept)
        return replace(self, log_kept_fraction=float(np.log(kept.mean()))), points[kept], []

    def _with_sites(
        self, sites: "Sites", points: np.ndarray, seed: int
    ) -> tuple[Self, np.ndarray, list[str]]:
        def draw(x: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            own = self.scalars.from_normal(x)
            free, run = sites.draw(key, own | self.scalars.fixed)
            allowed = self.scalars.allow(own | run.values)
            return free, jnp.where(allowed, sum(map(run.log_density, sites.factors)), -jnp.inf)

        if sites.factors or sites.inexact or self.scalars.constraints:
            size = (
                len(points) if sites.factors or self.scalars.constraints else min(len(points), 4096)
            )

            def draws(points: jax.Array, seed: jax.Array) -> Any:
                return jax.vmap(draw)(points, jax.random.split(jax.random.key(seed), size))

            free, log_weights = map(np.asarray, compiled.jit(draws)(points[:size], np.uint32(seed)))
        else:
            free = np.random.default_rng(seed).standard_normal((len(points), len(sites.axes)))
            log_weights = np.zeros(len(points))
        log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights)
        self._require(np.isfinite(log_weights))
        sites = sites.standardised(free)
        points = np.hstack([points[: len(free)], (free - sites.centre) / sites.spread])
        if weights.effective_size(log_weights) < _FEWEST_KEPT:  # too few to normalise it by
            best = points[np.argsort(-log_weights)[:_FEWEST_KEPT]]
            return replace(self, sites=sites), best, sites.improper or sites.factors
        kept = np.random.default_rng(seed).choice(len(free), 2048, p=weights.normalise(log_weights))
        found = replace(self, sites=sites, log_kept_fraction=weights.log_mean(log_weights)[0])
        return found, points[kept], sites.improper

    def _require(self, kept: np.ndarray) -> None:
        if kept.sum() < _FEWEST_KEPT:
            listed = "; ".join(
                self.scalars.constraints + (self.sites.factors if self.sites else [])
            )
            if "_chi" in listed:
                listed += " (`alpha_chi` and `beta_chi` are the Beta shapes that "
                listed += "`mu_chi` and `sigma_chi` give)"
            raise InputError(
                f"`priors`: almost no values meet the constraints: {listed}. Change those priors."
            )
