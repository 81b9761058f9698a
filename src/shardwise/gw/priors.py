"""Priors of a GW model, mapped so that each free parameter is a standard normal.

They take NumPy's arrays as well as JAX's, so the job that fits proposals needs no JAX.
"""

import math
from dataclasses import dataclass
from functools import reduce
from importlib import import_module
from operator import and_
from types import ModuleType
from typing import Any, Self

import numpy as np

from shardwise.gw import constraints
from shardwise.models.base import Parameters
from shardwise.settings import Prior
from shardwise.storage import Json


@dataclass(frozen=True)
class Priors:
    each: dict[str, Prior]
    constraints: list[str]

    @classmethod
    def from_json(cls, content: Json) -> Self:
        each = {name: Prior(**prior) for name, prior in content["priors"].items()}
        return cls(each, content["constraints"])

    def to_json(self) -> Json:
        each = {name: prior.model_dump(exclude_none=True) for name, prior in self.each.items()}
        return {"priors": each, "constraints": self.constraints}

    @property
    def free(self) -> list[str]:
        return [name for name, prior in self.each.items() if prior.fixed is None]

    def from_normal(self, x: Any) -> Parameters:
        """The free parameters at a point, or at each row of points, of the standard normal."""
        quantiles = _special(x).ndtr(x)
        return {
            name: _quantile(self.each[name], quantiles[..., at])
            for at, name in enumerate(self.free)
        }

    def log_density(self, x: Any) -> Any:
        """Of `x`, not yet normalised for what the constraints remove."""
        normal = -(x * x + math.log(2 * math.pi)).sum(axis=-1) / 2
        return x.__array_namespace__().where(self.allow(self.from_normal(x)), normal, -np.inf)

    def with_fixed(self, parameters: Parameters) -> Parameters:
        like = next(iter(parameters.values()))
        return parameters | {
            name: like.__array_namespace__().full(like.shape, prior.fixed, dtype=like.dtype)
            for name, prior in self.each.items()
            if prior.fixed is not None
        }

    def allow(self, parameters: Parameters) -> Any:
        values = constraints.with_derived(self.with_fixed(parameters))
        like = next(iter(values.values()))
        everywhere = like.__array_namespace__().ones(like.shape, dtype=bool)
        return reduce(and_, (constraints.holds(c, values) for c in self.constraints), everywhere)


def _special(array: Any) -> ModuleType:
    in_numpy = isinstance(array, np.ndarray | np.generic)
    return import_module("scipy.special" if in_numpy else "jax.scipy.special")


def _quantile(prior: Prior, quantile: Any) -> Any:
    low, high = prior.bounds
    if normal := prior.normal or prior.truncated_normal:
        mean, width = normal[:2]
        # Mirrored where needed into the lower tail, whose probabilities keep their precision.
        sign = -1.0 if low + high > 2 * mean else 1.0
        start, end = (math.erfc(sign * (mean - edge) / width / 2**0.5) / 2 for edge in (low, high))
        inner = (start + (end - start) * quantile).clip(1e-300, 1 - 1e-16)
        return (mean + sign * width * _special(quantile).ndtri(inner)).clip(low, high)
    power = 0.0 if prior.log_uniform else prior.power_law[0] + 1 if prior.power_law else 1.0
    if power == 0:
        return low * (high / low) ** quantile
    linear = low**power + (high**power - low**power) * quantile
    return linear if power == 1 else linear ** (1 / power)
