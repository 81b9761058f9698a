"""A NumPyro function seen as a density on one unconstrained vector."""

import math
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers
from numpyro.infer.util import compute_log_probs, log_density
from numpyro.primitives import Messenger

from shardwise.models import sites
from shardwise.models.sites import Run, Site, Trace
from shardwise.types import Parameters


def run_with(
    function: Callable[..., Any],
    arguments: dict[str, Any],
    free: sites.FreeValue,
    key: Any = 0,
    **maps: Any,
) -> Run:
    """Discrete latent sites are drawn with `key`. `maps` are as `sites.run` takes them."""
    return sites.run(lambda: handlers.seed(function, key)(**copied(arguments)), free, **maps)


def copied(arguments: dict[str, Any]) -> dict[str, Any]:
    """A model may change an array or data frame in place, as `x /= 10` does, and runs often."""
    return {
        name: one.copy() if isinstance(one, np.ndarray) or hasattr(one, "iloc") else one
        for name, one in arguments.items()
    }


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
    """The global continuous latent sites, in order, with their unconstrained shapes."""
    prior: list[str]
    """Those, and the observed sites and factors that no row enters."""
    derived: list[str]
    """Deterministic sites that no row enters."""
    discrete: list[str]
    plate_depth: int
    local: dict[str, list[int]] = field(default_factory=dict)
    """The continuous latent sites that stay on the shards, likewise."""
    derived_local: list[str] = field(default_factory=list)
    """Deterministic sites that those enter, unless they are computed from each row."""
    centring: dict[str, Any] = field(default_factory=dict)
    """See `sites.Centring`."""

    @property
    def maps(self) -> dict[str, Any]:
        """As `sites.run` takes them. Local sites are non-centred."""
        centring = self.centring | dict.fromkeys(self.local, (0.0, 0.0))
        return {"standardise": list(self.local), "centring": centring}

    @property
    def dimension(self) -> int:
        return sum(map(math.prod, self.free.values()))

    @property
    def local_size(self) -> int:
        return sum(map(math.prod, self.local.values()))

    @property
    def axes(self) -> list[str]:
        return sites.axes_of(self.free)


@dataclass(frozen=True)
class Program:
    function: Callable[..., Any]
    layout: Layout

    def run(self, x: jax.Array, arguments: dict[str, Any]) -> Run:
        """The local sites may follow the global ones in `x`. Otherwise they vary about zero."""
        layout = self.layout
        local = x[layout.dimension :] if len(x) > layout.dimension else None
        free = sites.unpacked(layout.free, x)
        if layout.local:
            local = 0.1 * jnp.cos(jnp.arange(layout.local_size)) if local is None else local
            free |= sites.unpacked(layout.local, local)
        return run_with(
            self.function, arguments, lambda site, _: free.get(site["name"]), **layout.maps
        )

    def trace(self, x: jax.Array, arguments: dict[str, Any]) -> Trace:
        return self.run(x, arguments).trace

    def prior(
        self, x: jax.Array, arguments: dict[str, Any]
    ) -> tuple[Parameters, Parameters, Parameters]:
        """As `Prior.function`, with a term for each site."""
        return self._prior(self.run(x, arguments))

    def terms(
        self, x: jax.Array, arguments: dict[str, Any]
    ) -> tuple[Parameters, Parameters, Parameters]:
        """The parameters, and each site's term of the prior and of the likelihood."""
        values, _, prior = self._prior(run := self.run(x, arguments))
        if self.layout.discrete:
            return values, prior, self.enumerated_terms(run, values, arguments)
        rest = [n for n, site in run.trace.items() if site["type"] == "sample" and n not in prior]
        return values, prior, {name: run.log_density(name) for name in rest}

    def enumerated_terms(
        self, run: Run, values: Parameters, arguments: dict[str, Any]
    ) -> Parameters:
        """The likelihood of a model with discrete sites, and the densities of any local ones."""
        layout = self.layout
        rest = Program(self.function, replace(layout, prior=[*layout.prior, *layout.local]))
        local = {name: run.log_density(name) for name in layout.local}
        return local | rest.site_log_likelihoods(values | run.values, arguments)

    def _prior(self, run: Run) -> tuple[Parameters, Parameters, Parameters]:
        values, derived = (
            {name: jnp.asarray(run.trace[name]["value"]) for name in names}
            for names in (self.layout.free, self.layout.derived)
        )
        return values, derived, {name: run.log_density(name) for name in self.layout.prior}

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
        run = self.run(x, arguments)
        model, density = handlers.seed(self.function, 0), log_density
        if self.layout.discrete:
            from numpyro.contrib import funsor

            model, density = self._enumerated(model), funsor.log_density
        total = density(model, (), copied(arguments), run.values)[0]
        return total + sum(map(run.log_jacobian, run.free))

    def _enumerated(self, function: Callable[..., Any]) -> Any:
        from numpyro.contrib.funsor import config_enumerate, enum

        return enum(config_enumerate(function), first_available_dim=-self.layout.plate_depth - 1)

    def sample_prior(self, key: jax.Array, arguments: dict[str, Any]) -> jax.Array:
        """One unconstrained draw. Sites that cannot be sampled are uniform on (−2, 2)."""
        *keys, last = jax.random.split(key, len(self.layout.free) + 1)
        own = dict(zip(self.layout.free, keys, strict=True))

        def free_value(site: Site, shape: tuple[int, ...]) -> Any:
            with suppress(NotImplementedError):
                if not sites.is_improper(site["fn"]):
                    return sites.drawn(site, own[site["name"]])
            return jax.random.uniform(own[site["name"]], shape, minval=-2, maxval=2)

        return jnp.concatenate([x.ravel() for x in self.free_of(free_value, arguments, last)])

    def free_of(self, given: sites.FreeValue, arguments: dict[str, Any], key: Any = 0) -> list[Any]:
        """Each global site's unconstrained value, from the one that NumPyro would have."""
        layout, found = self.layout, {}

        def free_value(site: Site, shape: tuple[int, ...]) -> Any:
            if (name := site["name"]) not in layout.free:
                return jnp.zeros(shape) if name in layout.local else None
            found[name] = value = given(site, shape)
            if name in layout.centring and (form := sites.centred(site, layout.centring[name])):
                found[name] = (value - form[0]) / form[1]
            return value

        run_with(self.function, arguments, free_value, key)
        return [found[name] for name in layout.free]
