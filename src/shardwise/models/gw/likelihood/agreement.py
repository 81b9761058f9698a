"""Compare the kernel's sums with those of the population's function, run as it was written."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from shardwise.models.gw.likelihood.population import Population
from shardwise.program import compiled
from shardwise.program.chunks import in_chunks, repeat_last
from shardwise.types import Arrays

POINTS = 16
_SAMPLES_AT_ONCE = 4096


def plain_sums(population: Population) -> Callable[[np.ndarray, Arrays], np.ndarray]:
    """From up to `POINTS` points and a shard file, to log Σw and log Σw² by (point, set)."""

    def log_weight(x: jax.Array, samples: dict[str, Any]) -> Any:
        return population.log_weight(population.prior.from_normal(x), samples)

    log_weights = compiled.at_each(log_weight)

    @np.errstate(all="ignore")
    def sums(points: np.ndarray, arrays: Arrays) -> np.ndarray:
        (samples, rest), padded = population.stored(arrays), repeat_last(points, POINTS)
        logs = in_chunks(lambda s: np.transpose(log_weights(padded, s)), samples, _SAMPLES_AT_ONCE)
        logs = np.where(rest[:, None] > -np.inf, logs[:, : len(points)] + rest[:, None], -np.inf)
        starts = np.cumsum(arrays["sizes"]) - arrays["sizes"]
        tops = np.nan_to_num(np.maximum.reduceat(logs, starts), posinf=0, neginf=0)
        found = np.exp(logs - np.repeat(tops, arrays["sizes"], axis=0))
        each = [np.log(np.add.reduceat(found**power, starts)) + power * tops for power in (1, 2)]
        return np.transpose(each, (0, 2, 1))

    return sums


@np.errstate(all="ignore")
def largest_difference(plain: np.ndarray, found: np.ndarray) -> float:
    """Of two such results. A set counts where its weight is not negligible beside its best."""
    relative = np.fmax(plain[0], found[0]) - np.fmax(plain[0], found[0])[:, -1:]
    best = np.max(np.where(np.isfinite(relative), relative, -np.inf), axis=0)
    counts = (relative > best - 20) & (np.isfinite(plain[0]) | np.isfinite(found[0]))
    apart = np.where(counts & ~np.isnan(plain), np.abs(plain - found), 0)
    is_same = np.array_equal(plain[0] < np.inf, found[0] < np.inf)
    return float(np.nan_to_num(apart, nan=np.inf).max()) if is_same else np.inf
