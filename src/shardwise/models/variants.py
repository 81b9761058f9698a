"""An analysis that differs so little from another that it can reweight that one's draws."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from shardwise.models.analysis import Analysis
from shardwise.types import Arrays


@dataclass(frozen=True)
class Relation:
    changes: list[str]
    """In words."""
    is_wider: bool
    """Whether its prior reaches so far beyond the base's that its shards must search there."""
    has_same_data: bool


@dataclass(frozen=True)
class Variant(ABC):
    base: Analysis
    own: Analysis

    @abstractmethod
    def relation(self) -> Relation | None:
        """None if it is no variant of the base."""

    @abstractmethod
    def carried(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The base's points in its own space, and the log of its prior over the base's.

        That is −inf where either is zero.
        """

    @abstractmethod
    def is_beyond(self, points: np.ndarray) -> np.ndarray:
        """Whether the base's prior is zero at each of its own points."""

    @abstractmethod
    def excess(self, values: Arrays) -> np.ndarray:
        """Over its own cuts, from the base's values of the likelihood."""
