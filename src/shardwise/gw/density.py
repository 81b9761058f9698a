"""The population likelihood with selection effects (Mandel, Farr & Gair 2019), on one shard.

Every event sample and found injection has the weight w = p(θ | Λ) / prior(θ). A shard's statistics
are Σ log L̂ᵢ over its events, the variance of that sum, and Σw and Σw² over its injections.
Each event, and the injections, are summed as two halves, whose disagreement the verdict uses.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.config import GravitationalWaves
from shardwise.gw import layout
from shardwise.gw.population import Population, count_points, features, prepare, weigher
from shardwise.gw.totals import excess, totals
from shardwise.model.density import Density, Parameters, Values
from shardwise.numerics import blocks, montecarlo
from shardwise.numerics.chunks import points_per_call
from shardwise.storage import Arrays, Json

# A shard's sampler would fall into the false peaks of a noisy estimate without this penalty.
_VARIANCE_PENALTY = 2.0
# Densities are mostly far below one, so this centres the weights' squares in float32's range.
_LOG_BOOST = 10.0
_LIGHT = 16.0


@dataclass(frozen=True)
class GWDensity(Density):
    settings: GravitationalWaves
    population: Population
    log_kept_fraction: float = 0.0
    """How much of the prior's box the constraints keep."""
    exact: bool = False

    @property
    def dtype(self) -> np.dtype:
        double = self.exact or self.population.has_custom
        return np.dtype("float64" if double else self.settings.precision)

    def load_to_sample(self, arrays: Arrays, meta: Json) -> Any:
        return self.load(*layout.thinned(arrays, meta))

    def load(self, arrays: Arrays, meta: Json) -> Any:
        """The shard as the kernel reads it. `index` is the sample behind each of its places."""
        sizes = arrays["sizes"]
        halves = layout.halves(sizes)
        half = np.repeat(np.arange(halves.size), halves.ravel())
        owner = half // 2
        samples = {name: arrays[name] for name in self.population.columns}
        constant, inputs = features(self.population.parts, samples)
        constant -= np.log(arrays["prior"])
        # Sampling priors are known up to any constant, so each set gets a scale of its own.
        reachable = np.flatnonzero(np.isfinite(constant))
        kept = np.bincount(half[reachable], minlength=halves.size).reshape(-1, 2)
        scale = np.bincount(owner[reachable], constant[reachable], len(sizes))
        scale = scale / np.maximum(kept.sum(axis=1), 1) - _LOG_BOOST
        # In order of mass, neighbouring samples read neighbouring table rows, and light
        # secondaries, which need a taper, share few tiles.
        keys = arrays["mass_1"], arrays["mass_1"] * arrays["mass_ratio"] > _LIGHT, half
        order = reachable[np.lexsort([key[reachable] for key in keys])]

        def with_spares(values: np.ndarray) -> np.ndarray:
            """The injections come last, after spare events that give every shard one shape."""
            return np.insert(values, [-1] * (meta["most_events"] + 1 - len(sizes)), 0, axis=0)

        index, used, block_owner = blocks.lay_out(with_spares(kept).ravel(), meta["blocks"])
        index = np.append(order, 0)[index]

        def place(values: np.ndarray) -> np.ndarray:
            return values[index].astype(self.dtype if values.dtype.kind == "f" else values.dtype)

        return {
            "index": index.astype(np.uint32),
            "constant": np.where(used, place(constant - scale[owner]), -np.inf),
            "features": jax.tree.map(place, inputs),
            "owner": block_owner,
            "counts": with_spares(halves).astype(float),
            "log_scale": with_spares(scale),
            "generated": np.float64(meta["generated"]),
        }

    def constrain(self, x: jax.Array | np.ndarray) -> Parameters:
        return self.population.priors.from_normal(x)

    def log_prior(self, x: jax.Array) -> jax.Array:
        return self.population.priors.log_density(x) - self.log_kept_fraction

    def normal_prior(self) -> Callable[[np.ndarray], np.ndarray]:
        log_density = np.errstate(all="ignore")(self.population.priors.log_density)
        return lambda points: log_density(points) - self.log_kept_fraction

    def prepare(self, parameters: Parameters, smooth: bool = False) -> Any:
        complete = self.population.priors.with_fixed(parameters)
        return prepare(self.population.parts, complete, self.dtype, smooth)

    def statistics(self, prepared: Any, shard: Any) -> Values:
        return self.from_sums(self.half_sums(self.block_sums(prepared, shard), shard), shard)

    def block_sums(self, prepared: Any, shard: Any) -> tuple[jax.Array, jax.Array]:
        return montecarlo.block_sums(
            weigher(self.population.parts, prepared),
            (shard["constant"], shard["features"]),
            count_points(prepared),
            # A user's function may normalise itself on a grid, which each tile would repeat.
            tiled=not self.population.has_custom,
        )

    def half_sums(self, sums: tuple[jax.Array, jax.Array], shard: Any) -> tuple[Any, Any]:
        """Σw and Σw², with shape (set, half, point), before each set's `log_scale`."""
        first, second = montecarlo.set_sums(sums, shard["owner"], shard["counts"].size)
        return first.reshape(-1, 2, first.shape[1]), second.reshape(-1, 2, first.shape[1])

    def from_sums(self, sums: tuple[jax.Array, jax.Array], shard: Any) -> Values:
        first, second = (part.sum(axis=1) for part in sums)
        counts, scale = shard["counts"][:-1].sum(axis=1), jnp.exp(shard["log_scale"][-1])
        log_events, variance = montecarlo.log_means(first[:-1], second[:-1], counts)
        sizes = montecarlo.effective_sizes(*jax.lax.stop_gradient((first[:-1], second[:-1])))
        return {
            "log_events": log_events + shard["log_scale"][:-1].sum(),
            "event_variance": variance,
            "least_event_ess": jnp.where(counts[:, None] > 0, sizes, jnp.inf).min(axis=0),
            "events": jnp.full_like(variance, jnp.sum(counts > 0)),
            "injection_sum": first[-1] * scale,
            "injection_squares": second[-1] * scale**2,
            "generated": jnp.full_like(variance, shard["generated"]),
        }

    def log_likelihood(self, total: Values) -> Values:
        return totals(total)

    def excess(self, values: Values) -> Any:
        return excess(self.settings, values)

    def shard_log_likelihood(self, statistics: Values) -> Any:
        values = totals(statistics)
        return values["log_likelihood"] - _VARIANCE_PENALTY * values["variance"]

    def smooth_log_likelihood(self, parameters: Parameters, shard: Any) -> jax.Array:
        prepared = self.prepare({name: one[None] for name, one in parameters.items()}, smooth=True)
        return self.shard_log_likelihood(self.statistics(prepared, shard))[0]

    def chunk(self, shard: Any) -> int:
        each = 64 if self.population.has_custom else 8
        return points_per_call(each * shard["constant"].size, on_cpu=self.points_per_call)

    @property
    def points_per_call(self) -> int:
        return 4 if self.population.has_custom else 32
