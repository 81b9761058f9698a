"""Chains whose group effects stay on the shards, which update them after each step of the rest.

Only the global parameters and their gradients travel.
"""

from collections import deque
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from shardwise.core.pool import Pool, Request
from shardwise.inference.hmc.target import BLOCK, Points, Target, Tuning
from shardwise.types import Arrays

_REFITTED = 0.7
"""The share of the warm-up within which the effects are standardised anew."""
_DESIGN = 48
"""The points that the effects are standardised at."""


@dataclass(frozen=True)
class WithEffects(Target):
    """A path's values include the number of each `step`, by which the shards know their draws."""

    warm_blocks: int = 0
    thin: int = 1
    is_brief: bool = False
    """Whether the chains only find a start for others. Nothing of theirs is kept."""

    def begin(self, rng: np.random.Generator, points: np.ndarray) -> None:
        self._standardise(rng, points, is_first=True, is_last=False)

    def save(self, block: int, *, is_last: bool) -> None:
        if not self.is_brief:
            self._ask("save", is_last=is_last)

    def resume(self, block: int) -> None:
        self._ask("resume", step=block * BLOCK)

    def steps(
        self, rng: np.random.Generator, position: np.ndarray, tuning: Tuning, count: int = BLOCK
    ) -> tuple[Points, Arrays]:
        parts = []
        for step in range(self.block * BLOCK, self.block * BLOCK + count):
            path, found = super().steps(rng, position, tuning, 1)
            position = path.position[:, -1]
            tuning = replace(tuning, step_size=found["step_size"][:, -1])
            since = step - self.warm_blocks * BLOCK
            counts = since >= 0 and not self.is_brief
            kept = {"counts": counts, "is_kept": counts and since % self.thin == 0}
            self._ask("refresh", points=position, step=step, seed=rng.integers(2**31), **kept)
            path.values["step"] = np.full_like(path.log_density, step)
            parts.append((path, found))
        path, found = jax.tree.map(lambda *leaves: np.concatenate(leaves, axis=1), *parts)
        # After 1, 2, 4, … blocks, as the chains settle. Brief ones are always on their way.
        done, end = self.block + 1, self.warm_blocks * (1 if self.is_brief else _REFITTED)
        if done < end and (self.is_brief or done.bit_count() == 1):
            is_last = 2 * done >= end and not self.is_brief
            self._standardise(rng, np.concatenate(path.position), is_first=False, is_last=is_last)
        return path, found

    def _standardise(self, rng: np.random.Generator, points: np.ndarray, **flags: bool) -> None:
        calls = -(-_DESIGN // self.chains)
        some = np.resize(rng.permutation(points), (calls, self.chains, points.shape[1]))
        self._ask("standardise", points=some, seed=rng.integers(2**31), **flags)

    def _ask(self, action: str, **given: Any) -> None:
        assert isinstance(self.pool, Pool)
        arrays = {name: np.asarray(one) for name, one in (given | {"action": action}).items()}
        deque(self.pool.map(Request("inspect", arrays)), maxlen=0)
