"""What a factor of the population density provides.

The work is split by how often it is done: `features` once per sample, `prepare` once per parameter
point, and only `factor` for every pair of the two. Parameter points are the last axis,
which `factor` must not rely on: it is dropped when there is one point. Integer features are
indices into tables, and never have that axis.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.models.base import Parameters
from shardwise.storage import Arrays


@dataclass(frozen=True)
class Domain:
    """What the components need to know of the whole analysis."""

    bounds: dict[str, tuple[float, float]]
    """The range of every parameter's prior."""
    redshifts: np.ndarray
    """A grid from 0 to `z_max`."""
    volume_over_z2: np.ndarray
    """dV_c/dz / z² on that grid, which is smooth down to z = 0."""


class Component(ABC):
    columns: ClassVar[tuple[str, ...]]
    priors: ClassVar[dict[str, tuple[float, float]]]
    """Each parameter's default uniform prior."""
    limits: ClassVar[dict[str, tuple[float, float]]] = {}
    """Ranges outside which a parameter has no meaning."""

    def __init__(self, domain: Domain) -> None:
        self.domain = domain

    @abstractmethod
    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        """The part of the log-density that no parameter changes, and inputs for `factor`.

        The former is −inf for samples that no parameter value can reach.
        """

    @abstractmethod
    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, jax.Array]:
        """Coefficients and tables for a batch of points. `smooth` softens hard edges for NUTS."""

    @abstractmethod
    def factor(self, prepared: Any, features: Any) -> tuple[jax.Array, jax.Array | float]:
        """(a, b) such that the density is exp(a) b. All components share one exponential."""

    def allows(self, parameters: Parameters) -> jax.Array:
        """Constraints on the prior that link parameters."""
        return jnp.array(True)
