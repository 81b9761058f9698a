"""The one front end to NumPyro: run a model with its sites at given unconstrained values."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import ndtr
from numpyro import handlers
from numpyro.distributions.transforms import biject_to

from shardwise.types import Parameters

type Site = dict[str, Any]
type Trace = dict[str, Site]
type Shapes = dict[str, list[int]]
type FreeValue = Callable[[Site, tuple[int, ...]], Any]
"""From a site and its unconstrained shape to a value of that shape, or None to leave it alone."""
type Centring = Mapping[str, Any]
"""By site, what the data alone say of its unconstrained elements: a precision, and a mean."""

_LOCATION_SCALE = dist.Normal, dist.StudentT, dist.Cauchy, dist.Laplace, dist.Logistic


@dataclass(frozen=True)
class Run:
    """One pass through a model."""

    trace: Trace
    free: Parameters
    """The unconstrained value of each site that was given one."""
    standard: set[str]
    """The sites whose unconstrained value is exactly a standard normal."""
    result: Any
    stretches: Parameters
    """Of each site with a centring, the slope of NumPyro's unconstrained value in ours."""

    @property
    def values(self) -> Parameters:
        return {name: self.trace[name]["value"] for name in self.free}

    def log_density(self, name: str) -> jax.Array:
        """Of a site. For a latent one it is that of its unconstrained value."""
        if name in self.standard:
            return -jnp.sum(self.free[name] ** 2 + math.log(2 * math.pi)) / 2
        return jnp.sum(site_log_prob(self.trace[name])) + self.log_jacobian(name)

    def log_jacobian(self, name: str) -> Any:
        if name not in self.free:
            return 0.0
        site = self.trace[name]
        if name in self.standard:
            return self.log_density(name) - jnp.sum(site_log_prob(site))
        transform = biject_to(site["fn"].support)
        own = jnp.sum(transform.log_abs_det_jacobian(self.free[name], site["value"]))
        return own + jnp.sum(jnp.log(self.stretches[name])) if name in self.stretches else own


def run(
    model: Callable[[], Any],
    free_value: FreeValue,
    *,
    standardise: bool | Collection[str] = False,
    centring: Centring = MappingProxyType({}),
) -> Run:
    """Supports are read as the model runs, so they may depend on other parameters.

    With `standardise`, a uniform or normal prior, or a transform of one, is mapped from a standard
    normal, so that hierarchies of those are non-centred. It may also name some sites. Those in
    `centring` are mapped by `centred`. All else is mapped as NumPyro does it.
    """
    free: Parameters = {}
    stretches: Parameters = {}
    standard: set[str] = set()

    def value_of(site: Site) -> Any:
        if not is_continuous_latent(site):
            return None
        name = site["name"]
        is_wanted = standardise if isinstance(standardise, bool) else name in standardise
        exact = _from_normal(site["fn"]) if is_wanted and site["scale"] is None else None
        if (own := free_value(site, shape_of(site) if exact else free_shape(site))) is None:
            return None
        if exact:
            standard.add(name)
        elif name in centring and (form := centred(site, centring[name])):
            own, stretches[name] = form[0] + form[1] * own, jnp.broadcast_to(form[1], own.shape)
        free[name] = own
        return (exact or biject_to(site["fn"].support))(own)

    with handlers.trace() as trace, handlers.substitute(substitute_fn=value_of):
        result = model()
    return Run(trace, free, standard, result, stretches)


def location_and_scale(site: Site) -> tuple[Any, Any] | None:
    """Of each element of the site's unconstrained value, if its distribution has those."""
    own = _bare(site["fn"])
    if type(own) in (*_LOCATION_SCALE, dist.LogNormal):
        return own.loc, own.scale
    is_free_of_sum = type(own) is dist.ZeroSumNormal and not jnp.ndim(own.scale)
    return (0.0, own.scale) if is_free_of_sum else None


def centred(site: Site, data: Any) -> tuple[Any, Any] | None:
    """The shift and stretch that make each element a standard normal, if prior and data are normal.

    An element is non-centred while its prior is the narrower, and centred while its data are.
    """
    if not (prior := location_and_scale(site)):
        return None
    (location, scale), (precision, mean) = prior, map(np.asarray, data)
    if not precision.any():
        return prior
    weight = 1 / (1 + precision * scale**2)
    return weight * location + (1 - weight) * mean, scale * jnp.sqrt(weight)


def drawn(site: Site, key: jax.Array) -> jax.Array:
    """An unconstrained value from a site's own distribution."""
    value = site["fn"].sample(key, site["kwargs"].get("sample_shape") or ())
    return jnp.asarray(biject_to(site["fn"].support).inv(value))


def axes_of(shapes: Shapes) -> list[str]:
    """The site behind each axis of the unconstrained space."""
    return [name for name, shape in shapes.items() for _ in range(math.prod(shape))]


def unpacked(shapes: Shapes, x: Any) -> Parameters:
    ends = np.cumsum([math.prod(shape) for shape in shapes.values()])
    return {
        name: x[end - math.prod(shape) : end].reshape(shape)
        for (name, shape), end in zip(shapes.items(), ends, strict=True)
    }


def sampled(trace: Trace) -> list[str]:
    """The sites that have a density."""
    return [name for name, site in trace.items() if site["type"] == "sample"]


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_continuous_latent(site: Site) -> bool:
    return is_latent(site) and not site["fn"].support.is_discrete


def is_improper(distribution: Any) -> bool:
    if isinstance(distribution, dist.MaskedDistribution) and distribution._mask is False:
        return True
    inner = getattr(distribution, "base_dist", None)
    return isinstance(distribution, dist.ImproperUniform) or bool(inner and is_improper(inner))


def shape_of(site: Site) -> tuple[int, ...]:
    return tuple(site["fn"].shape(site["kwargs"].get("sample_shape") or ()))


def free_shape(site: Site) -> tuple[int, ...]:
    return tuple(biject_to(site["fn"].support).inverse_shape(shape_of(site)))


def by_row(term: Any, rows: int) -> Any:
    """A site's log-density summed within each row, or None if no one axis runs over the rows."""
    if np.shape(term).count(rows) != 1:
        return None
    return jnp.moveaxis(term, term.shape.index(rows), 0).reshape(rows, -1).sum(axis=1)


def site_log_prob(site: Site) -> jax.Array:
    log_prob = site["fn"].log_prob(site["value"])
    return log_prob if site["scale"] is None else site["scale"] * log_prob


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
