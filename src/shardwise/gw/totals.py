"""The likelihood from statistics that have been summed over shards."""

from types import ModuleType
from typing import Any


def totals(summed: dict[str, Any], xp: ModuleType) -> dict[str, Any]:
    """log L = Σ log L̂ᵢ − N log ξ̂, its variance (Talbot & Golomb 2023), and ξ̂.

    `xp` is NumPy, or `jax.numpy` inside a shard's sampler.
    """
    found = summed["injection_sum"] > 0
    total = xp.where(found, summed["injection_sum"], 1.0)
    events, generated = summed["events"], summed["generated"]
    log_likelihood = summed["log_events"] - events * xp.log(total / generated)
    selection_variance = summed["injection_squares"] / total**2 - 1 / generated
    variance = summed["event_variance"] + events**2 * selection_variance
    return {
        "log_likelihood": xp.where(summed["injection_sum"] == 0, -xp.inf, log_likelihood),
        "variance": xp.where(found, variance, xp.inf),
        "selection": summed["injection_sum"] / generated,
    }
