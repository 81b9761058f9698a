"""A defensive mixture: fitted components, beside ones that keep every region within reach."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np

from shardwise.inference import tuning
from shardwise.inference.hmc.metric import Metric
from shardwise.inference.regions import Region
from shardwise.inference.state import Envelope, History, Missed, Query
from shardwise.numerics import weights
from shardwise.numerics.copula import Copula
from shardwise.numerics.mixture import Mixture


class Component(Protocol):
    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray: ...

    def log_density(self, points: np.ndarray) -> np.ndarray: ...


@dataclass(frozen=True)
class Around:
    """A Gaussian whose cost is linear in the dimension."""

    mean: np.ndarray
    metric: Metric

    def sample(self, rng: np.random.Generator, size: int) -> np.ndarray:
        return self.mean + self.metric.colour(rng.standard_normal((size, len(self.mean))))

    def log_density(self, points: np.ndarray) -> np.ndarray:
        volume = np.log(self.metric.scale).sum() + np.log(self.metric.stretch).sum()
        squares = self.metric.whiten(points - self.mean) ** 2
        return -np.sum(squares + np.log(2 * np.pi), axis=1) / 2 - volume


type Parts = dict[str, tuple[float, Component]]
"""Each component with its share. The shares need not sum to one."""


@dataclass(frozen=True)
class Proposal:
    parts: Parts

    @classmethod
    def defensive(cls, fitted: Parts, shape: Mixture | Copula, envelope: Envelope) -> Self:
        """`shape` is roughly that of the posterior."""
        wide = {
            "heavy tails": shape.with_tails(4, widen=1.1),
            "pooled shards": envelope.pooled,
            "prior": envelope.prior,
        }
        own = {name: (tuning.FITTED * share, part) for name, (share, part) in fitted.items()}
        return cls(own | {name: (tuning.DEFENSIVE[name], part) for name, part in wide.items()})

    def visiting(self, regions: Sequence[Region]) -> Self:
        shares = tuning.CLIMBING_REGIONS, tuning.SETTLED_REGIONS
        own: Parts = {
            f"region {index}": (shares[one.settled] / len(regions), one.component)
            for index, one in enumerate(regions)
        }
        return type(self)(self.parts | own)

    def reaching(self, misses: Sequence[Missed]) -> Self:
        """With a part wherever Markov steps have found mass that the draws lacked."""
        own: Parts = {
            f"missed {index}": (tuning.REACHING / len(misses), one.around)
            for index, one in enumerate(misses)
        }
        return type(self)(self.parts | own)

    @property
    def shares(self) -> dict[str, float]:
        total = sum(share for share, _ in self.parts.values())
        return {name: share / total for name, (share, _) in self.parts.items()}

    def log_density(self, points: np.ndarray) -> np.ndarray:
        terms = [
            np.log(share) + self.parts[name][1].log_density(points)
            for name, share in self.shares.items()
        ]
        return weights.log_sum_exp(np.array(terms), axis=0)

    def query(self, rng: np.random.Generator, size: int, history: History) -> Query:
        """`size` draws in random order, and how this proposal would weight earlier ones."""
        counts, order = rng.multinomial(size, list(self.shares.values())), rng.permutation(size)
        parts = zip(self.parts.values(), counts, strict=True)
        points = np.concatenate([part.sample(rng, count) for (_, part), count in parts if count])
        points = np.nan_to_num(points[order]).clip(-1e100, 1e100)
        component = np.repeat(np.arange(len(counts)), counts)[order]
        revisited = {
            str(number): one.found.log_target[one.probes]
            - self.log_density(one.query.points[one.probes])
            for number, one in enumerate(history)
            if len(one.probes)
        }
        return Query(points, self.log_density(points), component, self.shares, revisited=revisited)
