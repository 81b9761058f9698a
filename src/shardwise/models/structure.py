"""Find out what a NumPyro model's sites are, by tracing it."""

import math
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise import limits
from shardwise.errors import InputError
from shardwise.models import program
from shardwise.models.loading import file_of
from shardwise.models.program import Layout, Program
from shardwise.storage import Json

_PRIOR_DRAWS = 1000


@dataclass(frozen=True)
class Structure:
    layout: Layout
    """Provisional: until the data's role is known, `prior` holds only the latent sites."""
    shapes: dict[str, list[int]]
    """Of the latent and deterministic sites."""
    observed: list[str]
    improper: list[str]


def discover(
    function: Callable[..., Any], arguments: Callable[[Any], dict[str, Any]], traced: Any
) -> Structure:
    """Trace `function(**arguments(traced))` without computing anything."""
    found: list[Structure] = []

    def run(data: Any) -> None:
        trace = program.trace_with(
            function, arguments(data), lambda site: jnp.zeros(program.free_shape(site))
        )
        found.append(_read(file_of(function), trace))

    jax.eval_shape(run, traced)
    return found[0]


def check_size(file: str, layout: Layout) -> None:
    if layout.dimension == 0:
        raise InputError(f"{file}: the model has no continuous parameter. Add a `numpyro.sample`.")
    if layout.dimension > limits.MAX_PARAMETERS:
        largest = max(layout.free, key=lambda name: math.prod(layout.free[name]))
        raise InputError(
            f"{file}: the model has {layout.dimension:,} parameters, most of them in site "
            f"'{largest}', and the limit is {limits.MAX_PARAMETERS}. If they are per-group "
            "effects, fit each group on its own (`mode: each` with `group_by`) and infer their "
            "distribution with a `population` model."
        )


def prior_summary(model: Program, arguments: dict[str, Any], improper: Collection[str]) -> Json:
    """The prior's centre and precision along each unconstrained axis, from its quantiles."""
    keys = jax.random.split(jax.random.key(0), _PRIOR_DRAWS)
    draws = np.array(jax.jit(jax.vmap(lambda key: model.sample_prior(key, arguments)))(keys))
    low, middle, high = np.percentile(np.nan_to_num(draws).clip(-1e30, 1e30), [16, 50, 84], axis=0)
    flat = np.isin(model.layout.axes, list(improper))
    precision = np.where(flat, 0.0, 1 / np.maximum((high - low) / 2, 1e-30) ** 2)
    return {"prior_mean": np.where(flat, 0.0, middle), "prior_precision": precision}


def _read(file: str, trace: program.Trace) -> Structure:
    free, shapes, discrete, observed, improper, depth = {}, {}, [], [], [], 0
    for name, site in trace.items():
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise InputError(
                f"{file}: plate '{name}' subsamples, which makes the likelihood random. "
                "Remove `subsample_size`: sharding takes its place."
            )
        if site["type"] == "sample":
            depth = max([depth, *(-frame.dim for frame in site["cond_indep_stack"])])
        if program.is_continuous_latent(site):
            free[name] = list(program.free_shape(site))
            if program.is_improper(site["fn"]):
                improper.append(name)
        elif program.is_latent(site):
            if not site["fn"].has_enumerate_support:
                raise InputError(
                    f"{file}: site '{name}' is discrete, unobserved and cannot be enumerated. "
                    "If it is data, check that its `obs` is a column. Otherwise sum it out."
                )
            discrete.append(name)
        elif site["type"] == "sample":
            observed.append(name)
        if name in free or site["type"] == "deterministic":
            if name in ("chain", "draw", "dataset") or not re.match(r"\w", name):
                raise InputError(f"{file}: netCDF cannot hold a site named '{name}'. Rename it.")
            shapes[name] = list(jnp.shape(site["value"]))
    if discrete:
        _check_plates(file, trace)
    return Structure(Layout(free, list(free), [], discrete, depth), shapes, observed, improper)


def _check_plates(file: str, trace: program.Trace) -> None:
    """Enumeration uses the free axes, so NumPyro too needs every batch axis to be in a plate."""
    for name, site in trace.items():
        if site["type"] == "sample":
            plated = {frame.dim for frame in site["cond_indep_stack"]}
            shape = jnp.shape(program.site_log_prob(site))
            if any(shape[axis] > 1 and axis not in plated for axis in range(-len(shape), 0)):
                raise InputError(
                    f"{file}: the model has a discrete latent, so site '{name}' must be inside a "
                    "`numpyro.plate`, or be made one event with `.to_event()`."
                )
