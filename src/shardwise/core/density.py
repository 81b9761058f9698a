"""A prior, and a likelihood whose terms are made of statistics that add over shards.

    log posterior(x) = log prior(x) + Σ term.log_likelihood(Σ term.statistics(θ(x), shard))

`x` is a point of the unconstrained space, and θ(x) are the model's own parameters. Each class here
is a pytree of its numbers, so that compiled programs take a density as an argument.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.numerics.statistics import pack, unpack
from shardwise.program.chunks import at_points
from shardwise.program.compiled import STATIC, Function
from shardwise.types import Arrays, Parameters, Values

type Shard = dict[str, Any]
"""By the name of a term, its own part of the data."""


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Prior:
    function: Function
    """From `x` to the parameters, the values derived from them, and the terms of its log-density.

    Those terms include the Jacobian of the map.
    """
    is_normal: bool = field(default=False, metadata=STATIC)
    """Whether it is nearly a standard normal, in few dimensions. SMC and a surrogate need that."""

    def constrain(self, x: Any) -> Parameters:
        return self.function(x)[0]

    def report(self, x: Any) -> Parameters:
        """What the results hold for one point."""
        parameters, derived, _ = self.function(x)
        return parameters | derived

    def log_density(self, x: Any) -> jax.Array:
        return jnp.asarray(sum(self.function(x)[2].values()))

    def reports(self, points: np.ndarray) -> Arrays:
        return at_points(partial(_reports, self), points)

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        return at_points(partial(_log_densities, self), points) if len(points) else np.zeros(0)


_reports = jax.jit(jax.vmap(Prior.report, (None, 0)))
_log_densities = jax.jit(jax.vmap(Prior.log_density, (None, 0)))


class Term(ABC):
    """A part of the likelihood. To add a kind, write `statistics` and register it as a pytree."""

    is_sum: ClassVar[bool] = True
    """Whether `log_likelihood` is itself the statistic of that name."""
    is_sharded: ClassVar[bool] = True
    """If not, it holds what data it has, and its `statistics` are taken once."""
    has_boundary: ClassVar[bool] = False
    """Whether `log_likelihood` gives an `excess`."""

    def prepare(self, parameters: Parameters) -> Any:
        """The work on some points, along the leading axis, that all shards share."""
        return parameters

    @abstractmethod
    def statistics(self, prepared: Any, shard: Any) -> Values:
        """They add over shards, except that those named `least_…` are merged by their minimum."""

    def log_likelihood(self, total: Values) -> Values:
        """`log_likelihood`, and any other values to keep beside it.

        A term with a boundary adds each point's `excess`, its distance beyond that. Where this is
        above 0 the likelihood is zero, whatever its value.
        """
        return total

    def points_at_once(self, shard: Any) -> int:
        return 32

    def for_one_of(self, shards: int) -> Self:
        """For one shard's own sampler. That only starts the refinement, so may be inexact."""
        return self

    def in_single_precision(self) -> Self:
        """For gradients, whose errors bias nothing."""
        return self

    def with_settings(self, settings: Values) -> Self:
        """Numbers that change between requests, such as the level of a rule."""
        return self


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Density:
    """Statistics are named `TERM/NAME`. All methods take points along the leading axis."""

    prior: Prior
    terms: dict[str, Term]
    prior_power: Any = 1.0

    @property
    def is_sum(self) -> bool:
        return all(term.is_sum for term in self.terms.values())

    @property
    def has_boundary(self) -> bool:
        return any(term.has_boundary for term in self.terms.values())

    def for_one_of(self, shards: int, prior_power: float) -> Self:
        terms = {name: term.for_one_of(shards) for name, term in self.terms.items()}
        return replace(self, terms=terms, prior_power=prior_power)

    def in_single_precision(self) -> Self:
        return replace(self, terms={n: one.in_single_precision() for n, one in self.terms.items()})

    @property
    def has_single_precision(self) -> bool:
        return self.is_sum and any(
            one.in_single_precision() is not one for one in self.terms.values()
        )

    def with_settings(self, settings: Values) -> Self:
        return replace(
            self, terms={n: one.with_settings(settings) for n, one in self.terms.items()}
        )

    def points_at_once(self, shard: Shard) -> int:
        return min(self.terms[name].points_at_once(own) for name, own in shard.items())

    def log_prior(self, points: Any) -> jax.Array:
        return self.prior_power * jax.vmap(self.prior.log_density)(points)

    def constrain(self, points: Any) -> Parameters:
        return jax.vmap(self.prior.constrain)(points)

    def prepare(self, parameters: Parameters) -> dict[str, Any]:
        return {name: term.prepare(parameters) for name, term in self.terms.items()}

    @jax.jit
    def prepared(self, points: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """All the work that needs no shard, as one program: its results, and `prepare`'s."""
        parameters = self.constrain(points)
        prepared = self.prepare(parameters)
        shared = {
            "log_prior": self.log_prior(points),
            "parameters": jnp.hstack([one.reshape(len(points), -1) for one in parameters.values()]),
            "unsharded": self.unsharded(prepared),
        }
        return shared, prepared

    def unsharded(self, prepared: dict[str, Any]) -> Values:
        """The statistics of the terms that have no shards."""
        own = dict.fromkeys(name for name, term in self.terms.items() if not term.is_sharded)
        return statistics(self.terms, prepared, own)

    def log_likelihood(self, total: Values) -> Values:
        """The terms' values, of which `log_likelihood` is summed and `excess` is the largest."""
        each = [term.log_likelihood(unpack(name, total)) for name, term in self.terms.items()]
        values = {name: one for own in each for name, one in own.items()}
        if excesses := [own["excess"] for own in each if "excess" in own]:
            values["excess"] = reduce(excesses[0].__array_namespace__().maximum, excesses)
        return values | {"log_likelihood": sum(own["log_likelihood"] for own in each)}

    def log_posterior(self, x: jax.Array, shard: Shard) -> jax.Array:
        """At one point, as if that shard were all the data, and without any boundary."""
        prepared = self.prepare(self.constrain(x[None]))
        total = self.unsharded(prepared) | statistics(self.terms, prepared, shard)
        return (self.log_prior(x[None]) + self.log_likelihood(total)["log_likelihood"])[0]


def statistics(terms: dict[str, Term], prepared: dict[str, Any], shard: Shard) -> Values:
    each = (pack(name, terms[name].statistics(prepared[name], own)) for name, own in shard.items())
    return {name: one for own in each for name, one in own.items()}


def weighted_sum(slopes: Values, found: Values) -> Any:
    """Given the log-likelihood's `slopes` in all statistics, it has the gradient due to these."""
    return sum((jnp.sum(slopes[name] * one) for name, one in found.items() if name in slopes), 0.0)
