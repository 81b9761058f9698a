"""Find out what a NumPyro model's sites are, by tracing it."""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.ad_checkpoint import checkpoint_name

from shardwise import limits
from shardwise.core.space import Space
from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.models import sites
from shardwise.models.loading import file_of
from shardwise.models.table import program
from shardwise.models.table.program import Layout, Program
from shardwise.program import compiled, digests
from shardwise.program.dependence import marks, propagation
from shardwise.program.dependence.marks import Marks

_PRIOR_DRAWS, _PRIOR_NUMBERS = (64, 1024), 300 * 1024
"""Many parameters get fewer draws: JAX is slow at gamma and beta variates."""
_UNORDERED = (
    dist.BernoulliLogits,
    dist.BernoulliProbs,
    dist.CategoricalLogits,
    dist.CategoricalProbs,
)


@dataclass(frozen=True)
class Structure:
    layout: Layout
    """Provisional: until the data's role is known, `prior` holds only the latent sites."""
    shapes: dict[str, list[int]]
    """Of the latent and deterministic sites."""
    observed: list[str]
    improper: list[str]
    ordinal: list[str]
    """Observed sites whose outcomes have an order."""
    may_have_effects: bool = False
    """Whether some site has several elements, and a scale that is no plain number or an index."""


@dataclass(frozen=True)
class Traced:
    """A model as a program from its parameters and columns to each site's density and value."""

    structure: Structure
    jaxpr: Any
    columns: list[str]
    outputs: list[tuple[str, str]]
    """Each is a site's name, and "density" or "value"."""

    def marks(
        self, columns: Mapping[str, Marks], constants: Sequence[Marks] = ()
    ) -> dict[tuple[str, str], int]:
        """What reaches each output, given the marks of some columns."""
        key = marks.VARIES | marks.DISCRETE * bool(self.structure.layout.discrete)
        given = [marks.VARIES, key, *(columns.get(n, 0) | marks.VARIES for n in self.columns)]
        found = propagation.follow(self.jaxpr, list(map(np.asarray, given)), constants)
        return dict(zip(self.outputs, found, strict=True))

    @property
    def named(self) -> tuple[Any, list[tuple[str, str]]]:
        """As a `Fingerprint` takes it."""
        return self.jaxpr, self.outputs

    @cached_property
    def digests(self) -> dict[str, str]:
        """For each site, what changes if its operations or their constants do."""
        by_site: dict[str, str] = {}
        for (name, _), digest in zip(self.outputs, digests.of_outputs(self.jaxpr), strict=True):
            by_site[name] = by_site.get(name, "") + digest
        return by_site


def discover(
    function: Callable[..., Any],
    arguments: Callable[[Any], dict[str, Any]],
    columns: dict[str, Any],
) -> Traced:
    """Trace `function(**arguments(columns))` without computing anything.

    A latent site takes its value from a scalar in `columns` named `latent NAME`, if there is one.
    """
    found: list[Structure] = []
    outputs: dict[tuple[str, str], Any] = {}

    def run(x: jax.Array, key: jax.Array, data: dict[str, Any]) -> list[Any]:
        def free_value(site: sites.Site, shape: tuple[int, ...]) -> jax.Array:
            return jnp.full(shape, data.get(f"latent {site['name']}", x))

        trace = program.run_with(function, arguments(data), free_value, key).trace
        found.append(_read(file_of(function), trace))
        for name, site in trace.items():
            if site["type"] == "sample":
                value = site["value"]
                if site["is_observed"] and _is_a(site["fn"], _UNORDERED):
                    value = checkpoint_name(jnp.asarray(value), marks.OUTCOME)
                outputs[name, "density"] = jnp.sum(sites.site_log_prob(site | {"value": value}))
            if name in found[0].shapes or name in found[0].ordinal:
                outputs[name, "value"] = jnp.asarray(site["value"])
        return list(outputs.values())

    jaxpr = jax.make_jaxpr(run)(np.float64(0), jax.eval_shape(jax.random.key, 0), columns)
    rows = {np.shape(column)[0] for column in columns.values() if np.shape(column)}
    sizes = {size for shape in found[0].layout.free.values() for size in shape if size > 2}
    indexes = any(eqn.primitive.name in ("gather", "scatter") for eqn in digests.equations(jaxpr))
    may = found[0].may_have_effects or bool(sizes and (indexes or not rows or rows & sizes))
    return Traced(replace(found[0], may_have_effects=may), jaxpr, sorted(columns), list(outputs))


def notes(layout: Layout, left_out: list[str]) -> list[str]:
    """On the sites that are not stored."""
    kinds = {
        "Deterministic sites that depend on rows are not stored": left_out,
        "Discrete sites are summed out and not stored": layout.discrete,
    }
    return [f"{text}: {', '.join(names)}." for text, names in kinds.items() if names]


def check_size(file: str, layout: Layout) -> None:
    if layout.dimension == 0:
        raise InputError(f"{file}: the model has no continuous parameter. Add a `numpyro.sample`.")
    if layout.dimension > limits.MAX_PARAMETERS:
        largest = max(layout.free, key=lambda name: math.prod(layout.free[name]))
        raise InputError(
            f"{file}: the model has {layout.dimension:,} parameters, most of them in site "
            f"'{largest}', and the limit is {limits.MAX_PARAMETERS:,}. Effects do not count "
            "if each meets the rows of one group alone, as in `effect[group]`, and no other "
            "factor is larger."
        )


def prior_draws(model: Program, arguments: dict[str, Any]) -> np.ndarray:
    def draw() -> jax.Array:
        count = np.clip(_PRIOR_NUMBERS // model.layout.dimension // 16 * 16, *_PRIOR_DRAWS)
        keys = jax.random.split(jax.random.key(0, impl="unsafe_rbg"), int(count))
        return jax.vmap(lambda key: model.sample_prior(key, arguments))(keys)

    return np.array(compiled.jit(draw, briefly=True)())


def space_of(draws: np.ndarray, layout: Layout, improper: Collection[str]) -> Space:
    """With the prior's centre and precision along each unconstrained axis, from its quantiles."""
    low, middle, high = np.percentile(np.nan_to_num(draws).clip(-1e30, 1e30), [16, 50, 84], axis=0)
    flat = np.isin(layout.axes, list(improper))
    precision = np.where(flat, 0.0, 1 / np.maximum((high - low) / 2, 1e-30) ** 2)
    centre = np.where(flat, 0.0, middle)
    identity = storage.digest(layout.axes, layout.centring or None)
    return Space(layout.axes, centre.tolist(), precision.tolist(), identity)


def _read(file: str, trace: sites.Trace) -> Structure:
    free, shapes, discrete, observed, improper, depth = {}, {}, [], [], [], 0
    for name, site in trace.items():
        if site["type"] == "plate" and site["args"][1] not in (None, site["args"][0]):
            raise InputError(
                f"{file}: plate '{name}' subsamples, which makes the likelihood random. "
                "Remove `subsample_size`: sharding takes its place."
            )
        if site["type"] == "sample":
            depth = max([depth, *(-frame.dim for frame in site["cond_indep_stack"])])
        if sites.is_continuous_latent(site):
            free[name] = list(sites.free_shape(site))
            if sites.is_improper(site["fn"]):
                improper.append(name)
        elif sites.is_latent(site):
            if not site["fn"].has_enumerate_support:
                raise InputError(
                    f"{file}: site '{name}' is discrete, unobserved and cannot be enumerated. "
                    "If it is data, check that its `obs` is a column. Otherwise sum it out."
                )
            discrete.append(name)
        elif site["type"] == "sample":
            observed.append(name)
        if name in free or site["type"] == "deterministic":
            shapes[name] = list(jnp.shape(site["value"]))
    if discrete:
        _check_plates(file, trace)
    ordinal = [name for name in observed if _is_a(trace[name]["fn"], dist.OrderedLogistic)]
    layout = Layout(free, list(free), [], discrete, depth)
    forms = [sites.location_and_scale(trace[n]) for n in free if math.prod(free[n]) > 2]
    is_scaled = any(isinstance(form[1], jax.core.Tracer) for form in forms if form)
    return Structure(layout, shapes, observed, improper, ordinal, is_scaled)


def _is_a(distribution: Any, kinds: Any) -> bool:
    inner = getattr(distribution, "base_dist", None)
    return isinstance(distribution, kinds) or bool(inner and _is_a(inner, kinds))


def _check_plates(file: str, trace: sites.Trace) -> None:
    """Enumeration uses the free axes, so NumPyro too needs every batch axis to be in a plate."""
    for name, site in trace.items():
        if site["type"] == "sample":
            plated = {frame.dim for frame in site["cond_indep_stack"]}
            shape = jnp.shape(sites.site_log_prob(site))
            shape = shape[1:] if "_scan_current_index" in site["infer"] else shape
            if any(shape[axis] > 1 and axis not in plated for axis in range(-len(shape), 0)):
                raise InputError(
                    f"{file}: the model has a discrete latent, so site '{name}' must be inside a "
                    "`numpyro.plate`, or be made one event with `.to_event()`."
                )
