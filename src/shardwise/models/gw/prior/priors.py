"""Priors of a GW model, mapped so that each free parameter is a standard normal.

They take NumPy's arrays as well as JAX's, so that the check needs to compile nothing for them.
"""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from graphlib import TopologicalSorter
from importlib import import_module
from operator import and_
from types import ModuleType
from typing import Any, Self

import numpy as np

from shardwise.io.config import Prior
from shardwise.models.gw.prior import constraints
from shardwise.types import Json, Parameters

_GRID = 100_000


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

    @property
    def fixed(self) -> Parameters:
        return {n: np.float64(one.fixed) for n, one in self.each.items() if one.fixed is not None}

    @cached_property
    def parents(self) -> dict[str, set[str]]:
        """The parameters on which each prior is conditional, with those first."""
        named = {
            name: set().union(*map(constraints.names_in, prior.expressions))
            for name, prior in self.each.items()
        }
        return {name: named[name] for name in TopologicalSorter(named).static_order()}

    @cached_property
    def bounds(self) -> dict[str, tuple[float, float]]:
        """The range of each parameter. A conditional one's is found on a grid of its ancestors."""
        ancestors: dict[str, set[str]] = {}
        found = {}
        for name, parents in self.parents.items():
            ancestors[name] = parents.union(*(ancestors[one] for one in parents))
            free = [one for one in self.free if one in ancestors[name]]
            steps = np.linspace(0, 1, max(2, int(_GRID ** (1 / max(len(free), 2)))))
            grid = dict(zip(free, np.meshgrid(*[steps] * len(free), sparse=True), strict=True))
            with np.errstate(all="ignore"):
                low, high = self.each[name].ends(self.terms(name, self.at_quantiles(grid)))
            found[name] = float(np.nanmin(low)), float(np.nanmax(high))
        return found

    def terms(self, name: str, values: Parameters) -> list[Any]:
        """The numbers of one prior, given the values of the parameters before it."""
        return [
            constraints.value_of(term, values) if isinstance(term, str) else term
            for term in self.each[name].terms
        ]

    def at_quantiles(self, quantiles: Parameters) -> Parameters:
        """Those parameters, and the fixed ones. A quantile is of the conditional distribution."""
        values: dict[str, Any] = {}
        for name in self.parents:
            if (fixed := self.each[name].fixed) is not None:
                values[name] = np.float64(fixed)
            elif name in quantiles:
                values[name] = quantile(self.each[name], self.terms(name, values), quantiles[name])
        return values

    def from_normal(self, x: Any) -> Parameters:
        """The free parameters at a point, or at each row of points, of the standard normal."""
        return self.from_uniform(_special(x).ndtr(x))

    def from_uniform(self, quantiles: Any) -> Parameters:
        values = self.at_quantiles({name: quantiles[..., at] for at, name in enumerate(self.free)})
        return {name: values[name] for name in self.free}

    def log_density(self, x: Any, parameters: Parameters | None = None) -> Any:
        """Of `x`, not yet normalised for what the constraints remove. They read `parameters`."""
        normal = -(x * x + math.log(2 * math.pi)).sum(axis=-1) / 2
        allowed = self.allow(parameters or self.from_normal(x))
        return x.__array_namespace__().where(allowed, normal, -np.inf)

    def allow(self, parameters: Parameters) -> Any:
        values = constraints.with_derived(parameters | self.fixed)
        return reduce(and_, (constraints.value_of(one, values) for one in self.constraints), True)


def _special(array: Any) -> ModuleType:
    in_numpy = isinstance(array, np.ndarray | np.generic | float)
    return import_module("scipy.special" if in_numpy else "jax.scipy.special")


def density(prior: Prior, x: np.ndarray) -> np.ndarray:
    """Of one whose terms are numbers, within its range."""
    terms: list[Any] = [*prior.terms]
    low, high = prior.ends(terms)
    if prior.normal or prior.truncated_normal:
        mean, width = terms[:2]
        start, end = (math.erfc((mean - edge) / width / 2**0.5) / 2 for edge in (low, high))
        return np.exp(-(((x - mean) / width) ** 2) / 2) / (
            width * (2 * np.pi) ** 0.5 * (end - start)
        )
    power = 1 if prior.uniform else 0 if prior.log_uniform else terms[0] + 1
    return x ** (power - 1) / ((high**power - low**power) / power if power else np.log(high / low))


def quantile(prior: Prior, terms: list[Any], quantile: Any) -> Any:
    low, high = prior.ends(terms)
    if prior.uniform:
        return low + (high - low) * quantile
    if prior.normal or prior.truncated_normal:
        mean, width = terms[:2]
        # Mirrored where needed into the lower tail, whose probabilities keep their precision.
        sign = 1.0 - 2.0 * (low + high > 2 * mean)
        edges = (sign * (edge - mean) / width for edge in (low, high))
        start, end = (_special(edge).ndtr(edge) for edge in edges)
        inner = (start + (end - start) * quantile).clip(1e-300, 1 - 1e-16)
        return (mean + sign * width * _special(inner).ndtri(inner)).clip(low, high)
    if prior.log_uniform or (prior.power_law and prior.power_law[0] == -1):
        return low * (high / low) ** quantile
    power = terms[0] + 1
    power = power + 1e-7 * (power == 0)  # a conditional exponent may pass through −1
    return (low**power + (high**power - low**power) * quantile) ** (1 / power)
