"""A pool puts a request to every shard, and adds up their answers."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import Literal

import numpy as np

from shardwise import runtime
from shardwise.core.density import Density
from shardwise.io import storage
from shardwise.numerics.statistics import merge
from shardwise.types import Arrays, Json

type Answer = tuple[Arrays, Json]


@dataclass(frozen=True)
class Request:
    kind: Literal["evaluate", "differentiate", "inspect", "stop"]
    arrays: Arrays

    @cached_property
    def identity(self) -> str:
        return storage.digest(self.kind, storage.array_hashes(self.arrays))


@dataclass(frozen=True)
class Evaluated:
    """The full posterior at some points."""

    log_prior: np.ndarray
    parameters: np.ndarray
    """(point, scalar parameter), in the model's own terms."""
    statistics: Arrays
    values: Arrays
    """What `Density.log_likelihood` gave."""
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

    @property
    def at_hand(self) -> "Pool":
        """One that answers at once, as chains need at every step."""
        return self

    def gradients(self, points: np.ndarray, slopes: Arrays, quick: bool = False) -> np.ndarray:
        """Of the log-posterior, given the `slopes` of the log-likelihood in the statistics."""
        asked = {"points": points, "quick": np.array(quick)} | storage.pack("slopes", slopes)
        answers = self.map(Request("differentiate", asked))
        with np.errstate(all="ignore"):
            return reduce(np.add, (arrays["gradients"] for arrays, _ in answers))

    def evaluate(
        self, points: np.ndarray, rank: np.ndarray | None = None, gradients: int = 0
    ) -> Evaluated:
        """Summed in float64 and in shard order, so the result is the same in every kind of pool.

        Of the points where the likelihood is NaN, the one that is highest in `rank` is explained.
        """
        asked = {"points": points, "gradients": np.array(gradients)}
        asked |= {} if rank is None else {"rank": rank}
        total: Arrays = {}
        nans = []
        for arrays, meta in self.map(Request("evaluate", asked)):
            total = merge(total, arrays)
            nans += [meta["nan"]] if meta["nan"] else []
        with np.errstate(all="ignore"):
            statistics = storage.unpack("statistics", total)
            values = self.density.log_likelihood(statistics)
            excess = self.density.excess(values)
        slopes = total.get("gradients", points[:0])
        return Evaluated(
            total["log_prior"],
            total["parameters"],
            statistics,
            values,
            excess,
            np.where(np.abs(slopes) < 1e30, slopes, np.nan),
            max(nans, key=lambda nan: nan["rank"], default={"text": ""})["text"],
        )
