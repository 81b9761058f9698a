"""A user's own factor, in gwpopulation's form: `density(dataset, parameter, ...)`."""

import copy
import inspect
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from importlib import import_module
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.errors import InputError, suggest
from shardwise.io.config import GravitationalWaves
from shardwise.models import loading
from shardwise.models.gw.components import classes
from shardwise.models.gw.components.base import ANY, Component, Domain, Range
from shardwise.models.gw.dataset import Reading
from shardwise.models.gw.prior.constraints import beta_shapes
from shardwise.populations.shapes import Dataset
from shardwise.types import Parameters

_SHAPES, _MOMENTS = {"alpha_chi", "beta_chi"}, {"mu_chi", "sigma_chi"}
_ADVICE = "It must take (dataset, parameters...), use `jax.numpy`, and return a density per sample."


class Custom(Component):
    """Its parameters have no default prior, except that an argument's default fixes it."""

    def __init__(self, settings: GravitationalWaves, key: str, name: str) -> None:
        super().__init__(settings, key, name)
        self.source = name.rpartition(":")[0]
        with loading.users_code(self.source, _ADVICE):
            self.function = load(key, name)
            self.kind: Any = self.function if inspect.isclass(self.function) else None
            self._build({})  # which names its parameters, whose priors then set its ranges
            self.takes, self.priors = _signature(self.function)

    def _build(self, bounds: dict[str, Range]) -> None:
        if self.kind:
            self.built_with = classes.arguments(self.kind, self.arguments, self.settings, bounds)
            with loading.users_code(self.source, "Check `gw.arguments`."):
                self.function = self.kind(**self.built_with)

    @property
    def labels(self) -> list[str]:
        return [self.key, self.kind.__name__] if self.kind else []

    @property
    def is_in_mass_2(self) -> bool:
        reads = "mass_2" in self.columns and "mass_ratio" not in self.columns
        stated = self.settings.mass_density
        return self.key == "mass" and (stated == "mass_2" if stated else reads)

    @property
    def notes(self) -> list[str]:
        name, notes = self.name.rpartition(":")[2], []
        if self.kind and self.built_with:
            listed = ", ".join(f"{key}={value!r}" for key, value in self.built_with.items())
            notes.append(f"{name} was built with {listed}.")
        if self.key == "mass":
            taken, other = ("mass_2", "mass_ratio")[:: 1 if self.is_in_mass_2 else -1]
            why = (
                "`gw.mass_density` says so."
                if self.settings.mass_density
                else f"it reads {', '.join(self.columns)}. If not, set `gw.mass_density: {other}`."
            )
            notes.append(f"{name} is taken as a density in `mass_1` and `{taken}`, as {why}")
        unseen = [
            n for n in ("Om0", "w0") if n in self.domain.universe.free and n not in self.takes
        ]
        if self.key == "redshift" and unseen:
            notes.append(
                f"{name} includes the comoving volume, which `{unseen[0]}` does not change."
            )
        if (end := getattr(self.function, "z_max", np.inf)) < self.settings.z_max:
            notes.append(f"{name} ends at a redshift of {end:g}, before `gw.z_max`.")
        return notes

    @property
    def limits(self) -> dict[str, Range]:
        names = [*self.takes, *sorted(_MOMENTS if set(self.takes) >= _SHAPES else ())]
        return dict.fromkeys(names, ANY)

    def defaults(self, given: set[str]) -> dict[str, object]:
        names = self.takes
        if set(names) >= _SHAPES and given >= _MOMENTS and not given & _SHAPES:
            names = [name for name in names if name not in _SHAPES] + sorted(_MOMENTS)
            self.constraints = ("alpha_chi > 0", "beta_chi > 0")
        return {name: self.priors.get(name) for name in names}

    def configure(self, domain: Domain) -> None:
        super().configure(domain)
        self.names = list(self.defaults(set(domain.bounds)))
        bounds = {name: domain.bounds[name] for name in self.names}
        self.fixed = {name: low for name, (low, high) in bounds.items() if low == high}
        self._build(bounds)
        classes.check(self.function, self.name, bounds)
        dataset = Reading.typical(self.settings)
        point = {name: jnp.array(np.mean(domain.bounds[name])) for name in self.names}
        with loading.users_code(self.source, _ADVICE):
            dataset.check(jax.eval_shape(lambda point: self._call(dataset, point), point))
        self.columns = [name for name in dataset if name in dataset.read]

    def log_rate(self, point: Parameters, dataset: Dataset) -> Any:
        own = {name: dataset[name] for name in self.columns}
        found = jnp.log(self._call(own, {name: point[name] for name in self.names}))
        if self.is_in_mass_2:
            found += jnp.log(dataset["mass_1"])  # a density in m₂, where ours are in q
        if self.key == "redshift":
            found -= self.domain.universe.log_volume(point, dataset["redshift"])
        return found

    def _call(self, dataset: Any, point: Parameters) -> jax.Array:
        # gwpopulation's objects keep tables for the first samples that they see.
        function = copy.copy(self.function)
        # A normalising grid of fixed parameters is then computed once, while tracing, and
        # gwpopulation's splines cannot be traced at all otherwise.
        has_tables = hasattr(function, "m1s") or hasattr(function, "xkeys")
        with jax.ensure_compile_time_eval() if has_tables else nullcontext():
            point = point | {name: jnp.asarray(value) for name, value in self.fixed.items()}
            if not point.keys() >= _SHAPES & set(self.takes):
                point = point | beta_shapes(point)
            return jnp.asarray(function(dataset, **{name: point[name] for name in self.takes}))


def load(key: str, reference: str) -> Callable[..., Any]:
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
    return found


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
