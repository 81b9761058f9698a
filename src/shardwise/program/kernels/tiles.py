"""Sums of weights over blocks of samples, and their gradients, for many parameter points at once.

The blocks are visited a tile at a time, so that memory stays bounded and the work stays in the
processor's cache. For the gradient each tile is computed again, which is cheaper than storing it.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from shardwise.numerics.blocks import BLOCK, TILE
from shardwise.program import fastmath
from shardwise.program.chunks import on_cpu
from shardwise.program.fusion import sharing_work

_FOLD = 8
_HEADROOM = 10.0  # products are mostly below one, so this centres the squares in float32's range
_GRADIENT_TILE = 2  # blocks: it keeps many more arrays in the cache

type Weigh = Callable[[Any, Any], list[jax.Array]]
"""From what was prepared for the points, and rows of samples, to (a, b, c) by (sample, point).

The weights are exp(a) b. The derivative of c is that of how many times a sample counts, which
stands for the jumps in the weights. Prepared arrays have the points along their last axis.
"""
type Sums = tuple[jax.Array, jax.Array, jax.Array]
"""Σw and Σw², where w is in units of exp(scale), and that scale."""


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def block_sums(weigh: Weigh, prepared: Any, samples: Any) -> Sums:
    """With shape (block, point), of samples with shape (block, BLOCK, ...)."""

    def sums(weights: jax.Array, scale: jax.Array) -> Sums:
        weights = _stored(weights)  # which both sums use
        return _folded(weights), _folded(weights * weights), scale

    return _by_tile(sums, weigh, prepared, samples)


def weights(weigh: Weigh, prepared: Any, samples: Any) -> tuple[jax.Array, jax.Array]:
    """With shape (block, BLOCK, point), and each block's scale."""
    return _by_tile(lambda *found: found, weigh, prepared, samples)


def _by_tile(finish: Callable[..., Any], weigh: Weigh, prepared: Any, samples: Any) -> Any:
    def of_tile(tile: Any) -> Any:
        exponent, product, _ = map(_in_blocks, weigh(prepared, _in_rows(tile)))
        exponent = _stored(exponent)
        scale = jnp.maximum(_folded(exponent, jnp.maximum), -1e30) - _HEADROOM
        return finish(_raised(exponent, scale) * product, scale)

    return _in_rows(lax.map(of_tile, _tiled(samples, TILE)))


def _stored(values: jax.Array) -> jax.Array:
    return lax.optimization_barrier(values) if on_cpu() else values


def _raised(exponent: jax.Array, scale: jax.Array) -> jax.Array:
    return fastmath.exp(exponent - scale[:, None])


def _tiled(tree: Any, blocks: int) -> Any:
    """An accelerator gets all at once."""
    shape = (-1, blocks) if on_cpu() else (1, -1)
    return jax.tree.map(lambda leaf: leaf.reshape(*shape, *leaf.shape[1:]), tree)


def _in_rows(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), tree)


def _in_blocks(rows: jax.Array) -> jax.Array:
    return rows.reshape(-1, BLOCK, rows.shape[1])


def _folded(values: jax.Array, step: Callable[..., jax.Array] = jnp.add) -> jax.Array:
    """Along the second axis. A CPU's compiler vectorises written-out steps better."""
    if not on_cpu():
        return values.sum(axis=1) if step is jnp.add else values.max(axis=1)
    while values.shape[1] > 1:
        first, *others = jnp.split(values, min(_FOLD, values.shape[1]), axis=1)
        for part in others:
            first = step(first, part)
        values = lax.optimization_barrier(first)
    return values[:, 0]


def _forward(weigh: Weigh, prepared: Any, samples: Any) -> Any:
    found = block_sums(weigh, prepared, samples)
    return found, (prepared, samples, found[2])


def _backward(weigh: Weigh, kept: Any, slopes: Any) -> Any:
    prepared, samples, scales = kept
    tiles = _tiled((samples, scales, *slopes[:2]), _GRADIENT_TILE)
    rows, points = BLOCK * tiles[1].shape[1], scales.shape[1]
    real = {at: leaf for at, leaf in enumerate(prepared) if leaf.dtype.kind == "f"}

    def gradients(
        real: dict[int, jax.Array], tile: Any, scale: Any, first: Any, second: Any
    ) -> Any:
        def parts(given: dict[int, jax.Array]) -> Any:
            own = [given.get(at, leaf) for at, leaf in enumerate(prepared)]
            return tuple(map(_in_blocks, weigh(own, _in_rows(tile))))

        # Each sample gets its own copy of a scalar, so that the sum over them is ours to write.
        copies = {
            at: jnp.broadcast_to(leaf, (rows, points)) if leaf.ndim == 1 else leaf
            for at, leaf in real.items()
        }
        (exponent, product, _), pull = jax.vjp(parts, copies)
        raised = _raised(exponent, scale)
        weights = raised * product
        of_squares = second[:, None] * weights
        slope = first[:, None] + 2 * of_squares
        return pull((slope * weights, slope * raised, (slope - of_squares) * weights))[0]

    def add_tile(totals: dict[int, jax.Array], tile: Any) -> Any:
        found = sharing_work(gradients, real, *tile, size=rows * points)
        for at in (at for at, leaf in real.items() if leaf.ndim == 1):
            found[at] = fastmath.finite(found[at])
        return jax.tree.map(jnp.add, totals, found), None

    zeros = {
        at: jnp.zeros((rows, points) if leaf.ndim == 1 else leaf.shape, leaf.dtype)
        for at, leaf in real.items()
    }
    totals = lax.scan(add_tile, zeros, tiles)[0]
    return [
        totals[at].sum(axis=0) if at in real and leaf.ndim == 1 else totals.get(at)
        for at, leaf in enumerate(prepared)
    ], None


block_sums.defvjp(_forward, _backward)
