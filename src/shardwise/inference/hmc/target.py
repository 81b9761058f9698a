"""The density that chains sample, and the pool that evaluates it."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from shardwise.core.pool import Caller
from shardwise.inference.hmc import block
from shardwise.inference.hmc.metric import Metric
from shardwise.numerics.statistics import unpack
from shardwise.program.chunks import repeat_last
from shardwise.types import Arrays

BLOCK = 10
"""Steps of one kind. The warm-up adapts between blocks."""
SOFTEST = 50.0
"""The log-density that a penalty takes away at first, for each squared unit of excess."""
_TURNS = BLOCK + 1
_JITTER = 0.35  # of a trajectory's length


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Points:
    """With a row per chain."""

    position: np.ndarray
    values: Arrays
    """`log_density`, and whatever else the likelihood gives."""
    gradient: Any = None

    @property
    def log_density(self) -> np.ndarray:
        return self.values["log_density"]

    def where(self, take: np.ndarray, others: "Points") -> "Points":
        def choose(new: np.ndarray, old: np.ndarray) -> np.ndarray:
            return np.where(take.reshape(-1, *[1] * (old.ndim - 1)), new, old)

        return jax.tree.map(choose, others, self)


@dataclass(frozen=True)
class Tuning:
    """What a block's steps are like, and how it adapts their size."""

    metric: Metric
    step_size: np.ndarray
    length: float = 0.0
    """Of a trajectory, in the metric's units."""
    most_leapfrogs: float = 1.0
    acceptance: float = 1.0
    gain: float = 0.0
    is_shared: bool = False
    """Whether all chains adapt as one."""
    divergence_cost: float = 0.0
    """How many rejections a divergence then counts as."""


@dataclass(frozen=True)
class Target:
    pool: Caller
    chains: int
    box: tuple[Any, Any] = (-np.inf, np.inf)
    """Outside which the density is zero."""
    stiffness: float | None = None
    """Of a penalty that stands for the likelihood's boundary. The values then have its `excess`."""
    is_single: bool | None = None
    """Whether gradients are in single precision, if they may be. An error in a gradient lowers the
    acceptance, and biases nothing."""
    block: int = 0
    """The number of the next."""

    def save(self, block: int, *, is_last: bool) -> None:
        """Have the shards keep any state of their own, as it is before that block."""

    def resume(self, block: int) -> None:
        """And go back to it."""

    def values(self, points: np.ndarray) -> Arrays:
        return unpack("offered", self._visited(points, with_gradients=False))

    def gradients(self, points: np.ndarray) -> np.ndarray:
        """Zero where they are not finite."""
        return self._visited(points, with_gradients=True)["gradient"]

    def visit(self, points: np.ndarray) -> Points:
        found = self._visited(points, with_gradients=True)
        return Points(points, unpack("offered", found), found["gradient"])

    def adapted(self, block: int, stiffness: float, is_single: bool) -> "Target":
        """With each of the last two, if it has such a setting."""
        return replace(
            self,
            block=block,
            stiffness=None if self.stiffness is None else stiffness,
            is_single=None if self.is_single is None else is_single,
        )

    def steps(
        self, rng: np.random.Generator, position: np.ndarray, tuning: Tuning, count: int = BLOCK
    ) -> tuple[Points, Arrays]:
        """The chains' path, and all else that `block.steps` records. Both are by (chain, step)."""
        turns = count + 1
        noise = rng.standard_normal((turns, *position.shape))
        noise[0] = position
        random = {
            # Varied sizes avoid resonances, and now and then fit a narrow place.
            "sizes": np.exp(0.1 - rng.random((turns, self.chains)) ** 4),
            "uniform": rng.random((turns, self.chains)),
            "jitter": rng.uniform(1 - _JITTER, 1 + _JITTER, turns),
        }
        found = self._run(noise, tuning, random, turns=turns, visits=1, visit_gradients=1)
        last_taken = np.maximum.accumulate((found["taken"] > 0) * np.arange(turns)[:, None])
        values = {
            name: one[last_taken, np.arange(self.chains)]
            for name, one in unpack("offered", found).items()
        }
        path = Points(found.pop("position"), values, found.pop("gradient"))
        return jax.tree.map(lambda leaf: leaf[1:].swapaxes(0, 1), (path, found))

    def _visited(self, points: np.ndarray, *, with_gradients: bool) -> Arrays:
        dimension, most, pieces = points.shape[1], _TURNS * self.chains, []
        tuning = Tuning(Metric.diagonal(np.ones(dimension)), np.ones(self.chains))
        random: Arrays = dict.fromkeys(["sizes", "uniform"], np.zeros((_TURNS, self.chains)))
        random["jitter"] = np.zeros(_TURNS)
        for own in np.split(points, range(most, len(points), most)):
            turns, noise = -(-len(own) // self.chains), np.zeros((_TURNS, self.chains, dimension))
            noise[:turns] = repeat_last(own, turns * self.chains).reshape(noise[:turns].shape)
            counts = {"turns": turns, "visits": turns, "visit_gradients": int(with_gradients)}
            found = self._run(noise, tuning, random, **counts)
            pieces.append({n: np.concatenate(one[:turns])[: len(own)] for n, one in found.items()})
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *pieces)

    def _run(self, noise: np.ndarray, tuning: Tuning, random: Arrays, **counts: int) -> Arrays:
        low, high = (np.broadcast_to(one, noise.shape[2:]) for one in self.box)
        given = vars(tuning) | tuning.metric.in_sets() | random | counts
        given |= {"noise": noise, "low": low, "high": high}
        given["typical_step"] = np.median(tuning.step_size)
        given |= {"metric": None, "stiffness": self.stiffness, "is_single": self.is_single}
        arrays = {name: np.asarray(one) for name, one in given.items() if one is not None}
        return self.pool.call(block.steps, arrays).apart()
