"""The population likelihood with selection effects (Mandel, Farr & Gair 2019), on one shard.

Every event sample and found injection has the weight w = p(θ | Λ) / prior(θ). A shard's statistics
are Σ log L̂ᵢ over its events, the variance of that sum, and Σw and Σw² over its injections.
"""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.core.density import Term
from shardwise.models.gw.likelihood import bias
from shardwise.models.gw.likelihood.totals import Count, Cuts, totals
from shardwise.program.compiled import STATIC
from shardwise.program.kernels import montecarlo, tiles
from shardwise.program.staging.stages import Prepare, Weigh
from shardwise.types import Parameters, Values

# A shard's sampler would fall into the false peaks of a noisy estimate without this penalty.
_VARIANCE_PENALTY = 2.0
_LARGEST_LOG = 300.0  # of the injections' sum, whose square must be a number too
_NO_CUTS: Any = {"max_variance": np.inf, "min_event_ess": 0.0, "min_injection_ess": 0.0}

jax.tree_util.register_dataclass(Cuts)
jax.tree_util.register_dataclass(Count)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Detections(Term):
    of_points: Prepare
    cuts: Cuts
    weigh: Weigh = field(metadata=STATIC)
    dtype: np.dtype = field(metadata=STATIC)
    """Of each sample's weight."""
    is_corrected: bool = field(default=False, metadata=STATIC)
    count: Count | None = None
    """If the rate is absolute."""
    variance_penalty: Any = 0.0

    is_sum = False
    has_boundary = True

    def prepare(self, parameters: Parameters) -> Any:
        return self.of_points(parameters, self.dtype)

    def statistics(self, prepared: Any, shard: Any) -> Values:
        return self.from_sums(self.sums(prepared, shard), shard)

    def sums(self, prepared: Any, shard: Any) -> tiles.Sums:
        """Σw, Σw² and the log of their unit, by (set, point)."""
        samples, sets = (shard["constant"], shard["features"]), len(shard["counts"])
        in_blocks = tiles.block_sums(self.weigh, prepared, samples)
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
        own = {}
        if self.is_corrected:
            own["bias_correction"] = bias.correction(first[:-1], second[:-1], counts[:, None]).sum(
                0
            )
        return own | {
            "log_events": log_events + jnp.where(real, scale[:-1], 0).sum(axis=0),
            "event_variance": variance,
            "least_event_ess": jnp.where(real, sizes[:-1], jnp.inf).min(axis=0),
            "events": jnp.full_like(variance, jnp.sum(counts > 0)),
            "injection_sum": first[-1] * unit,
            "injection_squares": second[-1] * unit**2,
            "generated": jnp.full_like(variance, shard["generated"]),
        }

    def log_likelihood(self, total: Values) -> Values:
        values, xp = totals(total), total["events"].__array_namespace__()
        noise = xp.where(self.variance_penalty > 0, values["variance"], 0)
        height = values["log_likelihood"] - self.variance_penalty * noise
        if self.is_corrected:
            values["bias_correction"] = total["bias_correction"]
            height = height + total["bias_correction"]
        if self.count:
            height = height + self.count.log_chance(total["events"], values["selection"])
        return values | {"log_likelihood": height, "excess": self.cuts.excess(values)}

    def for_one_of(self, shards: int) -> Self:
        return replace(
            self, cuts=replace(self.cuts, **_NO_CUTS), variance_penalty=_VARIANCE_PENALTY
        )
