"""Cheaper forms of single operations, where those depend on both the sample and the point."""

import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shardwise.program.graph import BOTH, DATA, POINT, Node, depends_of
from shardwise.program.staging.elements import ByElement

_LEAST = -1e30  # stands for the logarithm of 0, where 0 times it must be 0


def _log(x: jax.Array) -> jax.Array:
    return jnp.maximum(jnp.log(x), _LEAST)


def _logaddexp(x: jax.Array, y: jax.Array) -> jax.Array:
    larger = lax.stop_gradient(jnp.maximum(jnp.maximum(x, y), _LEAST))
    return larger + jnp.log(jnp.exp(x - larger) + jnp.exp(y - larger))


def _interp(x: jax.Array, places: jax.Array, heights: jax.Array) -> jax.Array:
    last, cell = len(places) - 2, jnp.zeros_like(x, np.uint32)
    for power in reversed(range(last.bit_length())):
        further = jnp.minimum(cell + 2**power, last)
        cell = jnp.where(lax.stop_gradient(x - places[further]) >= 0, further, cell)
    along = (x - places[cell]) * (1 / jnp.maximum(jnp.diff(places), 1e-30))[cell]
    return heights[cell] + jnp.clip(along, 0, 1) * jnp.diff(heights)[cell]


_FUNCTIONS = {
    "logaddexp": _logaddexp,
    "xlogy": lambda x, y: x * _log(y),
    "xlog1py": lambda x, y: x * jnp.maximum(jnp.log1p(y), _LEAST),
}


class Rewriting(ByElement):
    def apply(self, eqn: Any, args: list[Node]) -> list[Node]:
        found = self.simpler(eqn, args) if args and args[0].is_float else None
        return [found] if found else super().apply(eqn, args)

    def simpler(self, eqn: Any, args: list[Node]) -> Node | None:
        name, is_costly = eqn.primitive.name, depends_of(args) == BOTH
        if name == "pow" and args[1].is_float:
            power = args[1].number
            if power is not None and power.is_integer():
                return self.call(lambda x: lax.integer_pow(x, int(power)), args[0])
            if args[1].depends & POINT or (is_costly and power is not None):
                return self.call(lambda x, power: jnp.exp(power * _log(x)), *args)
        if not is_costly:
            return None
        if name == "custom_jvp_call":
            own = eqn.params["call_jaxpr"].jaxpr.debug_info
            is_of_jax = "jax/_src" in (own.func_filename or "")
            if is_of_jax and (function := _FUNCTIONS.get(own.func_name.lstrip("_"))):
                return self.call(function, *args)
        if name == "jit" and _is_plain_interp(eqn):
            return self.call(_interp, *args)
        if name == "div" and args[1].depends != BOTH:
            return self.call(lambda x, y: x * (1 / y), *args)
        if name == "log1p":
            return self.call(lambda x: jnp.log(1 + x), *args)
        if name in ("gather", "dynamic_slice") and args[0].shape and not args[0].depends & DATA:
            return self._looked_up(eqn, args)
        return None

    def _looked_up(self, eqn: Any, args: list[Node]) -> Node:
        """As rows of a flat table. The same operation on a table of positions says which."""
        table, settings = args[0], dict(eqn.params)
        may_miss = settings.get("mode") == lax.GatherScatterMode.FILL_OR_DROP
        settings |= {"fill_value": -1} if may_miss else {}
        shapes, size = [var.aval.shape for var in eqn.invars], math.prod(table.shape)

        def positions(*indices: jax.Array) -> jax.Array:
            if len(table.shape) == 1 and not indices[0].shape and eqn.outvars[0].aval.size == 1:
                inside = jnp.clip(indices[0], 0, size - 1).astype(np.int32)
                return jnp.where(inside == indices[0], inside, -1) if may_miss else inside
            every = jnp.arange(size, dtype=np.int32).reshape(shapes[0])
            return eqn.primitive.bind(every, *map(jnp.reshape, indices, shapes[1:]), **settings)

        at = self.call(positions, *args[1:])
        inside = self.call(lambda at: jnp.maximum(at, 0), at) if may_miss else at
        found = self.node("take", at.shape, table.dtype, [self.shaped(table, (size,)), inside])
        if may_miss:
            fill = eqn.params["fill_value"]
            return self.call(lambda at, x: jnp.where(at < 0, fill, x), at, found)
        return found


def _is_plain_interp(eqn: Any) -> bool:
    """Its options leave no mark but in its program."""
    if eqn.params["name"] != "_interp" or len(eqn.invars) != 3 or eqn.invars[1].aval.size < 2:
        return False
    plain = jax.make_jaxpr(jnp.interp)(*(var.aval for var in eqn.invars)).jaxpr.eqns[-1]
    return str(plain.params["jaxpr"]) == str(eqn.params["jaxpr"])
