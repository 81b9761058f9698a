"""The population likelihood with selection effects (Mandel, Farr & Gair 2019), on one shard.

Every event sample and found injection has the weight w = p(θ | Λ) / prior(θ). A shard's statistics
are Σ log L̂ᵢ over its events, the variance of that sum, and Σw and Σw² over its injections.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.core.density import Density, Parameters, Values
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.likelihood import layout
from shardwise.models.gw.likelihood.population import Population
from shardwise.models.gw.likelihood.totals import Cuts, totals
from shardwise.numerics import blocks
from shardwise.program.chunks import points_per_call
from shardwise.program.kernels import montecarlo, tiles
from shardwise.program.staging.stages import narrowed
from shardwise.types import Arrays, Json

# A shard's sampler would fall into the false peaks of a noisy estimate without this penalty.
_VARIANCE_PENALTY = 2.0
_LARGEST_LOG = 300.0  # of the injections' sum, whose square must be a number too
_MOST_WITHOUT_GRADIENTS = 30
"""Up to so many parameters, SMC and importance sampling cost less than chains."""


@dataclass(frozen=True)
class GWDensity(Density):
    population: Population
    dtype: np.dtype
    """Of each sample's weight."""
    events: int = 0
    """In the whole catalogue. Our own cut grows with them."""
    has_cuts = True

    @property
    def settings(self) -> GravitationalWaves:
        return self.population.settings

    @property
    def cuts(self) -> Cuts:
        return Cuts.of(self.settings, self.events)

    def load_to_sample(self, arrays: Arrays, meta: Json) -> Any:
        return self.load(*layout.thinned(arrays, meta))

    def load(self, arrays: Arrays, meta: Json) -> Any:
        """The shard as the kernel reads it. `index` is the sample behind each of its places."""
        sizes = arrays["sizes"]
        owner = np.repeat(np.arange(len(sizes)), sizes)
        samples, rest = self.population.stored(arrays)
        constant, inputs = self.population.staged.features(samples)
        constant = np.where(rest > -np.inf, constant + rest, -np.inf)
        # Sampling priors are known up to any constant, so each set gets a scale of its own.
        reachable = np.flatnonzero(constant != -np.inf)
        kept = np.bincount(owner[reachable], minlength=len(sizes))
        finite = np.where(np.isfinite(constant), constant, 0)
        scale = np.bincount(owner[reachable], finite[reachable], len(sizes))
        scale = scale / np.maximum(kept, 1)
        # In order of mass, neighbouring samples read neighbouring rows of a table.
        order = reachable[np.lexsort([arrays["mass_1"][reachable], owner[reachable]])]

        def with_spares(values: np.ndarray) -> np.ndarray:
            """The injections come last, after spare events that give every shard one shape."""
            return np.insert(values, [-1] * (meta["most_events"] + 1 - len(sizes)), 0, axis=0)

        index, used, block_owner = blocks.lay_out(with_spares(kept), meta["blocks"])
        index = np.append(order, 0)[index]

        def place(values: np.ndarray) -> np.ndarray:
            return narrowed(values[index], self.dtype)

        return {
            "index": index.astype(np.uint32),
            "constant": np.where(used, place(constant - scale[owner]), -np.inf),
            "features": jax.tree.map(place, inputs),
            "owner": block_owner,
            "counts": with_spares(sizes).astype(float),
            "log_scale": with_spares(scale),
            "generated": np.float64(meta["generated"]),
        }

    def constrain(self, x: jax.Array | np.ndarray) -> Parameters:
        return self.population.prior.from_normal(x)

    def report(self, x: jax.Array) -> Parameters:
        return self.population.prior.from_normal(x, with_derived=True)

    def log_prior(self, x: jax.Array) -> jax.Array:
        return self.population.prior.log_density(x)

    def normal_prior(self) -> Callable[[np.ndarray], np.ndarray] | None:
        return self._normal_prior

    @cached_property
    def _normal_prior(self) -> Callable[[np.ndarray], np.ndarray] | None:
        prior = self.population.prior
        is_small = not prior.sites or len(prior.axes) <= _MOST_WITHOUT_GRADIENTS
        return prior.at_rows() if is_small else None

    def prepare(self, parameters: Parameters) -> Any:
        """The kernel's arrays, and then the log-density of the observed sites, if there are any."""
        found = self.population.staged.prepare(parameters, self.dtype)
        if self.population.observed:
            found.append(jax.vmap(self.population.log_observed)(dict(parameters)))
        return found

    def statistics(self, prepared: Any, shard: Any) -> Values:
        found = self.from_sums(self.sums(prepared, shard), shard)
        if self.population.observed:  # each shard has the share that it has of the events
            found["log_events"] += prepared[-1] * found["events"] / self.events
        return found

    def sums(self, prepared: Any, shard: Any) -> tiles.Sums:
        """Σw, Σw² and the log of their unit, by (set, point)."""
        samples, sets = (shard["constant"], shard["features"]), len(shard["counts"])
        in_blocks = tiles.block_sums(self.population.staged.weigh, prepared, samples)
        first, second, scale = montecarlo.scaled_set_sums(in_blocks, shard["owner"], sets)
        return first, second, scale + shard["log_scale"][:, None]

    def from_sums(self, sums: tiles.Sums, shard: Any) -> Values:
        first, second, scale = sums
        counts = shard["counts"][:-1]
        log_events, variance = montecarlo.log_means(first[:-1], second[:-1], counts)
        sizes = montecarlo.effective_sizes(*jax.lax.stop_gradient((first, second)))
        # Out of range, a sound estimate would pass for a noisy one, and be cut without a word.
        is_lost = (jnp.abs(scale[-1]) > _LARGEST_LOG) & (sizes[-1] > 10)
        unit, real = jnp.where(is_lost, jnp.nan, jnp.exp(scale[-1])), counts[:, None] > 0
        return {
            "log_events": log_events + jnp.where(real, scale[:-1], 0).sum(axis=0),
            "event_variance": variance,
            "least_event_ess": jnp.where(real, sizes[:-1], jnp.inf).min(axis=0),
            "events": jnp.full_like(variance, jnp.sum(counts > 0)),
            "injection_sum": first[-1] * unit,
            "injection_squares": second[-1] * unit**2,
            "generated": jnp.full_like(variance, shard["generated"]),
        }

    def log_likelihood(self, total: Values) -> Values:
        return totals(total)

    def excess(self, values: Values) -> Any:
        return self.cuts.excess(values)

    def shard_log_likelihood(self, statistics: Values) -> Any:
        values = totals(statistics)
        return values["log_likelihood"] - _VARIANCE_PENALTY * values["variance"]

    def smooth_log_likelihood(self, parameters: Parameters, shard: Any) -> jax.Array:
        prepared = self.prepare({name: one[None] for name, one in parameters.items()})
        return self.shard_log_likelihood(self.statistics(prepared, shard))[0]

    def chunk(self, shard: Any) -> int:
        return points_per_call(8 * shard["constant"].size, on_cpu=32)
