"""How often trying round after round wears the verdict down, with a proposal that is held fixed.

The target is a standard normal. A normal proposal of variance 1 − k along one axis gives the
weights a tail of shape k. An exponential target and proposal give exactly Pareto weights.
"""

import argparse
from dataclasses import dataclass
from types import SimpleNamespace

import numpy as np

from benchmarks.common import print_header, print_row
from shardwise.core.pool import Pool
from shardwise.inference import loop
from shardwise.inference.importance.refiner import Importance
from shardwise.inference.importance.sizing import Budget
from shardwise.inference.proposal import Proposal
from shardwise.inference.state import Envelope, Merged
from shardwise.inference.verdict import Criteria
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import Mixture


class Formula(Pool):
    """One shard, whose log-likelihood is a NumPy function, under a flat prior."""

    def __init__(self, function, normal_prior=None, excess=None):
        prior = SimpleNamespace(is_normal=bool(normal_prior), log_densities=normal_prior)
        super().__init__(SimpleNamespace(log_likelihood=dict, prior=prior))
        self.function, self.prior = function, normal_prior or (lambda x: np.zeros(len(x)))
        self.excess = excess or (lambda x: np.full(len(x), -1.0))

    def map(self, request):
        x = request.arrays["points"]
        arrays = {
            "statistics/log_likelihood": self.function(x),
            "statistics/excess": self.excess(x),
        }
        yield arrays | {"log_prior": self.prior(x), "parameters": x}, {"nan": None}


class Forgetful:
    def keep(self, number, kind, compute, check=""):
        return compute()

    def note(self, history, verdict):
        pass


@dataclass(frozen=True)
class Fixed(Importance):
    part: object = None

    def proposal(self, *_):
        return Proposal({"fixed": (1.0, self.part)}), {}


def standard_normal(x):
    return -np.sum(x**2 + np.log(2 * np.pi), axis=1) / 2


def refined(pool, start, seed, *, fixed=None, target=2000, rounds=20, draws=None, values=1e5):
    """The history and verdict of the product's own loop. `start` stands for the merged shards."""
    dimension, rng = start.means.shape[1], np.random.default_rng(seed)
    points = start.sample(rng, 2000)
    merged = Merged(points, points, Envelope(Gaussian.fit(points), start, start.with_tails(5, 2)))
    budget = Budget(dimension, values, False, target, rounds, draws)
    given = merged.envelope, [], budget, Criteria(target, [])
    refiner = Fixed(*given, fixed) if fixed else Importance(*given)
    return loop.refine(lambda _: rng, merged, refiner, pool, Forgetful(), rounds)


@dataclass(frozen=True)
class Exponential:
    rate: float

    def sample(self, rng, size):
        return rng.exponential(1 / self.rate, (size, 1))

    def log_density(self, x):
        return np.log(self.rate) - self.rate * x[:, 0]


def trusted_share(family, shape, seeds, **settings):
    narrow = Mixture.of([Gaussian(np.zeros(3), np.diag([(1 - shape) ** 0.5, 1, 1]))], 1e7)
    pool, part, start = Formula(standard_normal), narrow, narrow
    if family == "exponential":
        pool, part = Formula(lambda x: -x[:, 0]), Exponential(1 / (1 - shape))
        start = Mixture.of([Gaussian(np.ones(1), np.eye(1))], 5)
    verdicts = [refined(pool, start, seed, fixed=part, **settings)[1] for seed in seeds]
    return np.mean([not one.objections for one in verdicts])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=100)
    seeds = range(1000, 1000 + parser.parse_args().runs)
    print_header("proposal", "`target_ess`", "draws per round", "k = 0.75", "k = 0.5", "k = 0.3")
    for target, draws in ((300, 1500), (2000, 8000), (2000, None)):  # slowest last
        for family in ("normal", "exponential"):
            shares = [
                trusted_share(family, k, seeds, target=target, draws=draws)
                for k in (0.75, 0.5, 0.3)
            ]
            print_row(family, f"{target:,}", draws or "default", *(f"{one:.0%}" for one in shares))


if __name__ == "__main__":
    main()
