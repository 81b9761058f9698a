"""Priors of a GW model, mapped so that each free parameter is a standard normal."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri

from shardwise.errors import InputError, suggest
from shardwise.gw import constraints
from shardwise.gw.components import Component, Custom
from shardwise.gw.components.beta_magnitudes import beta_shapes
from shardwise.gw.prior_file import PriorFile, read_prior_file
from shardwise.models.base import Parameters
from shardwise.settings import Config, Prior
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

    def from_normal(self, x: jax.Array) -> Parameters:
        """The free parameters at a point whose prior is the standard normal."""
        quantiles = ndtr(x)
        return {
            name: _quantile(self.each[name], quantiles[at]) for at, name in enumerate(self.free)
        }

    def with_fixed(self, parameters: Parameters) -> Parameters:
        like = next(iter(parameters.values()))
        return parameters | {
            name: jnp.full(like.shape, prior.fixed, like.dtype)
            for name, prior in self.each.items()
            if prior.fixed is not None
        }

    def allow(self, parameters: Parameters) -> jax.Array:
        values = _with_derived(self.with_fixed(parameters))
        return jnp.all(jnp.array([True, *(constraints.holds(c, values) for c in self.constraints)]))


def resolve(parts: Sequence[Component], config: Config) -> tuple[Priors, list[str]]:
    """The components' defaults, overridden by the prior file and then by the config, with notes."""
    assert config.gw is not None
    known = {name: bounds for part in parts for name, bounds in part.limits.items()}
    path = config.gw.prior_file
    file = read_prior_file(Path(path), known) if path else PriorFile()
    given = file.priors | config.priors
    defaults: dict[str, object] = {}
    for part in parts:
        own = part.defaults(set(given)) if isinstance(part, Custom) else part.priors
        defaults |= {name: one for name, one in own.items() if defaults.get(name) is None}

    for name, prior in given.items():
        where = f"`priors.{name}`" if name in config.priors else f"{path}, {name}"
        if name not in defaults:
            raise InputError(
                f"{where}: the model has no parameter '{name}'. {suggest(name, defaults)}"
            )
        for low, high in (part.limits[name] for part in parts if name in part.limits):
            if prior.bounds[0] < low or prior.bounds[1] > high:
                hint = " Use `truncated_normal`." if prior.normal else ""
                raise InputError(f"{where}: keep it between {low} and {high}.{hint}")
    if missing := [name for name, one in defaults.items() if one is None and name not in given]:
        raise InputError(
            f"`priors`: give {', '.join(missing)} a prior each. The parameters of your own "
            "components have no default."
        )
    each = {name: given.get(name) or _as_prior(one) for name, one in defaults.items()}
    rules = [*(rule for part in parts for rule in part.constraints), *config.constraints]
    names = list(_with_derived(dict.fromkeys(each, np.float64(0.5))))
    for rule in rules:
        constraints.check(rule, names)
    for rule in file.constraints:
        try:
            constraints.check(rule, names)
        except InputError as error:
            raise InputError(f"{path}: {error} Or write it out under `constraints`.") from None

    priors = Priors(each, list(dict.fromkeys([*rules, *file.constraints])))
    if not priors.free:
        raise InputError("`priors`: every parameter is fixed. Give at least one a range.")
    notes = []
    if file.unused:
        notes.append(f"The model has no {', '.join(file.unused)}, which the prior file lists.")
    if path and (unlisted := [name for name in priors.free if name not in given]):
        notes.append(
            f"The prior file lacks {', '.join(unlisted)}, which keep their default priors."
        )
    return priors, notes


def _as_prior(default: object) -> Prior:
    if isinstance(default, Prior):
        return default
    return Prior.model_validate({"uniform" if isinstance(default, tuple) else "fixed": default})


def _with_derived(values: Parameters) -> Parameters:
    return beta_shapes(values) | values if values.keys() >= {"mu_chi", "sigma_chi"} else values


def _quantile(prior: Prior, quantile: jax.Array) -> jax.Array:
    low, high = prior.bounds
    if normal := prior.normal or prior.truncated_normal:
        mean, width = normal[:2]
        # Mirrored where needed into the lower tail, whose probabilities keep their precision.
        sign = -1.0 if low + high > 2 * mean else 1.0
        start, end = ndtr(sign * (np.array([low, high]) - mean) / width)
        inner = jnp.clip(start + (end - start) * quantile, 1e-300, 1 - 1e-16)
        return jnp.clip(mean + sign * width * ndtri(inner), low, high)
    power = 0.0 if prior.log_uniform else prior.power_law[0] + 1 if prior.power_law else 1.0
    if power == 0:
        return low * (high / low) ** quantile
    linear = low**power + (high**power - low**power) * quantile
    return linear if power == 1 else linear ** (1 / power)
