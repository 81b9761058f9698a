"""A pool holds the shards, and adds up their statistics: in float64, and in the shards' order.

So the sums, and the draws that follow from them, are the same wherever the shards are.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Any, Literal, Protocol

import numpy as np

from shardwise import runtime
from shardwise.core.density import Density
from shardwise.numerics.statistics import merge, pack, unpack
from shardwise.types import Arrays, Json, Values

type Answer = tuple[Arrays, Json]


class Sums(Protocol):
    """A pool as compiled code calls it. It takes and gives JAX's arrays there, and else NumPy's."""

    @property
    def density(self) -> Density: ...

    def totals(self, points: Any) -> tuple[Any, Values]:
        """The log-prior, and the statistics of all the data."""

    def gradients(self, points: Any, slopes: Values, *, single: bool = False) -> Any:
        """Of the log-posterior, given the `slopes` of the log-likelihood in the statistics.

        With `single`, a term may work in single precision.
        """


type Job = Callable[[Sums, Values], Any]


class Caller(Protocol):
    @property
    def density(self) -> Density: ...

    def call(self, job: Job, given: Arrays) -> Any:
        """`job(sums, given)`, if possible as one compiled program with all the sums in it."""


@dataclass(frozen=True)
class Request:
    kind: Literal["evaluate", "differentiate", "inspect"]
    arrays: Arrays


@dataclass(frozen=True)
class Evaluated:
    """The full posterior at some points."""

    log_prior: np.ndarray
    parameters: np.ndarray
    """(point, scalar parameter), in the model's own terms."""
    values: Arrays
    """What `Density.log_likelihood` gave, but for the `excess`."""
    excess: np.ndarray
    gradients: np.ndarray
    """Of `log_target`, for the first so many points. NaN where they overflowed."""
    nan: str = ""
    """Where and why the likelihood was not a number, at one of the points."""

    @cached_property
    def broken(self) -> np.ndarray:
        return np.isfinite(self.log_prior) & ~(self.values["log_likelihood"] < np.inf)

    @cached_property
    def uncut(self) -> np.ndarray:
        sound = np.isfinite(self.log_prior) & ~self.broken
        return np.add(
            self.log_prior, self.values["log_likelihood"], np.full(len(sound), -np.inf), where=sound
        )

    @cached_property
    def log_target(self) -> np.ndarray:
        """The unnormalised log-posterior, in the unconstrained space."""
        return np.where(self.excess > 0, -np.inf, self.uncut)


class Pool(ABC):
    """To add a kind, write `map`."""

    def __init__(self, density: Density) -> None:
        self.density = density
        self.used_elsewhere = runtime.added([])
        """The `runtime.usage` of other processes, for whoever keeps the accounts."""
        self.tasks: dict[int, Json] = {}
        """If there are several, where each has said that it runs, and for which shards."""

    def charge(self, used: Iterable[Json]) -> None:
        self.used_elsewhere = runtime.added([self.used_elsewhere, *used])

    @abstractmethod
    def map(self, request: Request) -> Iterator[Answer]:
        """Every shard's answer, in the order of the shards."""

    def call(self, job: Job, given: Arrays) -> Any:
        """As `Caller.call`. Here the job runs in NumPy, and each sum is a request."""
        with np.errstate(all="ignore"):
            return job(self.using(unpack("settings", given)), given)

    def using(self, settings: Arrays) -> "Pool":
        """The same shards, with those settings of the density's terms."""
        return _Set(self, pack("settings", settings)) if settings else self

    def totals(self, points: np.ndarray) -> tuple[np.ndarray, Arrays]:
        total, _ = self._summed({"points": points, "gradients": np.array(0)})
        return total["log_prior"], unpack("statistics", total)

    def gradients(self, points: np.ndarray, slopes: Values, *, single: bool = False) -> np.ndarray:
        own = {name: np.asarray(one) for name, one in slopes.items()}
        asked = {"points": points, "single": np.array(single)} | pack("slopes", own)
        answers = self.map(Request("differentiate", asked))
        with np.errstate(all="ignore"):
            return reduce(np.add, (arrays["gradients"] for arrays, _ in answers))

    def evaluate(
        self, points: np.ndarray, rank: np.ndarray | None = None, gradients: int = 0
    ) -> Evaluated:
        """Of the points where the likelihood is NaN, the highest in `rank` is explained."""
        asked = {"points": points, "gradients": np.array(gradients)}
        total, nans = self._summed(asked if rank is None else asked | {"rank": rank})
        with np.errstate(all="ignore"):
            values = self.density.log_likelihood(unpack("statistics", total))
        excess = values.pop("excess", np.full(len(points), -1.0))
        slopes = total.get("gradients", points[:0])
        return Evaluated(
            total["log_prior"],
            total["parameters"],
            values,
            excess,
            np.where(np.abs(slopes) < 1e30, slopes, np.nan),
            max(nans, key=lambda nan: nan["rank"], default={"text": ""})["text"],
        )

    def _summed(self, asked: Arrays) -> tuple[Arrays, list[Json]]:
        total: Arrays = {}
        nans = []
        for arrays, meta in self.map(Request("evaluate", asked)):
            total = merge(total, arrays)
            nans += [meta["nan"]] if meta["nan"] else []
        return total, nans


class _Set(Pool):
    def __init__(self, pool: Pool, settings: Arrays) -> None:
        super().__init__(pool.density)
        self._pool, self._settings = pool, settings

    def map(self, request: Request) -> Iterator[Answer]:
        return self._pool.map(Request(request.kind, request.arrays | self._settings))

    def call(self, job: Job, given: Arrays) -> Any:
        return self._pool.call(job, given | self._settings)


def unit_slopes(density: Density, points: Any) -> Values:
    """Those of a density that `is_sum`."""
    ones = points.__array_namespace__().ones(len(points))
    return {f"{name}/log_likelihood": ones for name in density.terms}
