"""Run a model forward from a posterior draw, with its observed sites drawn and not given."""

from collections.abc import Callable, Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro import handlers
from numpyro.primitives import Messenger

from shardwise.models.sites import Site, Trace, is_latent
from shardwise.models.table.program import copied
from shardwise.types import Parameters


class _Unobserved(Messenger):
    """Keeps what was observed as the site's `given`. A `factor` has nothing to draw."""

    def __init__(self, function: Callable[..., Any], kept: Collection[str]) -> None:
        super().__init__(function)
        self.kept = kept

    def process_message(self, msg: Any) -> None:
        if msg["type"] == "sample" and msg["is_observed"] and not _is_factor(msg["fn"]):
            if msg["name"] in self.kept:
                msg["given"] = msg["value"]
                return
            own, shape = msg["fn"], jnp.shape(msg["value"])
            # Without a plate, only the observed value shows that there is one for each row.
            batch = jnp.broadcast_shapes(own.batch_shape, shape[: len(shape) - own.event_dim])
            msg.update(given=msg["value"], fn=own.expand(batch), value=None, is_observed=False)


def _is_factor(distribution: Any) -> bool:
    inner = getattr(distribution, "base_dist", None)
    return isinstance(distribution, dist.Unit) or bool(inner and _is_factor(inner))


def forward(
    function: Callable[..., Any],
    values: Parameters,
    arguments: dict[str, Any],
    key: jax.Array,
    kept: Collection[str],
    *,
    fixed: bool = False,
) -> Trace:
    """The observed sites in `kept` stay as they are, as a parameter that `condition` sets must.

    With `fixed` nothing is drawn: each such site takes some value of its support.
    """

    def value(site: Site) -> Any:
        if site["name"] in values or not fixed or not is_latent(site):
            return values.get(site["name"])
        shape = site["fn"].shape(site["kwargs"].get("sample_shape") or ())
        support = site["fn"].support
        return support.feasible_like(jnp.zeros(shape, int if support.is_discrete else float))

    model = handlers.seed(
        handlers.substitute(_Unobserved(function, kept), substitute_fn=value), key
    )
    return handlers.trace(model).get_trace(**copied(arguments))


def mask_of(distribution: Any) -> Any:
    """Where a site counts, in a shape that broadcasts to its value's."""
    own: Any = True
    if isinstance(distribution, dist.MaskedDistribution):
        own = jnp.expand_dims(distribution._mask, range(-distribution.event_dim, 0))
    inner = getattr(distribution, "base_dist", None)
    return own & (mask_of(inner) if inner else True)
