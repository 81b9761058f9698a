"""The population likelihood with selection effects (Mandel, Farr & Gair 2019), on one shard.

Every event sample and found injection has the weight w = p(θ | Λ) / prior(θ). A shard's statistics
are Σ log L̂ᵢ over its events, the variance of that sum, and Σw and Σw² over its injections.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.stats import norm

from shardwise.core import montecarlo
from shardwise.gw import components, priors
from shardwise.gw.totals import totals
from shardwise.models.base import Density, Parameters
from shardwise.settings import GravitationalWaves, Prior
from shardwise.storage import Arrays, Json

_POINTS_PER_CALL = 32
# Shard chains would fall into the false peaks of a noisy estimate without this penalty.
_VARIANCE_PENALTY = 2.0


class GWDensity(Density):
    def __init__(
        self,
        settings: GravitationalWaves,
        prior: dict[str, Prior],
        volume: tuple[np.ndarray, np.ndarray],
        *,
        log_kept_fraction: float = 0.0,
        exact: bool = False,
    ) -> None:
        """`log_kept_fraction` is how much of the prior's box the constraints keep."""
        domain = components.Domain({name: one.bounds for name, one in prior.items()}, *volume)
        self.components = [part(domain) for part in components.chosen(settings)]
        self.prior = prior
        self.dtype = np.dtype("float64" if exact else settings.precision)
        self.log_kept_fraction = log_kept_fraction

    def load(self, arrays: Arrays, meta: Json) -> Any:
        """`arrays` holds the events' samples and then the injections, with `sizes` of each set."""
        sizes = arrays["sizes"]
        owner = np.repeat(np.arange(len(sizes)), sizes)
        constants, features = zip(*(part.features(arrays) for part in self.components), strict=True)
        constant = np.sum(constants, axis=0) - np.log(arrays["prior"])
        # Sampling priors are known up to any constant. Scale each set's weights to be near one.
        reachable = np.flatnonzero(np.isfinite(constant))
        kept = np.bincount(owner[reachable], minlength=len(sizes))
        scale = np.bincount(owner[reachable], constant[reachable], len(sizes)) / np.maximum(kept, 1)
        # In order of mass, neighbouring samples read neighbouring table rows.
        order = reachable[np.lexsort((arrays["mass_1"][reachable], owner[reachable]))]

        # The injections come last, after spare events that give every shard the same shape.
        spare = np.zeros(meta["most_events"] - (len(sizes) - 1), dtype=int)
        set_sizes = [*kept[:-1], *spare, kept[-1]]
        index, used, block_owner = montecarlo.lay_out(set_sizes, meta["blocks"])
        index = order[index]

        def place(values: np.ndarray) -> np.ndarray:
            return values[index].astype(self.dtype if values.dtype.kind == "f" else values.dtype)

        return {
            "constant": np.where(used, place(constant - scale[owner]), -np.inf),
            "features": jax.tree.map(place, list(features)),
            "owner": block_owner,
            "counts": np.concatenate([sizes[:-1], spare]).astype(float),
            "log_event_scale": scale[:-1].sum(),
            "injection_scale": np.exp(scale[-1]),
            "generated": np.float64(meta["generated"]),
        }

    def constrain(self, x: jax.Array) -> Parameters:
        return priors.from_normal(self.prior, x)

    def log_prior(self, x: jax.Array) -> jax.Array:
        parameters = priors.with_fixed(self.prior, self.constrain(x))
        allowed = jnp.all(jnp.array([part.allows(parameters) for part in self.components]))
        return jnp.where(allowed, norm.logpdf(x).sum() - self.log_kept_fraction, -jnp.inf)

    def statistics(
        self, parameters: Parameters, shard: Any, smooth: bool = False
    ) -> dict[str, jax.Array]:
        return self.from_sums(self.weight_sums(parameters, shard, smooth), shard)

    def from_sums(self, sums: tuple[jax.Array, jax.Array], shard: Any) -> dict[str, jax.Array]:
        first, second = sums
        log_events, variance = montecarlo.log_means(first[:-1], second[:-1], shard["counts"])
        return {
            "log_events": log_events + shard["log_event_scale"],
            "event_variance": variance,
            "events": jnp.full_like(variance, jnp.sum(shard["counts"] > 0)),
            "injection_sum": first[-1] * shard["injection_scale"],
            "injection_squares": second[-1] * shard["injection_scale"] ** 2,
            "generated": jnp.full_like(variance, shard["generated"]),
        }

    def weight_sums(
        self, parameters: Parameters, shard: Any, smooth: bool = False
    ) -> tuple[jax.Array, jax.Array]:
        parameters = priors.with_fixed(self.prior, parameters)
        prepared = [part.prepare(parameters, self.dtype, smooth) for part in self.components]
        points = len(next(iter(parameters.values())))
        if points == 1:  # sums over arrays whose last axis has length one are not vectorised
            prepared = jax.tree.map(lambda leaf: leaf[..., 0], prepared)

        def spread(leaf: jax.Array) -> jax.Array:
            return leaf[..., None] if points > 1 and leaf.dtype == self.dtype else leaf

        def weigh(tile: Any) -> jax.Array:
            exponent, features = jax.tree.map(spread, tile)
            product: Any = 1.0
            for part, ready, own in zip(self.components, prepared, features, strict=True):
                log_part, plain_part = part.factor(ready, own)
                exponent, product = exponent + log_part, product * plain_part
            return jnp.exp(exponent) * product

        samples = (shard["constant"], shard["features"])
        sets = len(shard["counts"]) + 1
        return montecarlo.weight_sums(weigh, samples, shard["owner"], sets, points)

    def seed_log_likelihood(self, parameters: Parameters, shard: Any) -> jax.Array:
        batch = {name: value[None] for name, value in parameters.items()}
        values = totals(self.statistics(batch, shard, smooth=True), jnp)
        return (values["log_likelihood"] - _VARIANCE_PENALTY * values["variance"])[0]

    def chunk(self, shard: Any) -> int:
        return _POINTS_PER_CALL
