"""The one abstraction: a prior, a way to split data, and statistics that add over shards.

It has two halves. `Problem` needs no JAX, so the jobs that only move or sum data start quickly.
`Density` is the part that JAX compiles.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwise import limits
from shardwise.errors import InputError
from shardwise.plan import Functions, Plan
from shardwise.settings import Config
from shardwise.storage import Arrays, Json

if TYPE_CHECKING:
    from jax import Array

    from shardwise.results.outcome import Outcome
    from shardwise.stages.final import Final

type Parameters = dict[str, Any]
_FEWEST_SHARDS = 4
_JOB_MB, _IDLE_MB = 2000, 900
_MEMORY_PER_BYTE = 16  # of a shard file, once it is laid out and being worked on


class Density(ABC):
    """`x` is one point of the unconstrained space, and `shard` is what `load` returned."""

    @abstractmethod
    def load(self, arrays: Arrays, meta: Json) -> Any:
        """Turn a shard file into a pytree whose shapes are the same for every shard."""

    @abstractmethod
    def constrain(self, x: "Array") -> Parameters:
        """The model's own parameters."""

    @abstractmethod
    def log_prior(self, x: "Array") -> "Array":
        """The prior density of `x`, with the Jacobian of `constrain`."""

    @abstractmethod
    def statistics(self, parameters: Parameters, shard: Any) -> dict[str, "Array"]:
        """Values that add over shards, for a batch of points along the leading axis.

        Those whose name starts with `least_` are merged by their minimum.
        """

    @abstractmethod
    def seed_log_likelihood(self, parameters: Parameters, shard: Any) -> "Array":
        """What the shard sampler explores. It only seeds the proposal, so it may be inexact."""

    @abstractmethod
    def chunk(self, shard: Any) -> int:
        """How many points to pass to `statistics` at once."""

    def load_for_seed(self, arrays: Arrays, meta: Json) -> Any:
        """Like `load`, for `seed_log_likelihood`."""
        return self.load(arrays, meta)

    def full_log_likelihood(self, summed: dict[str, "Array"]) -> "Array":
        """`Problem.log_likelihood` with its cuts applied, for use inside a sampler."""
        return summed["log_likelihood"]

    def report(self, x: "Array") -> Parameters:
        """What the results hold for one point."""
        return self.constrain(x)

    def blame(self, parameters: Parameters, shard: Any) -> str:
        """Name the part of the model that is not finite at one point."""
        return "the likelihood"


class Problem(ABC):
    def __init__(self, plan: Plan) -> None:
        self.plan = plan

    @classmethod
    @abstractmethod
    def survey(cls, config: Config, functions: Functions, stores: Sequence[Path]) -> Json:
        """Read and check all input, raising `InputError`, and return what later stages need.

        Converted input may be kept in the first of `stores`, and looked for in any.
        The engine reads these keys, and a kind adds its own:

        - `shards`, `dimension`, `parameters` (names with shapes), `axes` (a name per dimension)
        - `prior_mean` and `prior_precision` in the unconstrained space, and `improper` (names)
        - `sampling`: defaults for the shard sampler; `gradients`: whether rounds use them
        - `starts_per_chain`: each chain starts at the best of so many points
        - `shard_bytes` and `shard_values`: the size of the largest shard
        - `description` and `notes`: sentences for the user; `files`: everything that was read
        - `depends`: for the stages `shards`, `fits`, `samples` and `rounds`, what else their output
          depends on. `files` there lists paths whose content counts.

        These are optional:

        - `warnings`: like `notes`; `arguments`: a line on what each of the model's receives
        - `derived`: the names of other values that are stored with the draws
        - `hashes` of any `files`, which then are not read again; `round_draws`, the least per round
        - `products`: the names of further result files, which also turns the `inspect` stage on
        - `separation`: for very short chains, how many sd apart they count as in separate regions
        - `loglike`: the values that the command of that name writes
        - `seconds_per_value`: the likelihood's cost, and `units` (events), to project the run's
        """

    @abstractmethod
    def split(self) -> None:
        """Write every shard's file."""

    @abstractmethod
    def density(self, *, exact: bool = False) -> Density:
        """`exact` forbids lower precision for the sake of speed."""

    def log_likelihood(self, summed: Arrays) -> Arrays:
        """From the summed statistics: `log_likelihood`, and any values to keep beside it."""
        return {"log_likelihood": summed["log_likelihood"]}

    def allowed(self, values: Arrays) -> np.ndarray:
        """Which points pass the cuts on the global totals."""
        return np.ones(len(values["log_likelihood"]), dtype=bool)

    def excess(self, values: Arrays) -> np.ndarray:
        """The log of the factor by which each point fails the cuts: smooth, unlike `allowed`."""
        return np.full(len(values["log_likelihood"]), -1.0)

    def normal_prior(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """If the prior is a standard normal cut by constraints, its log-density at rows of points.

        Proposals are then guided by an emulator of the likelihood.
        """
        return None

    def inspect(self, shard: int, final: "Final") -> tuple[Arrays, Json]:
        """Whatever `review` needs from one shard at the posterior's draws."""
        return {}, {}

    def audit(self, final: "Final | None") -> "Outcome":
        """Reasons to doubt that the density which was sampled is that of the user's model."""
        from shardwise.results.outcome import Outcome

        return Outcome()

    def review(self, final: "Final", draws: Arrays) -> "Outcome":
        """The model's own reasons for distrust, warnings and products, given the posterior."""
        from shardwise.results.outcome import Outcome

        return Outcome()


def resolve_shards(
    config: Config, units: int, unit_name: str, source: Path | str, size: float
) -> int:
    """`size` is that of all the data, in bytes."""
    if config.shards is None:
        room = max((config.cluster.memory_mb or _JOB_MB) - _IDLE_MB, 100) * 2**20
        needed = int(np.ceil(size * _MEMORY_PER_BYTE / room))
        return min(max(_FEWEST_SHARDS, needed), units, limits.MAX_SHARDS)
    if config.shards > units:
        raise InputError(
            f"{source}: `shards` is {config.shards}, but there are only {units} {unit_name}. "
            f"Set `shards` to {units} or fewer."
        )
    return config.shards
