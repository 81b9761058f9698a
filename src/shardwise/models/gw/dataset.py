"""The columns that a population's functions are given, and which of them they read."""

from typing import Any, Self

import jax.numpy as jnp

from shardwise.errors import suggest
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.columns import RANGES

_TYPICAL = {"mass_1": 30.0, "mass_2": 24.0, "mass_ratio": 0.8, "redshift": 0.3}
_SAMPLES = 3


def offered(settings: GravitationalWaves) -> list[str]:
    return list(dict.fromkeys([*_TYPICAL, *RANGES, *settings.columns]))


class Reading(dict[str, Any]):
    def __init__(self, columns: dict[str, Any]) -> None:
        super().__init__(columns)
        self.read: set[str] = set()

    @classmethod
    def typical(cls, settings: GravitationalWaves) -> Self:
        """A few samples, to trace a function with."""
        return cls({n: jnp.full(_SAMPLES, _TYPICAL.get(n, 0.2)) for n in offered(settings)})

    def __getitem__(self, name: str) -> Any:
        if name not in self:
            hint = f"{suggest(name, self)} State any other under `gw.columns`"
            raise LookupError(f"there is no column '{name}'. {hint}")
        self.read.add(name)
        return super().__getitem__(name)

    @staticmethod
    def check(result: Any) -> None:
        """What a function gave for the typical samples."""
        if result is None:
            raise ValueError("it returns nothing")
        if result.shape != (_SAMPLES,):
            raise ValueError(f"three samples gave a result of shape {result.shape}")
