"""The chains' settings, and their state, which is also their checkpoint."""

from dataclasses import dataclass, field

import numpy as np

from shardwise.inference.hmc.jumps import Jumps
from shardwise.inference.hmc.metric import Metric
from shardwise.inference.hmc.target import BLOCK, SOFTEST, Points
from shardwise.program.devices import Devices


@dataclass(frozen=True)
class Settings:
    seed: int
    warmup: int
    most_leapfrogs: int
    """With 1, the steps are MALA's."""
    acceptance: float | None = None
    jumps: bool = False
    explores: bool = False
    """Whether to look for modes far from the start."""
    apart: bool = False
    """Whether each chain keeps its own step size and place, however poor: it may hold a mode."""
    devices: Devices | None = None
    """That train the flow. By default one does."""

    @property
    def blocks(self) -> int:
        """Of the warm-up."""
        return -(-self.warmup // BLOCK)


@dataclass(frozen=True)
class State:
    here: Points
    metric: Metric
    step_size: np.ndarray
    starts: np.ndarray
    length: float = 1.5
    """Of a trajectory, in the metric's units."""
    block: int = 0
    evaluations: int = 0
    stiffness: float = SOFTEST
    is_single: bool = False
    """Whether gradients are taken in single precision."""
    recent: list[Points] = field(default_factory=list)
    """The warm-up's last blocks of Hamiltonian steps, with shape (chain, step, ...)."""
    visited: list[np.ndarray] = field(default_factory=list)
    """Positions that the restarts reached, and later those that the jumps are fitted to."""
    jumps: Jumps | None = None
    counts: np.ndarray = field(default_factory=lambda: np.zeros((2, 3)))
    """Accepted and tried since the last fit: local steps, the flow's jumps, the mixture's."""

    @property
    def acceptance(self) -> dict[str, float]:
        rates = self.counts[0] / np.maximum(self.counts[1], 1)
        return dict(zip(("local", "flow", "mixture"), rates.tolist(), strict=True))
