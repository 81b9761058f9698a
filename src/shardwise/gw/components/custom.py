"""A user's own factor, in gwpopulation's form: `density(dataset, parameter, ...)`."""

import copy
import inspect
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.errors import InputError, suggest
from shardwise.gw.components.base import Component, Domain, Range
from shardwise.gw.constraints import beta_shapes
from shardwise.models import loading
from shardwise.models.base import Parameters
from shardwise.settings import GravitationalWaves
from shardwise.storage import Arrays

_TYPICAL = {
    "mass_1": 30.0,
    "mass_2": 24.0,
    "mass_ratio": 0.8,
    "redshift": 0.3,
    **dict.fromkeys(["a_1", "a_2", "cos_tilt_1", "cos_tilt_2", "chi_eff", "chi_p"], 0.2),
}
_SHAPES, _MOMENTS = {"alpha_chi", "beta_chi"}, {"mu_chi", "sigma_chi"}
_ADVICE = "It must take (dataset, parameters...), use `jax.numpy`, and return a density per sample."


class Custom(Component):
    """Its parameters have no default prior, except that an argument's default fixes it."""

    priors: dict[str, float]

    def __init__(self, settings: GravitationalWaves, key: str, reference: str) -> None:
        super().__init__(settings)
        self.key, self.reference = key, reference
        self.source = reference.rpartition(":")[0]
        with loading.users_code(self.source, _ADVICE):
            self.function = _load(key, reference, settings)
            self.arguments, self.priors = _signature(self.function)

    @property
    def limits(self) -> dict[str, Range]:
        names = [*self.arguments, *sorted(_MOMENTS if set(self.arguments) >= _SHAPES else ())]
        return dict.fromkeys(names, (-np.inf, np.inf))

    def defaults(self, given: set[str]) -> dict[str, float | None]:
        """Its parameters, with None where the user must give a prior."""
        names = self.arguments
        if set(names) >= _SHAPES and given >= _MOMENTS and not given & _SHAPES:
            names = [name for name in names if name not in _SHAPES] + sorted(_MOMENTS)
            self.constraints = ("alpha_chi > 0", "beta_chi > 0")
        return {name: self.priors.get(name) for name in names}

    def configure(self, domain: Domain) -> None:
        super().configure(domain)
        self.names = list(self.defaults(set(domain.bounds)))
        dataset = _Recorder()
        point = {name: jnp.array(np.mean(domain.bounds[name])) for name in self.names}
        with loading.users_code(self.source, _ADVICE):
            found = jax.eval_shape(lambda point: self._call(dataset, point), point)
            if found.shape != (3,):
                raise ValueError(f"three samples gave a result of shape {found.shape}")
        self.columns = tuple(name for name in _TYPICAL if name in dataset)

    def features(self, samples: Arrays) -> tuple[np.ndarray, Arrays]:
        own = {name: samples[name] for name in self.columns}
        constant = np.zeros(len(own[self.columns[0]]))
        if self.key == "mass" and "mass_2" in own and "mass_ratio" not in own:
            constant = np.log(samples["mass_1"])  # a density in m₂, where ours are in q
        if self.key == "redshift":
            constant = np.where(samples["redshift"] <= self.settings.z_max, 0.0, -np.inf)
        return constant, own

    def prepare(self, parameters: Parameters, dtype: Any, smooth: bool) -> dict[str, Any]:
        return {name: parameters[name].astype(dtype) for name in self.names}

    def factor(self, prepared: Any, features: Any) -> tuple[float, jax.Array]:
        shape = features[self.columns[0]].shape
        dataset = {name: values.ravel() for name, values in features.items()}
        if not any(value.ndim for value in prepared.values()):
            return 0.0, self._call(dataset, prepared).reshape(shape)
        densities = jax.vmap(self._call, (None, 0), -1)(dataset, prepared)
        return 0.0, densities.reshape(*shape[:-1], -1)

    def _call(self, dataset: Any, point: Parameters) -> jax.Array:
        if not point.keys() >= _SHAPES & set(self.arguments):
            point = point | beta_shapes(point)
        # gwpopulation's objects keep tables for the first samples that they see.
        function = copy.copy(self.function)
        return jnp.asarray(function(dataset, **{name: point[name] for name in self.arguments}))


class _Recorder(dict[str, jax.Array]):
    """A dataset that learns which columns a function reads."""

    def __missing__(self, name: str) -> jax.Array:
        if name not in _TYPICAL:
            raise LookupError(f"there is no column '{name}'. {suggest(name, _TYPICAL)}")
        return self.setdefault(name, jnp.full(3, _TYPICAL[name]))


def _load(key: str, reference: str, settings: GravitationalWaves) -> Callable[..., Any]:
    source, _, name = reference.rpartition(":")
    found: Any
    if source.endswith(".py"):
        found = loading.load_reference(reference)
    else:
        found = getattr(import_module(source), name, None)
        if not callable(found):
            hint = suggest(name, [one for one in dir(sys.modules[source]) if one[0] != "_"])
            raise InputError(f"`gw.{key}`: {source} has no function '{name}'. {hint}")
    if "gwpopulation" in sys.modules:
        # It sets JAX's global precision too. Another thread sees the global value, to keep it.
        with ThreadPoolExecutor(1) as thread:
            as_it_is = thread.submit(lambda: jax.config.read("jax_enable_x64")).result()
        sys.modules["gwpopulation"].set_backend("jax", enable_x64=as_it_is)
    if not inspect.isclass(found):
        return found
    offered = {"z_max": settings.z_max, "cosmo_model": settings.cosmology}
    taken = inspect.signature(found).parameters
    return cast(Any, found)(
        **{option: value for option, value in offered.items() if option in taken}
    )


def _signature(function: Callable[..., Any]) -> tuple[list[str], dict[str, float]]:
    """The names of the parameters, and the defaults of those that have a number as one."""
    if hasattr(function, "variable_names"):
        return sorted(function.variable_names), {}
    names, defaults = [], {}
    for one in list(inspect.signature(function).parameters.values())[1:]:
        if isinstance(one.default, int | float) and not isinstance(one.default, bool):
            defaults[one.name] = float(one.default)
        elif one.default is not one.empty or one.kind in (one.VAR_POSITIONAL, one.VAR_KEYWORD):
            continue
        names.append(one.name)
    return names, defaults
