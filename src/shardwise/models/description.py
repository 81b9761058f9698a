"""What the check of the input found out: all that the engine knows of a model without its code."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from shardwise import limits
from shardwise.core.space import Space
from shardwise.errors import InputError
from shardwise.io.config import Config
from shardwise.models.dimensions import Dimensions
from shardwise.types import Json

FEWEST_SHARDS = 4
_COSTLY_VALUES = 100_000
_JOB_MB, _IDLE_MB = 2000, 900
_MEMORY_PER_BYTE = 16  # of a shard file, once it is laid out and being worked on


@dataclass(frozen=True)
class Cost:
    """Of the largest shard."""

    values: float
    """Numbers in its data, or as many as would cost a built-in kernel as much."""
    bytes: float
    seconds: float
    """For its likelihood at one point. It is measured, so it must never change a draw."""
    points: int = 32
    """How many are evaluated at once on a CPU, and so the number of chains that wastes nothing."""
    is_subsampled: bool = False
    """Whether it is so large that some of its rows find the modes, and may stand for the rest."""


@dataclass(frozen=True)
class Effort:
    """What runs of one kind take, fitted to the benchmarks. The defaults are a table's."""

    serial_seconds: float = 20
    """Checking, compiling, fitting proposals and writing the results."""
    importance: float = 2
    """Values of the likelihood for each effective draw, as is `chains`."""
    chains: float = 125
    held_bytes: float = 96
    """For each of many parameters, and effective draw. Chains hold the draws beyond a cut too."""
    most_seconds: float | None = 0.1
    """For a draw by chains, until that is `importance` values: many rows make for short paths."""


@dataclass(frozen=True)
class Fits:
    """The independent fits of `mode: each`."""

    datasets: list[str]
    rows: list[int]
    space: Space
    sites: dict[str, list[int] | None]
    """Those that are stored, with their shapes where these are known."""
    linked: list[str] = field(default_factory=list)
    """The sites that a population describes."""
    unpadded: list[int] = field(default_factory=list)
    """The sizes of dataset at which the model would notice rows being added."""


@dataclass(frozen=True)
class Dependence:
    """What a stage's output depends on, besides the config and the stages before it."""

    files: list[str] = field(default_factory=list)
    values: Any = None


@dataclass(frozen=True)
class Description:
    headline: str
    shards: int
    space: Space
    parameters: dict[str, list[int]]
    cost: Cost
    sampler: Literal["hmc", "nuts", "smc", "laplace"]
    """What `sampler: auto` means."""
    sampling: Json
    """The defaults of the config's `sampling`."""
    files: dict[str, str | None]
    """Everything that was read, each with its SHA-256 if that is already known."""
    depends: dict[str, Dependence]
    """By the name of a stage's folder: `shards`, `fits`, `samples`, `rounds` or `results`."""
    facts: Any
    """The kind's own, as JSON. The engine does not read them."""
    derived: list[str] = field(default_factory=list)
    """Other values that are stored with the draws."""
    kind: str = ""
    """The kind of model that runs it, if that is not the one which described it."""
    sampled_effects: list[str] = field(default_factory=list)
    """The sites that chains keep on the shards. Each shard must then stay in one process."""
    improper: list[str] = field(default_factory=list)
    fits: Fits | None = None
    effort: Effort = Effort()
    has_gradients: bool = False
    """Whether the density `is_sum`."""
    refiner: Literal["importance", "either", "chains"] = "importance"
    """What `refinement.method: auto` means for few parameters. A sum may always take either."""
    starts: dict[str, list[float | None]] = field(default_factory=dict)
    """The `initial_values` of `sampling` and of `refinement`, by unconstrained axis."""
    has_short_chains: bool = False
    """Whether the shards' draws are only a start, and are not meant to converge."""
    loglike: list[str] = field(default_factory=lambda: ["log_likelihood"])
    """The values that the command of that name writes."""
    cut_advice: str = ""
    """What to change if the likelihood is zero everywhere, besides the priors."""
    arguments: dict[str, str] = field(default_factory=dict)
    """A line on what each argument of the user's function receives."""
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    summary: Json = field(default_factory=dict)
    """Entries for summary.json."""
    dimensions: Dimensions = field(default_factory=Dimensions)
    groups: dict[str, list[str]] = field(default_factory=dict)
    """Parameters that belong in one corner plot, by its title."""
    symbols: dict[str, str] = field(default_factory=dict)
    """Of parameters, as TeX."""

    @property
    def is_costly(self) -> bool:
        """Whether the likelihood outweighs the cost of calling it, and of compiling it again."""
        return self.cost.values * self.shards > _COSTLY_VALUES

    def files_of(self, stage: str) -> list[str]:
        return self.depends.get(stage, Dependence()).files


def free_bytes(config: Config, default_mb: float) -> float:
    """What a job's memory leaves for data."""
    return max((config.cluster.memory_mb or default_mb) - _IDLE_MB, 100) * 2**20


def resolve_shards(
    config: Config,
    units: int,
    unit_name: str,
    source: str,
    size: float,
    fewest: int = FEWEST_SHARDS,
) -> int:
    """`size` is that of all the data, in bytes."""
    if config.shards is None:
        room = free_bytes(config, _JOB_MB)
        needed = int(np.ceil(size * _MEMORY_PER_BYTE / room))
        return min(max(fewest, needed), units, limits.MAX_SHARDS)
    if config.shards > units:
        raise InputError(
            f"{source}: `shards` is {config.shards}, but there are only {units} {unit_name}. "
            f"Set `shards` to {units} or fewer."
        )
    return config.shards
