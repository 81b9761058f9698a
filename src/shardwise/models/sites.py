"""The parameters that a population samples with NumPyro, mapped to be nearly standard normal.

A uniform or normal prior, or a transform of one, is mapped exactly, so hierarchies of those are
non-centred. Any other is unconstrained as NumPyro does it, and then shifted and scaled.
"""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import ndtr
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from shardwise.core.density import Parameters
from shardwise.errors import InputError
from shardwise.models.gw.dataset import Reading
from shardwise.program.staging.graph import DATA, POINT, Graph, Node

type Model = Callable[[Parameters, Any], Any]
"""From the other parameters and a dataset."""
type Site = dict[str, Any]


@dataclass
class Run:
    """One pass through the model."""

    values: Parameters = field(default_factory=dict)
    free: Parameters = field(default_factory=dict)
    """The same, unconstrained."""
    derived: Parameters = field(default_factory=dict)
    terms: Parameters = field(default_factory=dict)
    """The log-density of each site that is not mapped exactly, in its unconstrained value."""
    factors: Parameters = field(default_factory=dict)
    """Those of `numpyro.factor`, which are part of the prior."""
    observed: Parameters = field(default_factory=dict)
    """The log-density of each observed site, which is part of the likelihood."""
    data: Parameters = field(default_factory=dict)
    """The values of those."""
    improper: list[str] = field(default_factory=list)
    result: Any = None


@dataclass(frozen=True)
class Sites:
    model: Model
    dataset: Reading
    shapes: dict[str, list[int]]
    free: dict[str, list[int]]
    derived: list[str]
    inexact: list[str]
    factors: list[str]
    observed: list[str]
    improper: list[str]
    centre: Any = 0.0
    spread: Any = 1.0

    @classmethod
    def of(cls, model: Model, given: Collection[str], dataset: Reading, source: str) -> Self:
        """`given` are the parameters that have their prior elsewhere."""
        runs: list[Run] = []

        def program(x: jax.Array, data: dict[str, Any]) -> list[Any]:
            own = dict.fromkeys(given, x)
            runs.append(
                _run(model, own, Reading(data), lambda _, shape: jnp.full(shape, x), source)
            )
            found = runs[-1].values | runs[-1].terms | runs[-1].factors | runs[-1].observed
            return [jnp.asarray(one) for one in (*found.values(), *runs[-1].derived.values())]

        traced, run = jax.make_jaxpr(program)(np.float64(1), dict(dataset)), runs[0]
        Reading.check(run.result)
        inputs = [
            Node("input", one.shape, one.dtype, DATA if one.shape else POINT)
            for one in traced.in_avals
        ]
        names = [*(run.values | run.terms | run.factors | run.observed), *run.derived]
        outputs = zip(names, Graph().inline(traced, inputs), strict=True)
        of_data = [name for name, node in outputs if node.depends & DATA]
        jax.eval_shape(program, np.float64(1), {name: one[:1] for name, one in dataset.items()})
        of_data += [n for n, one in runs[-1].values.items() if one.shape != run.values[n].shape]
        for name in (name for name in of_data if name not in run.derived):
            raise InputError(
                f"{source}: the site '{name}' depends on the samples. Keep the priors apart from "
                "the dataset, and put all that concerns a sample in the value that is returned."
            )
        shapes, free = ({n: [*v.shape] for n, v in one.items()} for one in (run.values, run.free))
        derived = [name for name in run.derived if name not in of_data]
        kinds = [*run.terms], [*run.factors], [*run.observed], run.improper
        return cls(model, dataset, shapes, free, derived, *kinds)

    @property
    def axes(self) -> list[str]:
        return [name for name, shape in self.free.items() for _ in range(math.prod(shape))]

    def at(self, x: jax.Array, given: Parameters) -> Run:
        ends = np.cumsum([math.prod(shape) for shape in self.free.values()])
        own = dict(zip(self.free, jnp.split(self.centre + self.spread * x, ends), strict=False))
        return _run(self.model, given, self.dataset, lambda s, to: own[s["name"]].reshape(to))

    def given(self, point: Parameters) -> Run:
        """At a value of every parameter."""
        return _run(self.model, point, self.dataset, lambda site, _: point[site["name"]])

    def log_density(self, x: jax.Array, run: Run) -> Any:
        exact = jnp.where(np.isin(self.axes, self.inexact), 0, -(x * x + math.log(2 * math.pi)) / 2)
        scaling = np.sum(np.log(self.spread))
        return exact.sum() + scaling + sum(run.terms.values()) + sum(run.factors.values())

    def draw(self, key: jax.Array, given: Parameters) -> tuple[jax.Array, Run]:
        """Unconstrained values from the sites' own distributions, whatever the factors."""
        keys = dict(zip(self.free, jax.random.split(key, len(self.free)), strict=True))

        def free_value(site: Site, shape: tuple[int, ...]) -> Any:
            name, prior = site["name"], site["fn"]
            if name in self.improper or name not in self.inexact:
                return jax.random.normal(keys[name], shape)
            value = prior.sample(keys[name], site["kwargs"]["sample_shape"])
            return biject_to(prior.support).inv(value)

        run = _run(self.model, given, self.dataset, free_value)
        return jnp.concatenate([jnp.zeros(0), *map(jnp.ravel, run.free.values())]), run

    def standardised(self, draws: np.ndarray) -> Self:
        low, middle, high = np.percentile(np.nan_to_num(draws).clip(-1e9, 1e9), [16, 50, 84], 0)
        moves = np.isin(self.axes, self.inexact)
        spread = np.where(moves, np.maximum((high - low) / 2, 1e-30), 1)
        return replace(self, centre=np.where(moves, middle, 0), spread=spread)


def _run(
    model: Model,
    given: Parameters,
    dataset: Reading,
    free_value: Callable[[Site, tuple[int, ...]], Any],
    source: str = "",
) -> Run:
    run = Run()

    def value_of(site: Site) -> Any:
        name = site["name"]
        if site["type"] == "param":
            raise InputError(f"{source}: '{name}' is a `numpyro.param`. Sample it, or fix it.")
        if site["type"] != "sample" or site["is_observed"] or site["value"] is not None:
            return None
        if name in given:
            return given[name]
        prior = site["fn"]
        if prior.support.is_discrete:
            raise InputError(f"{source}: the site '{name}' is discrete. Sum over its values.")
        shape = prior.shape(site["kwargs"]["sample_shape"])
        if site["scale"] is None and (exact := _from_normal(prior)):
            run.free[name] = free_value(site, shape)
            run.values[name] = exact(run.free[name])
            return run.values[name]
        transform = biject_to(prior.support)
        run.free[name] = free = free_value(site, transform.inverse_shape(shape))
        run.values[name] = value = transform(free)
        stretch = jnp.sum(transform.log_abs_det_jacobian(free, value))
        run.terms[name] = _log_prob(site | {"value": value}) + stretch
        run.improper += [name] * isinstance(
            _bare(prior), dist.ImproperUniform | dist.MaskedDistribution
        )
        return value

    with handlers.trace() as trace, handlers.substitute(substitute_fn=value_of):
        run.result = model(given, dataset)
    for name, site in trace.items():
        if site["type"] == "deterministic":
            run.derived[name] = site["value"]
        elif site["type"] == "sample" and site["is_observed"]:
            if site["infer"].get("is_auxiliary"):
                run.factors[name] = _log_prob(site)
            else:
                run.observed[name], run.data[name] = _log_prob(site), site["value"]
    return run


def _log_prob(site: Site) -> Any:
    return jnp.sum(
        site["fn"].log_prob(site["value"]) * (1 if site["scale"] is None else site["scale"])
    )


def _bare(prior: Any) -> Any:
    is_wrapped = isinstance(prior, dist.Independent | dist.ExpandedDistribution)
    return _bare(prior.base_dist) if is_wrapped else prior


def _from_normal(prior: Any) -> Callable[[Any], Any] | None:
    own = _bare(prior)
    kind = type(own)
    if kind is dist.Normal:
        return lambda z: own.loc + own.scale * z
    if kind is dist.Uniform:
        return lambda z: own.low + (own.high - own.low) * ndtr(z)
    if kind is dist.MultivariateNormal:
        return lambda z: own.loc + jnp.einsum("...ij,...j->...i", own.scale_tril, z)
    if kind is dist.GaussianRandomWalk:
        return lambda z: jnp.expand_dims(own.scale, -1) * jnp.cumsum(z, -1)
    is_plain = kind.log_prob is dist.TransformedDistribution.log_prob
    if is_plain and own.base_dist.shape() == own.shape() and (base := _from_normal(own.base_dist)):
        return lambda z: dist.transforms.ComposeTransform(own.transforms)(base(z))
    return None


def with_values(model: Model, point: Parameters, dataset: Any) -> Any:
    """The model's result, where `point` has a value for each site."""
    with handlers.substitute(
        substitute_fn=lambda s: point.get(s["name"]) if s["type"] == "sample" else None
    ):
        return model(point, dataset)
