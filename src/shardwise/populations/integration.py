"""Integrals over a population, for an observed site to depend on.

After a fit they are all taken again by other rules, and the difference counts in the verdict.
"""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from shardwise.populations.mixtures import selecting
from shardwise.populations.shapes import Dataset, quadrature

TRIALS = 16
_NODES, _OF_OTHERS, _MOST_NODES = {"mass_1": 64, "redshift": 24}, 16, 2**21
_SHIFTS = {"mass_1": 0.0, "redshift": 1.0}
"""These columns have their nodes in the logarithm, after this is added."""

_trial: ContextVar[Any] = ContextVar("trial", default=None)

type LogRate = Callable[[Dataset], Any]


class Columns(dict[str, Any]):
    """With `mass_2` beside `mass_1` and `mass_ratio`. `advice` is for one that is missing."""

    def __init__(self, columns: Dataset, advice: str) -> None:
        super().__init__(columns)
        self.advice = advice
        if {"mass_1", "mass_ratio"} <= self.keys():
            self.setdefault("mass_2", self["mass_1"] * self["mass_ratio"])

    def __missing__(self, name: str) -> Any:
        raise LookupError(f"the function reads '{name}', {self.advice}")

    def log_rate(self, function: LogRate) -> Any:
        with selecting(dict):  # the whole of any mixture, whichever part the products are at
            return function(self)


def integral(
    log_rate: LogRate,
    weight: LogRate = lambda _: 1.0,
    *,
    nodes: Mapping[str, int] | None = None,
    **ranges: tuple[float, float],
) -> Array:
    """∫ exp(log_rate(dataset)) weight(dataset) over the columns' `ranges`, by Gauss's rule.

    Each column lies along its own axis of the dataset, and the last ones. So `weight` may have more
    axes before those, which the result keeps.
    """
    counts = {name: _NODES.get(name, _OF_OTHERS) for name in ranges} | dict(nodes or {})
    if not ranges or len(counts) > len(ranges) or np.prod([*counts.values()]) > _MOST_NODES:
        raise ValueError(
            f"an integral needs a range for each column in `nodes`, and at most {_MOST_NODES:,} "
            f"nodes in all. It has {counts}"
        )
    columns, volume = {}, np.ones(())
    for axis, (name, ends) in enumerate(ranges.items()):
        places, widths = _rule(name, ends, counts[name] * (1 if _trial.get() is None else 2))
        shape = (-1, *[1] * (len(ranges) - 1 - axis))
        columns[name], volume = places.reshape(shape), volume * widths.reshape(shape)
    dataset = Columns(columns, "over which the integral does not run. Leave that factor out of it")
    values = jnp.exp(dataset.log_rate(log_rate)) * (weight(dataset) * volume)
    return jnp.sum(values, tuple(range(-len(ranges), 0)))


def _rule(name: str, ends: tuple[float, float], count: int) -> tuple[np.ndarray, np.ndarray]:
    (unit, widths), shift = quadrature(count), _SHIFTS.get(name, np.inf)
    is_plain = all(isinstance(one, int | float | np.number) for one in ends)
    if not (is_plain and -shift < ends[0] < ends[1] < np.inf):
        raise ValueError(f"give an integral two rising, fixed numbers within the range of `{name}`")
    if name not in _SHIFTS:
        return ends[0] + (ends[1] - ends[0]) * unit, (ends[1] - ends[0]) * widths
    low, high = np.log(np.add(ends, shift))
    places = np.exp(low + (high - low) * unit)
    return places - shift, places * (high - low) * widths


def counted(samples: int) -> Any:
    """How often each of so many samples counts: once, or in a trial twice or not at all."""
    if (trial := _trial.get()) is None:
        return np.ones(samples)
    halves = np.random.default_rng(0).permuted(np.tile(np.arange(samples) % 2, (TRIALS, 1)), axis=1)
    return 2.0 * jnp.asarray(halves)[trial]


@contextmanager
def varied(trial: Any) -> Iterator[None]:
    """Within it, an integral has twice the nodes, and a sum takes one of `TRIALS` halves."""
    token = _trial.set(trial)
    try:
        yield
    finally:
        _trial.reset(token)
