"""A factor of the merger rate: a plain function of the samples, and its parameters' priors."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from shardwise.io.config import GravitationalWaves, Prior
from shardwise.models.gw.universe import Universe
from shardwise.populations.shapes import Dataset
from shardwise.types import Parameters

type Range = tuple[float, float]
type Defaults = Mapping[str, Range | float | Prior]
"""For each parameter: the range of a uniform prior, a fixed value, or any prior."""

ANY = -np.inf, np.inf


@dataclass(frozen=True)
class Domain:
    """What the components need to know of the whole analysis."""

    bounds: dict[str, Range]
    """The range of every parameter's prior."""
    universe: Universe
    parts: "list[Component]"


class Component(ABC):
    describes: tuple[str, ...] = ()
    """The spins that it gives a density to, which no other may."""
    priors: Defaults = {}
    constraints: tuple[str, ...] = ()
    """Inequalities that link parameters. The prior is zero where one fails."""
    has_sites = False
    """Whether it samples further parameters with NumPyro."""
    masses: Range | None = None
    """Outside which it is zero, if that is known."""
    source = ""
    """The file or module of a user's own."""

    def __init__(self, settings: GravitationalWaves, key: str, name: str) -> None:
        self.settings, self.key, self.name = settings, key, name

    @property
    def labels(self) -> list[str]:
        """Under which `gw.arguments` may hold some for it."""
        return []

    @property
    def arguments(self) -> dict[str, Any]:
        stated = [self.settings.arguments.get(label, {}) for label in self.labels]
        return {name: value for one in stated for name, value in one.items()}

    @property
    def limits(self) -> Mapping[str, Range]:
        """Ranges outside which a parameter has no meaning."""
        return dict.fromkeys(self.priors, ANY)

    @property
    def notes(self) -> list[str]:
        """What was decided for it, which the user should see."""
        return []

    def defaults(self, given: set[str]) -> Mapping[str, object]:
        """Its parameters, with None where the user must give a prior."""
        return self.priors

    def configure(self, domain: Domain) -> None:
        """Called once the priors are known, before `log_rate`."""
        self.domain = domain

    @abstractmethod
    def log_rate(self, point: Parameters, dataset: Dataset) -> Any:
        """Its term of the log of the rate per comoving volume and source-frame time."""


type Maker = Callable[[GravitationalWaves, str, str], Component]
"""From the settings, the key that chose it, and its name there."""


class Formula(Component):
    """A function of `shardwise.populations`, whose arguments are its parameters."""

    def __init__(
        self,
        settings: GravitationalWaves,
        key: str,
        name: str,
        *,
        function: Callable[..., Any],
        priors: Defaults,
        limits: Mapping[str, Range],
        describes: tuple[str, ...] = (),
        constraints: tuple[str, ...] = (),
    ) -> None:
        super().__init__(settings, key, name)
        self.function, self.priors, self._limits = function, priors, limits
        self.describes, self.constraints = describes, constraints

    @property
    def limits(self) -> Mapping[str, Range]:
        """A numbered parameter has those of its stem."""
        own = self._limits
        return {n: own.get(n) or own.get(n.rstrip("_0123456789"), ANY) for n in self.priors}

    def log_rate(self, point: Parameters, dataset: Dataset) -> Any:
        return self.function(dataset, **self.own(point))

    def own(self, point: Parameters) -> Parameters:
        return {name: point[name] for name in self.priors}
