"""What a factor of the population density provides.

The work is split by how often it is done: `features` once per sample, `prepare` once per parameter
point, and only `factor` for every pair of the two. Parameter points are the last axis,
which `factor` must not rely on: it is dropped when there is one point. Integer features are
indices into tables, and never have that axis.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erf

from shardwise.config import GravitationalWaves, Prior
from shardwise.gw.cosmology import Volume
from shardwise.model.density import Parameters
from shardwise.storage import Arrays

type Range = tuple[float, float]


@dataclass(frozen=True)
class Domain:
    """What the components need to know of the whole analysis."""

    bounds: dict[str, Range]
    """The range of every parameter's prior."""
    volume: Volume


class Component(ABC):
    columns: tuple[str, ...]
    priors: Mapping[str, Range | float | Prior]
    """Each parameter's default: the range of a uniform prior, a fixed value, or any prior."""
    constraints: tuple[str, ...] = ()
    """Inequalities that link parameters. The prior is zero where one fails."""

    def __init__(self, settings: GravitationalWaves) -> None:
        self.settings = settings

    def configure(self, domain: Domain) -> None:
        """Called once the priors are known, before any of the methods below."""
        self.domain = domain

    @property
    @abstractmethod
    def limits(self) -> Mapping[str, Range]:
        """Ranges outside which a parameter has no meaning."""

    @abstractmethod
    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        """The part of the log-density that no parameter changes, and inputs for `factor`.

        The former is −inf for samples that no parameter value can reach.
        """

    @abstractmethod
    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, Any]:
        """Coefficients and tables for a batch of points. `smooth` softens hard edges for NUTS."""

    @abstractmethod
    def factor(self, prepared: Any, features: Any) -> tuple[jax.Array | float, jax.Array | float]:
        """(a, b) such that the density is exp(a) b. All components share one exponential."""


def normal_area(mean: jax.Array, width: jax.Array, low: Any, high: Any) -> jax.Array:
    """The integral of exp(−(x − mean)² / 2 width²) from `low` to `high`."""
    scale = math.sqrt(2) * width
    return math.sqrt(math.pi / 2) * width * (erf((high - mean) / scale) - erf((low - mean) / scale))


def power_area(exponent: jax.Array, log_high: jax.Array) -> jax.Array:
    """The integral of x^exponent from 1 to exp(`log_high`)."""
    slope = jnp.where(jnp.abs(exponent + 1) < 1e-9, 1e-9, exponent + 1)
    return jnp.expm1(slope * log_high) / slope


def cast(prepared: dict[str, Any], dtype: Any) -> dict[str, Any]:
    return jax.tree.map(lambda leaf: leaf.astype(dtype), prepared)
