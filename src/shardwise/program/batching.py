"""Apply a function of one point to many, with the points along the last axis of every array.

`jax.vmap` moves its axis to the front, where an indexed read or write, as of a group's effect,
touches scattered numbers one at a time. Here each index reads a row that fills a vector register.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from shardwise.program.chunks import on_cpu
from shardwise.program.digests import has_solver
from shardwise.program.graph import bind, walk

_ELEMENTWISE = {"add", "sub", "mul", "div", "max", "min", "select_n", "clamp", "and", "or"}
_ELEMENTWISE |= {"eq", "ne", "lt", "le", "gt", "ge"}

type Value = tuple[Any, bool]
"""An array, and whether it has the points' axis."""


def points_last(function: Callable[[Any], Any], points: Any) -> Any:
    """As `jax.vmap(function, -1, -1)(points)`."""
    leaves = jax.tree.leaves(points)
    one = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[:-1], leaf.dtype), points)
    program, shapes = jax.make_jaxpr(function, return_shape=True)(one)
    found = _run(program, [(leaf, True) for leaf in leaves])
    results = [one if batched else _repeated(one, leaves[0].shape[-1]) for one, batched in found]
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _run(program: Any, inputs: Sequence[Value]) -> list[Value]:
    return walk(program, inputs, lambda _, value: (value, False), _apply)


def _apply(eqn: Any, inputs: list[Value]) -> list[Value]:
    values, batched = [value for value, _ in inputs], [has for _, has in inputs]
    name, settings = eqn.primitive.name, eqn.params
    if not any(batched):
        return [(one, False) for one in bind(eqn, values)]
    if name == "jit":
        return _run(settings["jaxpr"], inputs)
    if name in _ELEMENTWISE:
        shape = (*eqn.outvars[0].aval.shape, values[batched.index(True)].shape[-1])
        whole = [jnp.broadcast_to(one if has else _repeated(one, 1), shape) for one, has in inputs]
        return [(bind(eqn, whole)[0], True)]
    if name == "gather" and not batched[1]:
        numbers = settings["dimension_numbers"]
        wider = numbers._replace(offset_dims=(*numbers.offset_dims, eqn.outvars[0].aval.ndim))
        sizes = (*settings["slice_sizes"], values[0].shape[-1])
        return [(bind(eqn, values, dimension_numbers=wider, slice_sizes=sizes)[0], True)]
    if name in ("scatter", "scatter-add") and not batched[1]:
        numbers, count = settings["dimension_numbers"], values[batched.index(True)].shape[-1]
        window = (*numbers.update_window_dims, eqn.invars[2].aval.ndim)
        operand, updates = (one if has else _repeated(one, count) for one, has in inputs[::2])
        wider = numbers._replace(update_window_dims=window)
        return [(bind(eqn, [operand, values[1], updates], dimension_numbers=wider)[0], True)]
    if on_cpu() and has_solver([eqn]):  # in step, all points would take as long as the slowest
        return [(one, True) for one in _in_turn(eqn, inputs)]
    axes = [-1 if has else None for has in batched]
    return [(one, True) for one in jax.vmap(lambda *own: bind(eqn, own), axes, -1)(*values)]


def _in_turn(eqn: Any, inputs: list[Value]) -> list[jax.Array]:
    def at(index: jax.Array) -> list[jax.Array]:
        return bind(eqn, [one[..., index] if has else one for one, has in inputs])

    count = next(one.shape[-1] for one, has in inputs if has)
    return [jnp.moveaxis(one, 0, -1) for one in jax.lax.map(at, jnp.arange(count))]


def _repeated(value: Any, count: int) -> jax.Array:
    return jnp.broadcast_to(jnp.asarray(value)[..., None], (*jnp.shape(value), count))
