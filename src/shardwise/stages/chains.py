"""Start MCMC chains and run them to the end, saving their state as they go."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass
from operator import itemgetter
from pathlib import Path
from typing import Any

import jax
import numpy as np

from shardwise import storage
from shardwise.core.nuts import SEGMENT, Nuts, Tuning
from shardwise.errors import DamagedFileError
from shardwise.storage import Json

_START_ATTEMPTS = 200


@dataclass(frozen=True)
class Chains:
    """Each has shape (chain, draw, ...), without the warm-up."""

    draws: np.ndarray
    diverging: np.ndarray
    log_density: np.ndarray


def find_starts(
    rng: np.random.Generator,
    log_density: Callable[[np.ndarray], np.ndarray],
    prior: Json,
    chains: int,
    best_of: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """A point for each chain, and whether its density is finite.

    `log_density` takes one point per chain. Alternate chains start near the prior's centre, which
    is safe under a vague prior, and anywhere in it, which finds distant modes.
    """
    mean, precision = np.array(prior["prior_mean"]), np.array(prior["prior_precision"])
    wide = np.where(precision > 0, precision, 0.25) ** -0.5
    spread = np.where(np.arange(chains)[:, None] % 2, wide, np.minimum(wide, 1.0))
    best = np.tile(mean, (chains, 1))
    best_value, found = np.full(chains, -np.inf), np.zeros(chains, dtype=int)
    for attempt in range(_START_ATTEMPTS * best_of):
        stretch = np.exp(rng.uniform(-3, 3)) if attempt > 20 * best_of else 1.0
        points = mean + stretch * spread * rng.standard_normal(spread.shape)
        values = log_density(points)
        usable = np.isfinite(values) & (found < best_of)
        better = usable & (values > best_value)
        best[better], best_value[better] = points[better], values[better]
        found += usable
        if found.min() >= best_of:
            break
    return best, found > 0


def run_chains(
    nuts: Nuts,
    tuning: Tuning,
    start: tuple[np.ndarray, np.ndarray, Any],
    shared: Any,
    checkpoint: Path,
) -> Chains:
    """`start` holds each chain's seed, point and own data. Resumes from any `checkpoint`."""
    count = len(start[0])
    shared = nuts.devices.share(shared)
    waves = [slice(first, first + nuts.width) for first in range(0, count, nuts.width)]
    states = [nuts.start(jax.tree.map(itemgetter(wave), start), shared) for wave in waves]

    def join(per_wave: list[list[np.ndarray]]) -> list[np.ndarray]:
        return [np.concatenate(parts)[:count] for parts in zip(*per_wave, strict=True)]

    done, leaves, trace = _load(checkpoint)
    if done:
        print(f"resuming at iteration {done} of {tuning.iterations}", flush=True)
        states = [nuts.restore(states[0], [leaf[wave] for leaf in leaves]) for wave in waves]
    segments = [trace] if done else []
    interval = float(os.environ.get("SHARDWISE_CHECKPOINT_SECONDS", 120))
    saved_at = time.monotonic()
    while done < tuning.iterations:
        states, traces = map(list, zip(*(nuts.advance(s, shared) for s in states), strict=True))
        iteration = np.arange(done, done + SEGMENT) - tuning.warmup
        kept = (iteration >= 0) & (iteration % tuning.thin == 0)
        segments.append([part[:, kept] for part in join(traces)])
        done += SEGMENT
        if time.monotonic() - saved_at >= interval:
            _save(checkpoint, done, join([nuts.collect(s) for s in states]), _in_order(segments))
            saved_at = time.monotonic()
    return Chains(*(part[:, : tuning.draws] for part in _in_order(segments)))


def _in_order(segments: list[list[np.ndarray]]) -> list[np.ndarray]:
    return [np.concatenate(parts, axis=1) for parts in zip(*segments, strict=True)]


def _save(path: Path, done: int, leaves: list[np.ndarray], trace: list[np.ndarray]) -> None:
    arrays = {f"{index}": array for index, array in enumerate([*leaves, *trace])}
    storage.save(path, arrays, {"iterations": done, "leaves": len(leaves)})


def _load(path: Path) -> tuple[int, list[np.ndarray], list[np.ndarray]]:
    try:
        arrays, meta = storage.load(path)
    except (FileNotFoundError, DamagedFileError):  # starting again gives the same chains
        return 0, [], []
    ordered = list(arrays.values())
    return meta["iterations"], ordered[: meta["leaves"]], ordered[meta["leaves"] :]
