"""Data that a model itself has made, from parameters that its prior drew."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from shardwise.io.config import Config
from shardwise.models.analysis import Analysis, Functions
from shardwise.types import Arrays


@dataclass(frozen=True)
class Mock:
    config: Config
    """That fits it."""
    truth: Arrays
    functions: Functions = field(default_factory=dict)


class Mocks(ABC):
    headline: str
    """What each holds, in words."""

    def __init__(self, analysis: Analysis) -> None:
        self.analysis = analysis

    @abstractmethod
    def draw(self, rng: np.random.Generator, folder: Path) -> Mock:
        """Any files go in `folder`. A model that cannot be run forward raises `InputError`."""
