"""The network of a normalizing flow, from FlowJAX, and its optimiser."""

from functools import cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
import paramax
from flowjax.bijections import Affine, Coupling, MaskedAutoregressive
from flowjax.distributions import StandardNormal
from flowjax.flows import coupling_flow, masked_autoregressive_flow

# Sampling an autoregressive flow takes one pass per dimension, and a coupling flow one in all.
_MAX_AUTOREGRESSIVE = 24


class _AffineFrom(eqx.Module):
    """Builds the elementwise map y = x exp(s) + t from a network's two outputs."""

    limit: float = eqx.field(static=True)
    """Of |s|."""

    def __call__(self, outputs: jax.Array) -> Affine:
        scale = jnp.exp(self.limit * jnp.tanh(outputs[1] / self.limit))
        return eqx.tree_at(lambda affine: (affine.loc, affine.scale), Affine(), (outputs[0], scale))


class _Compressed(eqx.Module):
    inner: Any

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.inner(2 * jnp.where(x < 0, -1, 1) * jnp.log(1 + jnp.where(x < 0, -x, x) / 2))


@eqx.filter_jit  # run eagerly, each of its hundreds of small operations would be compiled alone
def new_network(dimension: int, *, wide_ranging: bool = False) -> Any:
    """A `wide_ranging` one follows scales over orders of magnitude, as a funnel's: each of its
    fewer layers may stretch further, and sees the far tails on a logarithmic scale.
    """
    count, limit = (4, 12.0) if wide_ranging else (6, 3.0)
    build = masked_autoregressive_flow if dimension <= _MAX_AUTOREGRESSIVE else coupling_flow
    network = build(
        jax.random.key(0, impl="rbg"),
        base_dist=StandardNormal((dimension,)),  # type: ignore[call-arg]
        flow_layers=count,
        nn_width=64,
        nn_activation=jax.nn.silu,
    )

    def is_layer(node: Any) -> bool:
        return isinstance(node, MaskedAutoregressive | Coupling)

    def layers(tree: Any) -> list[Any]:
        return list(filter(is_layer, jax.tree.leaves(tree, is_leaf=is_layer)))

    def constructors(tree: Any) -> list[Any]:
        return [layer.transformer_constructor for layer in layers(tree)]

    def conditioners(tree: Any) -> list[Any]:
        name = "conditioner" if build is coupling_flow else "masked_autoregressive_mlp"
        return [getattr(layer, name) for layer in layers(tree)]

    # FlowJAX's own constructor closes over arrays, which cannot leave a compiled function.
    network = eqx.tree_at(constructors, network, replace_fn=lambda _: _AffineFrom(limit))
    if wide_ranging:
        network = eqx.tree_at(conditioners, network, replace_fn=_Compressed)
    # Small weights start the flow near the identity, which the whitening has made a good guess.
    weights, fixed = trainable(network)
    return eqx.combine(jax.tree.map(lambda leaf: 0.3 * leaf, weights), fixed)


def trainable(network: Any) -> Any:
    frozen = lambda leaf: isinstance(leaf, paramax.NonTrainable)  # noqa: E731
    return eqx.partition(network, eqx.is_inexact_array, is_leaf=frozen)


@cache
def optimiser(steps: int) -> optax.GradientTransformation:
    rate = optax.cosine_decay_schedule(5e-3, steps, alpha=0.02)
    return optax.chain(optax.zero_nans(), optax.clip_by_global_norm(5.0), optax.adam(rate))
