"""Run NUTS chains to the end, saving their state as they go."""

import time
from operator import itemgetter
from typing import Any

import jax
import numpy as np

from shardwise.inference.diagnostics import Chains
from shardwise.inference.nuts.sampler import SEGMENT, Nuts, Start, Tuning
from shardwise.inference.watching import Checkpoint, Progress
from shardwise.program.devices import agreed
from shardwise.types import Arrays

_FIRST_BUDGET = 64


def run_nuts(
    nuts: Nuts,
    start: Start,
    shared: Any,
    checkpoint: Checkpoint,
    progress: Progress,
) -> Chains:
    """`shared` is on the devices already, as `nuts` expects it."""
    tuning, (count, dimension) = nuts.tuning, start.points.shape
    waves = [slice(first, min(first + nuts.width, count)) for first in range(0, count, nuts.width)]
    states = [nuts.start(jax.tree.map(itemgetter(wave), start), shared) for wave in waves]
    record = {
        "done": np.zeros(count, dtype=int),
        "draws": np.zeros((count, tuning.draws, dimension)),
        "diverging": np.zeros((count, tuning.draws), dtype=bool),
        "log_density": np.zeros((count, tuning.draws)),
    }
    if saved := checkpoint.load(list):
        record, leaves = saved
        states = [nuts.restore(states[0], [leaf[wave] for leaf in leaves]) for wave in waves]
        progress.say(f"resuming at iteration {record['done'].min()} of {tuning.iterations}")
    done, budget = record["done"], _FIRST_BUDGET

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
            if agreed(checkpoint.is_due()):
                parts = zip(*map(nuts.collect, states), strict=True)
                checkpoint.save([record, [np.concatenate(one)[:count] for one in parts]])
    return Chains(record["draws"], record["diverging"], {"log_density": record["log_density"]})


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
