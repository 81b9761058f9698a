"""Start MCMC chains and run them to the end, saving their state as they go."""

import time
from collections.abc import Callable
from operator import itemgetter
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from shardwise.model.description import Space
from shardwise.samplers.chain_checks import Chains
from shardwise.samplers.checkpoint import Checkpoint, agreed
from shardwise.samplers.nuts import SEGMENT, Nuts, Start, Tuning
from shardwise.samplers.progress import Progress
from shardwise.storage import Arrays, pack, unpack

if TYPE_CHECKING:
    from shardwise.samplers.flow.sampler import FlowSampler

_START_ATTEMPTS = 200
_FIRST_BUDGET = 64


def find_starts(
    rng: np.random.Generator,
    log_density: Callable[[np.ndarray], np.ndarray],
    space: Space,
    chains: int,
    best_of: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """A point for each chain, and its log-density, which is −inf if no finite one was found.

    `log_density` takes one point per chain. Alternate chains start near the prior's centre, which
    is safe under a vague prior, and anywhere in it, which finds distant modes.
    """
    mean, wide = np.array(space.prior_mean), space.prior_spread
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
    return best, best_value


def run_nuts(
    nuts: Nuts,
    start: Start,
    shared: Any,
    checkpoint: Checkpoint,
    progress: Progress,
) -> Chains:
    tuning, (count, dimension) = nuts.tuning, start.points.shape
    shared = nuts.devices.put(shared, nuts.shared_as)
    waves = [slice(first, min(first + nuts.width, count)) for first in range(0, count, nuts.width)]
    states = [nuts.start(jax.tree.map(itemgetter(wave), start), shared) for wave in waves]
    record = {
        "done": np.zeros(count, dtype=int),
        "draws": np.zeros((count, tuning.draws, dimension)),
        "diverging": np.zeros((count, tuning.draws), dtype=bool),
        "log_density": np.zeros((count, tuning.draws)),
    }
    if saved := checkpoint.load():
        record, leaves = unpack("record", saved), list(unpack("state", saved).values())
        states = [nuts.restore(states[0], [leaf[wave] for leaf in leaves]) for wave in waves]
        progress.say(f"resuming at iteration {record['done'].min()} of {tuning.iterations}")
    done, budget = record["done"], _FIRST_BUDGET

    def snapshot() -> Arrays:
        leaves = (
            np.concatenate(parts)[:count] for parts in zip(*map(nuts.collect, states), strict=True)
        )
        return pack("record", record) | pack(
            "state", {str(i): leaf for i, leaf in enumerate(leaves)}
        )

    def show() -> None:
        progress.update(done, record["diverging"].sum(axis=1), tuning.warmup, tuning.iterations)

    show()
    for index, wave in enumerate(waves):
        while (left := tuning.iterations - done[wave]).any():
            began = time.monotonic()
            states[index], (counts, *trace) = nuts.advance(states[index], shared, left, budget)
            _keep(record, wave, counts[: len(left)], trace, tuning)
            # Aim at calls of about half a second. Where they end does not change the chains.
            seconds = agreed(time.monotonic() - began)
            budget = int(np.clip(budget * min(2, 0.5 / max(seconds, 1e-3)), 1, 2**20))
            show()
            if checkpoint.is_due():
                checkpoint.save(snapshot())
    return Chains(record["draws"], record["diverging"], record["log_density"])


def _keep(
    record: Arrays, wave: slice, counts: np.ndarray, trace: list[np.ndarray], tuning: Tuning
) -> None:
    since_warmup = record["done"][wave, None] + np.arange(SEGMENT) - tuning.warmup
    wanted = (np.arange(SEGMENT) < counts[:, None]) & (since_warmup >= 0)
    chain, step = np.nonzero(wanted & (since_warmup % tuning.thin == 0))
    places = wave.start + chain, since_warmup[chain, step] // tuning.thin
    for name, values in zip(("draws", "diverging", "log_density"), trace, strict=True):
        record[name][places] = values[chain, step]
    record["done"][wave] += counts


def start_flow_sampler(
    sampler: "FlowSampler", points: np.ndarray, checkpoint: Checkpoint, progress: Progress
) -> None:
    sampler.start(points)
    if saved := checkpoint.load():
        sampler.restore(saved)
        progress.say(f"resuming at iteration {sampler.done}")


def run_flow_sampler(
    sampler: "FlowSampler", draws: int, checkpoint: Checkpoint, progress: Progress
) -> Chains:
    """Go on until every chain has `draws` kept draws. It may be called again for more."""
    warmup = sampler.settings.warmup
    while True:
        done = np.full(sampler.settings.chains, min(sampler.done, warmup + draws))
        progress.update(done, sampler.divergences(draws), warmup, warmup + draws)
        if sampler.done >= warmup + draws:
            return sampler.chains(draws)
        sampler.advance()
        if checkpoint.is_due():
            checkpoint.save(sampler.snapshot())
