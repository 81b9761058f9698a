"""A prior, and a likelihood made of statistics that add over shards."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwise.types import Arrays, Json

if TYPE_CHECKING:
    from jax import Array

type Parameters = dict[str, Any]
type Values = dict[str, Any]
"""Arrays of NumPy or of JAX, with an entry per point."""


class Density(ABC):
    """`x` is one point of the unconstrained space, and `shard` is what `load` returned.

    log posterior = log_prior(x) + log_likelihood(Σ statistics(prepare(constrain(x)), shard))
    """

    is_sum = False
    """Whether `log_likelihood` is itself a statistic, whose gradient is cheap."""
    has_cuts = False
    """Whether `excess` can be above 0."""

    @abstractmethod
    def load(self, arrays: Arrays, meta: Json) -> Any:
        """Turn a shard file into a pytree whose shapes are the same for every shard."""

    @abstractmethod
    def constrain(self, x: "Array") -> Parameters:
        """The model's own parameters."""

    @abstractmethod
    def log_prior(self, x: "Array") -> "Array":
        """The prior density of `x`, with the Jacobian of `constrain`."""

    def prepare(self, parameters: Parameters) -> Any:
        """The work on a chunk of points, along the leading axis, that all shards share."""
        return parameters

    @abstractmethod
    def statistics(self, prepared: Any, shard: Any) -> Values:
        """They add over shards, except that those named `least_…` are merged by their minimum."""

    def log_likelihood(self, total: Values) -> Values:
        """`log_likelihood` before any cut, and other values to keep beside it."""
        return total

    def excess(self, values: Values) -> Any:
        """The log of the factor by which each point fails the cuts. Above 0 it has no weight."""
        return (
            values["log_likelihood"]
            .__array_namespace__()
            .full(values["log_likelihood"].shape, -1.0)
        )

    @abstractmethod
    def chunk(self, shard: Any) -> int:
        """How many points to pass to `statistics` at once."""

    def normal_prior(self) -> Callable[[np.ndarray], np.ndarray] | None:
        """If the prior is a standard normal cut by constraints, its log-density at rows of points.

        The shards can then be sampled by SMC, and proposals guided by a surrogate.
        """
        return None

    # The shards' draws only start the refinement, so these may be inexact.

    def load_to_sample(self, arrays: Arrays, meta: Json) -> Any:
        return self.load(arrays, meta)

    def subsample(self, arrays: Arrays, meta: Json, rng: np.random.Generator) -> tuple[Any, float]:
        """Part of a large shard, for chains to find their way on, and its share. Else None."""
        return None, 1.0

    def shard_log_likelihood(self, statistics: Values) -> Any:
        """Of one shard on its own."""
        return self.log_likelihood(statistics)["log_likelihood"]

    @abstractmethod
    def smooth_log_likelihood(self, parameters: Parameters, shard: Any) -> "Array":
        """The same at one point, for a sampler that follows gradients."""

    def report(self, x: "Array") -> Parameters:
        """What the results hold for one point."""
        return self.constrain(x)

    def blame(self, parameters: Parameters, shard: Any) -> str:
        """Name the part of the model that is not finite at one point."""
        return "the likelihood"


def describe_point(parameters: Parameters) -> str:
    text = ", ".join(
        f"{name} = {np.array2string(np.asarray(value), precision=4, threshold=8, edgeitems=2)}"
        for name, value in parameters.items()
    )
    return " ".join(text.split())
