"""Priors of a GW model, mapped so that each free parameter is a standard normal."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jax.scipy.special import ndtr

from shardwise.errors import InputError, suggest
from shardwise.gw.components import Component
from shardwise.models.base import Parameters
from shardwise.settings import Prior


def resolve(components: Sequence[type[Component]], given: dict[str, Prior]) -> dict[str, Prior]:
    """The components' defaults, overridden by the config."""
    priors = {
        name: Prior(uniform=bounds) for part in components for name, bounds in part.priors.items()
    }
    limits = {name: bounds for part in components for name, bounds in part.limits.items()}
    for name, prior in given.items():
        if name not in priors:
            raise InputError(
                f"`priors`: the model has no parameter '{name}'. {suggest(name, priors)}"
            )
        low, high = limits[name]
        if prior.bounds[0] < low or prior.bounds[1] > high:
            raise InputError(f"`priors.{name}`: keep it between {low} and {high}.")
    priors |= given
    if all(prior.fixed is not None for prior in priors.values()):
        raise InputError("`priors`: every parameter is fixed. Give at least one a range.")
    return priors


def free(priors: dict[str, Prior]) -> list[str]:
    return [name for name, prior in priors.items() if prior.fixed is None]


def from_normal(priors: dict[str, Prior], x: jax.Array) -> Parameters:
    """The free parameters at a point whose prior is the standard normal."""
    values = {}
    for name, quantile in zip(free(priors), ndtr(x), strict=True):
        low, high = priors[name].bounds
        if priors[name].log_uniform:
            values[name] = low * (high / low) ** quantile
        else:
            values[name] = low + (high - low) * quantile
    return values


def with_fixed(priors: dict[str, Prior], parameters: Parameters) -> Parameters:
    like = next(iter(parameters.values()))
    return parameters | {
        name: jnp.full(like.shape, prior.fixed, like.dtype)
        for name, prior in priors.items()
        if prior.fixed is not None
    }
