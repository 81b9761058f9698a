"""A kind of model: how it reads its input, splits it, and judges a posterior."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from shardwise.core.draws import Draws
from shardwise.io.config import Config
from shardwise.models.analysis import Analysis, Functions
from shardwise.models.description import Description
from shardwise.models.outcome import Outcome
from shardwise.types import Arrays, Json, Parameters

if TYPE_CHECKING:
    from shardwise.core.density import Density, Shard

type Inspector = Callable[[int, Any, Arrays], tuple[Arrays, Json]]
"""From a shard's index, the shard as `Likelihood.shard` gives it, and the question."""


@dataclass(frozen=True)
class Unresolved:
    """What the groups with several peaks ask of the rule."""

    level: int = 0
    reason: str = ""
    """For distrust, if no rule would do."""


class Quadrature(Protocol):
    """A ladder of rules for the group effects. The density takes one as its setting `level`."""

    nodes: list[int]
    first: int

    def question(self, draws: Draws) -> Arrays:
        """Asks every shard for the peaks of its groups."""

    def unresolved(self, answers: list[tuple[Arrays, Json]]) -> Unresolved: ...

    def too_coarse(self, error: float) -> str:
        """The reason for distrust, if even the finest rule has this error."""


class Likelihood(ABC):
    """A model's density, and how the contents of a shard's file become its shard."""

    has_alike_shards = True
    """Whether all have the same shapes, so that one compiled program serves them."""

    quadrature: Quadrature | None = None
    """If a rule that is not exact integrates effects out."""

    @property
    @abstractmethod
    def density(self) -> "Density": ...

    @abstractmethod
    def shard(self, arrays: Arrays, meta: Json) -> "Shard": ...

    def shard_to_sample(self, arrays: Arrays, meta: Json) -> "Shard":
        """For the shard's own sampler. That only starts the refinement, so this may be inexact."""
        return self.shard(arrays, meta)

    def subsample(
        self, arrays: Arrays, meta: Json, rng: np.random.Generator, size: int = 1
    ) -> "tuple[Shard, float] | None":
        """Part of a shard, and its share. `size` is in units of the least that shows the modes."""
        return None

    def blame(self, parameters: Parameters, arrays: Arrays, meta: Json) -> str:
        """Name the part of the model that is not finite at one point."""
        return "the likelihood"


class Model(ABC):
    changed = (
        "a file or constant that the model reads changed during the run. Run the same command "
        "again. If the model's code draws random numbers, give it a seed."
    )

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis

    @classmethod
    @abstractmethod
    def describe(cls, config: Config, functions: Functions, stores: Sequence[Path]) -> Description:
        """Read and check all input, raising `InputError`.

        Converted input may be kept in the first of `stores`, and looked for in any.
        """

    @abstractmethod
    def split(self) -> None:
        """Write every shard's file."""

    @abstractmethod
    def make_likelihood(self, *, exact: bool = False) -> Likelihood:
        """`exact` forbids lower precision for the sake of speed."""

    @cached_property
    def likelihood(self) -> Likelihood:
        return self.make_likelihood()

    def question(self, draws: Draws) -> Arrays:
        """What every shard is asked once the posterior is known. If empty, none is inspected."""
        return {}

    def inspector(self) -> Inspector:
        raise NotImplementedError

    def audit(self, draws: Draws | None) -> Outcome:
        """Reasons to doubt that the density which was sampled is that of the user's model."""
        return Outcome()

    def audit_log_likelihood(self, parameters: Arrays, summed: np.ndarray) -> None:
        """Raise `InputError` if these sums over the shards are not the user's log-likelihood."""
        return

    def is_as_checked(self, *, thoroughly: bool = False) -> bool:
        """Whether all that the user's code reads is as it was when the plan was made.

        Every call is about the code as the first one loaded it. `thoroughly` may read the input.
        """
        return True

    def review(self, draws: Draws, columns: Arrays, answers: list[tuple[Arrays, Json]]) -> Outcome:
        """The model's own reasons for distrust, warnings and results.

        `columns` hold the parameters at `draws.chosen`, and `answers` come from the inspection.
        """
        return Outcome()

    def conclude(self, outcome: Outcome) -> None:
        """Add what follows from the whole of the group `posterior`."""
        return

    @classmethod
    def other_data(cls, one: Json, other: Json) -> str:
        """From two summaries' `data_identity`: why the analyses cannot be compared, if so."""
        return "their data differ" if one != other else ""

    @classmethod
    def cancelling_fault(cls, summaries: list[Json]) -> str:
        """A note, if all that makes two analyses untrusted leaves their Bayes factor right."""
        return ""

    @classmethod
    def evidence_error(cls, summaries: dict[str, Json]) -> Json:
        """Of the log Bayes factor of two analyses, besides that of sampling; and any `note`."""
        return {}
