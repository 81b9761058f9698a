"""What refinement knows, and also its checkpoint: the merged shards and a record of each round."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from shardwise.core.pool import Evaluated
from shardwise.inference.bounds import Bounds
from shardwise.inference.diagnostics import Chains, Diagnosis
from shardwise.inference.hmc.state import Settings, State
from shardwise.inference.regions import Region
from shardwise.numerics import weights
from shardwise.numerics.gaussian import Gaussian
from shardwise.numerics.mixture import Mixture
from shardwise.types import Arrays


@dataclass(frozen=True)
class Envelope:
    """Wide densities, which the first proposal is made of and later ones keep as a defence."""

    consensus: Gaussian
    pooled: Mixture
    """Fitted to all the shards' own draws."""
    prior: Mixture


@dataclass(frozen=True)
class Merged:
    consensus: np.ndarray
    ends: np.ndarray
    """Of the shards' chains."""
    envelope: Envelope | None = None
    """None where the parameters are too many for dense matrices."""
    regions: list[Region] = field(default_factory=list)
    """Empty unless chains ended in several."""
    conflicting: list[int] = field(default_factory=list)
    bounds: Bounds = field(default_factory=Bounds)


@dataclass(frozen=True)
class ChainRound:
    settings: Settings
    state: State
    steps: int
    """Of each chain since the warm-up, with the earlier rounds'."""
    thin: int
    kept: Chains
    """In this round."""
    diagnosis: Diagnosis
    """Of all rounds together."""


@dataclass(frozen=True)
class Query:
    """The points at which a round needs the likelihood. All of it is fixed before that is known."""

    points: np.ndarray
    log_proposal: np.ndarray
    component: np.ndarray
    """The position in `shares` of what each independent draw came from. The chains' last follow."""
    shares: dict[str, float]
    scale_error: float = 0.0
    """The relative error of the proposal's normalisation, if that was estimated."""
    gradients: int = 0
    """How many of the points also need the gradient."""
    counts_from: int = 0
    """The first round whose draws are pooled with these."""
    revisited: Arrays = field(default_factory=dict)
    """For each earlier round, the log-weights that its `probes` would have under this proposal."""
    learned: Arrays = field(default_factory=dict)
    """Whatever else the refiner carries on, such as a network's weights."""
    chains: ChainRound | None = None
    note: str = ""
    """For the user."""


@dataclass(frozen=True)
class Missed:
    """The tail in which Markov steps from the draws found the most mass that those lack."""

    axis: int
    is_upper: bool
    share: float
    """Of the posterior, at least."""
    around: Mixture
    """Fitted to where the steps went."""


@dataclass(frozen=True)
class Round:
    query: Query
    found: Evaluated
    regions: list[Region]
    bounds: Bounds = field(default_factory=Bounds)
    missed: Missed | None = None
    """It is sought only when nothing else stands against the draws."""

    @property
    def size(self) -> int:
        return len(self.query.component)

    @cached_property
    def log_weights(self) -> np.ndarray:
        log_weights = (self.found.log_target - self.query.log_proposal)[: self.size]
        return np.where(np.isfinite(self.found.log_target[: self.size]), log_weights, -np.inf)

    @cached_property
    def ess(self) -> float:
        return weights.effective_size(self.log_weights)

    @property
    def gradients(self) -> np.ndarray:
        """A row per point, with NaN where the gradient was not computed."""
        missing = len(self.query.points) - len(self.found.gradients)
        return np.pad(self.found.gradients, ((0, missing), (0, 0)), constant_values=np.nan)

    @cached_property
    def probes(self) -> np.ndarray:
        """Draws that stand for equal parts of the mass that this round found."""
        if self.ess == 0:
            return np.zeros(0, dtype=int)
        return weights.resample(np.random.default_rng(0), weights.normalise(self.log_weights), 256)


type History = Sequence[Round]


def counted(history: History) -> History:
    return history[history[-1].query.counts_from :]


def log_weights_of(rounds: History) -> np.ndarray:
    """Each draw keeps the weight from its own proposal, which was not trained on it."""
    return np.concatenate([one.log_weights for one in rounds])


def evidence(rounds: History) -> tuple[float, float]:
    """The log-evidence from these rounds together, and its standard error."""
    log_weights = log_weights_of(rounds)
    value, error = weights.log_mean(log_weights)
    scales = [one.query.scale_error * one.size / len(log_weights) for one in rounds]
    return value, float(np.linalg.norm([error, *scales]))
