"""A NumPyro function seen as a density on one unconstrained vector."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import compute_log_probs, log_density
from numpyro.primitives import Messenger

from shardwise.core.density import Parameters

type Site = dict[str, Any]
type Trace = dict[str, Site]


def is_latent(site: Site) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def is_continuous_latent(site: Site) -> bool:
    return is_latent(site) and not site["fn"].support.is_discrete


def is_improper(distribution: Any) -> bool:
    if isinstance(distribution, dist.MaskedDistribution) and distribution._mask is False:
        return True
    inner = getattr(distribution, "base_dist", None)
    return isinstance(distribution, dist.ImproperUniform) or bool(inner and is_improper(inner))


def free_shape(site: Site) -> tuple[int, ...]:
    shape = site["fn"].shape(site["kwargs"].get("sample_shape") or ())
    return tuple(biject_to(site["fn"].support).inverse_shape(shape))


def trace_with(
    function: Callable[..., Any],
    arguments: dict[str, Any],
    free_value: Callable[[Site], Any],
    key: Any = 0,
) -> Trace:
    """Run a model with each continuous latent site at `free_value(site)`, unconstrained.

    Supports are read as the model runs, so they may depend on other parameters.
    """

    def value(site: Site) -> Any:
        free = free_value(site) if is_continuous_latent(site) else None
        return None if free is None else biject_to(site["fn"].support)(free)

    model = handlers.substitute(handlers.seed(function, key), substitute_fn=value)
    return handlers.trace(model).get_trace(**copied(arguments))


def copied(arguments: dict[str, Any]) -> dict[str, Any]:
    """A model may change an array or data frame in place, as `x /= 10` does, and runs often."""
    return {
        name: one.copy() if isinstance(one, np.ndarray) or hasattr(one, "iloc") else one
        for name, one in arguments.items()
    }


def jit_for_one_call(function: Callable[..., Any]) -> Callable[..., Any]:
    """Without the optimisations, which take about as long as all the rest of the compilation."""
    return jax.jit(function, compiler_options={"xla_backend_optimization_level": 0})


def site_log_prob(site: Site) -> jax.Array:
    scale = 1.0 if site["scale"] is None else site["scale"]
    return scale * site["fn"].log_prob(site["value"])


class _Without(Messenger):
    """Leaves the named sites out of the log-density."""

    def __init__(self, function: Callable[..., Any], names: Collection[str]) -> None:
        super().__init__(function)
        self.names = names

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "sample" and msg["name"] in self.names:
            msg["fn"] = msg["fn"].mask(False)


@dataclass(frozen=True)
class Layout:
    """What each site of a model is."""

    free: dict[str, list[int]]
    """The continuous latent sites, in order, with their unconstrained shapes."""
    prior: list[str]
    """Those, and the observed sites and factors that no row enters."""
    derived: list[str]
    """Deterministic sites that no row enters."""
    discrete: list[str]
    plate_depth: int

    @property
    def dimension(self) -> int:
        return sum(map(math.prod, self.free.values()))

    @property
    def axes(self) -> list[str]:
        return [name for name, shape in self.free.items() for _ in range(math.prod(shape))]

    def unpack(self, x: Any) -> Parameters:
        ends = np.cumsum([math.prod(shape) for shape in self.free.values()])
        return {
            name: x[end - math.prod(shape) : end].reshape(shape)
            for (name, shape), end in zip(self.free.items(), ends, strict=True)
        }


@dataclass(frozen=True)
class Program:
    function: Callable[..., Any]
    layout: Layout

    def trace(self, x: jax.Array, arguments: dict[str, Any]) -> Trace:
        free = self.layout.unpack(x)
        return trace_with(self.function, arguments, lambda site: free.get(site["name"]))

    def values(self, x: jax.Array, arguments: dict[str, Any], names: Collection[str]) -> Parameters:
        trace = self.trace(x, arguments)
        return {name: jnp.asarray(trace[name]["value"]) for name in names}

    def site_log_priors(self, x: jax.Array, arguments: dict[str, Any]) -> dict[str, jax.Array]:
        """Each prior site's log-density. A latent site's includes the Jacobian of its support."""
        trace = self.trace(x, arguments)
        jacobians = self._log_jacobians(x, trace)
        return {n: site_log_prob(trace[n]).sum() + jacobians.get(n, 0) for n in self.layout.prior}

    def log_prior(self, x: jax.Array, arguments: dict[str, Any]) -> jax.Array:
        return jnp.asarray(sum(self.site_log_priors(x, arguments).values()))

    def site_log_likelihoods(
        self, parameters: Parameters, arguments: dict[str, Any]
    ) -> dict[str, jax.Array]:
        """Each data site's log-likelihood. Enumeration ties them into one term."""
        layout, arguments = self.layout, copied(arguments)
        if not layout.discrete:
            model = handlers.seed(self.function, 0)
            terms, _ = compute_log_probs(model, (), arguments, parameters)
            return {name: term for name, term in terms.items() if name not in layout.prior}

        from numpyro.contrib import funsor

        model = self._enumerated(_Without(self.function, layout.prior))
        return {layout.discrete[0]: funsor.log_density(model, (), arguments, parameters)[0]}

    def log_joint(self, x: jax.Array, arguments: dict[str, Any]) -> jax.Array:
        """NumPyro's own `log_density`, with the Jacobian. No site's role enters it."""
        trace = self.trace(x, arguments)
        parameters = {name: trace[name]["value"] for name in self.layout.free}
        model, density = handlers.seed(self.function, 0), log_density
        if self.layout.discrete:
            from numpyro.contrib import funsor

            model, density = self._enumerated(model), funsor.log_density
        total = density(model, (), copied(arguments), parameters)[0]
        return total + sum(self._log_jacobians(x, trace).values())

    def _log_jacobians(self, x: jax.Array, trace: Trace) -> dict[str, jax.Array]:
        return {
            name: biject_to(trace[name]["fn"].support)
            .log_abs_det_jacobian(free, trace[name]["value"])
            .sum()
            for name, free in self.layout.unpack(x).items()
        }

    def _enumerated(self, function: Callable[..., Any]) -> Any:
        from numpyro.contrib.funsor import config_enumerate, enum

        return enum(config_enumerate(function), first_available_dim=-self.layout.plate_depth - 1)

    def sample_prior(self, key: jax.Array, arguments: dict[str, Any]) -> jax.Array:
        """One unconstrained draw. Sites that cannot be sampled are uniform on (−2, 2)."""
        own_key, model_key = jax.random.split(key)
        fallback = self.layout.unpack(
            jax.random.uniform(own_key, (self.layout.dimension,), minval=-2, maxval=2)
        )

        def free_value(site: Site) -> Any:
            try:
                if not is_improper(site["fn"]):
                    site["fn"].sample(own_key)
                    return None
            except NotImplementedError:
                pass
            return fallback.get(site["name"])

        trace = trace_with(self.function, arguments, free_value, model_key)
        sites = [trace[name] for name in self.layout.free]
        return jnp.concatenate(
            [jnp.ravel(biject_to(site["fn"].support).inv(site["value"])) for site in sites]
        )
