"""The whole prior: the config's and the components' own, and then the sites of NumPyro."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from shardwise.core.density import Parameters
from shardwise.errors import InputError
from shardwise.models.gw.prior.priors import Priors
from shardwise.numerics import weights
from shardwise.numerics.lattice import even_quantiles
from shardwise.program.chunks import in_chunks

if TYPE_CHECKING:
    from shardwise.models.sites import Sites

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

    def from_normal(self, x: Any, with_derived: bool = False) -> Parameters:
        """The free parameters at one point."""
        own = self.scalars.from_normal(x)
        if not self.sites:
            return own
        run = self.sites.at(x[len(own) :], own | self.scalars.fixed)
        return (
            own
            | run.values
            | {name: run.derived[name] for name in self.sites.derived * with_derived}
        )

    def log_density(self, x: Any) -> Any:
        """At one point. Without sites, also at each row of an array of NumPy."""
        count, others, found = len(self.scalars.free), {}, -self.log_kept_fraction
        if self.sites:
            run = self.sites.at(x[count:], self.scalars.from_normal(x) | self.scalars.fixed)
            others, found = run.values, found + self.sites.log_density(x[count:], run)
        return self.scalars.log_density(x[..., :count], others) + found

    def at_rows(self) -> Callable[[np.ndarray], np.ndarray]:
        if not self.sites:
            return np.errstate(all="ignore")(self.log_density)
        compiled = jax.jit(jax.vmap(lambda x: self.log_density(x)))
        return lambda rows: in_chunks(compiled, rows, 1024) if len(rows) else np.zeros(0)

    def explored(self) -> tuple[Self, np.ndarray, list[str]]:
        """Standardised and normalised, with draws from it, and the sites that leave it improper."""
        count = len(self.scalars.free)
        size = int(np.clip(_NUMBERS // len(self.axes), 1024, _DRAWS)) if self.sites else _DRAWS
        points = ndtri(even_quantiles(size, count).clip(1e-12, 1 - 1e-12))
        if self.sites:
            return self._with_sites(self.sites, points)
        with np.errstate(all="ignore"):
            kept = np.isfinite(self.scalars.log_density(points))
        self._require(kept)
        return replace(self, log_kept_fraction=float(np.log(kept.mean()))), points[kept], []

    def _with_sites(self, sites: "Sites", points: np.ndarray) -> tuple[Self, np.ndarray, list[str]]:
        def draw(x: jax.Array, key: jax.Array) -> tuple[jax.Array, jax.Array]:
            own = self.scalars.from_normal(x)
            free, run = sites.draw(key, own | self.scalars.fixed)
            allowed = self.scalars.allow(own | run.values)
            return free, jnp.where(allowed, sum(run.factors.values()), -jnp.inf)

        if sites.factors or sites.inexact or self.scalars.constraints:
            size = (
                len(points) if sites.factors or self.scalars.constraints else min(len(points), 4096)
            )
            keys = jax.random.split(jax.random.key(0), size)
            free, log_weights = map(np.asarray, jax.jit(jax.vmap(draw))(points[:size], keys))
        else:
            free = np.random.default_rng(0).standard_normal((len(points), len(sites.axes)))
            log_weights = np.zeros(len(points))
        log_weights = np.where(np.isnan(log_weights), -np.inf, log_weights)
        self._require(np.isfinite(log_weights))
        sites = sites.standardised(free)
        points = np.hstack([points[: len(free)], (free - sites.centre) / sites.spread])
        if weights.effective_size(log_weights) < _FEWEST_KEPT:  # too few to normalise it by
            best = points[np.argsort(-log_weights)[:_FEWEST_KEPT]]
            return replace(self, sites=sites), best, sites.improper or sites.factors
        kept = np.random.default_rng(0).choice(len(free), 2048, p=weights.normalise(log_weights))
        found = replace(self, sites=sites, log_kept_fraction=weights.log_mean(log_weights)[0])
        return found, points[kept], sites.improper

    def _require(self, kept: np.ndarray) -> None:
        if kept.sum() < _FEWEST_KEPT:
            spins = " (`alpha_chi` and `beta_chi` are the Beta shapes that "
            spins += "`mu_chi` and `sigma_chi` give)"
            listed = "; ".join(
                self.scalars.constraints + (self.sites.factors if self.sites else [])
            )
            raise InputError(
                f"`priors`: almost no values meet the constraints: {listed}"
                f"{spins * ('_chi' in listed)}. Change those priors."
            )
