"""Take short arrays apart, such as a mixture's components, so that each element is a scalar."""

import math
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from shardwise.program.graph import BOTH, Node, bind, depends_of
from shardwise.program.staging.scalars import ELEMENTWISE, Scalars

_SHORT = 32
_MOVES = {"broadcast_in_dim", "reshape", "squeeze", "slice", "transpose", "concatenate", "rev"}
_MOVES |= {"stack", "unstack", "split", "copy"}
_REDUCTIONS = {
    "reduce_sum": jnp.add,
    "reduce_prod": jnp.multiply,
    "reduce_max": jnp.maximum,
    "reduce_min": jnp.minimum,
    "reduce_and": jnp.logical_and,
    "reduce_or": jnp.logical_or,
}


class ByElement(Scalars):
    def apply(self, eqn: Any, args: list[Node]) -> list[Node]:
        sizes = [var.aval.size for var in (*eqn.invars, *eqn.outvars)]
        is_known = eqn.primitive.name in {*ELEMENTWISE, *_MOVES, *_REDUCTIONS, "dot_general"}
        is_apart = all(one.depends != BOTH or one.name == "elements" for one in args if one.shape)
        is_plain = max(sizes) == 1 and eqn.primitive.name in ELEMENTWISE
        if depends_of(args) != BOTH or is_plain or not (is_known and is_apart):
            return super().apply(eqn, args)
        if min(sizes) == 0 or max(sizes) > _SHORT:
            return super().apply(eqn, args)
        given = [
            self._apart(a).reshape(v.aval.shape) for a, v in zip(args, eqn.invars, strict=True)
        ]
        return [self._together(one) for one in self._applied(eqn, given)]

    def _applied(self, eqn: Any, given: list[np.ndarray]) -> list[Any]:
        name = eqn.primitive.name

        def each(function: Any, *arrays: np.ndarray) -> Any:
            return np.frompyfunc(lambda *own: self.call(function, *own), len(arrays), 1)(*arrays)

        def reduced(function: Any, array: np.ndarray, axes: Any) -> Any:
            moved = np.moveaxis(array, axes, range(len(axes)))
            rows = moved.reshape(-1, *moved.shape[len(axes) :])
            return reduce(lambda total, row: each(function, total, row), rows)

        if name in ELEMENTWISE:
            return [each(lambda *values: bind(eqn, values)[0], *given)]
        if name in _REDUCTIONS:
            return [reduced(_REDUCTIONS[name], given[0], eqn.params["axes"])]
        if name == "dot_general":
            pairs = zip(given, *eqn.params["dimension_numbers"], strict=True)
            left, right = (_as_matrices(*one) for one in pairs)
            products = each(jnp.multiply, left[..., None], right[:, :, None])
            return [reduced(jnp.add, products, [1]).reshape(eqn.outvars[0].aval.shape)]
        # The same move, made on the elements' positions, says where each goes.
        every = np.concatenate([one.ravel() for one in given])
        starts = np.cumsum([0, *(one.size for one in given)])
        places = [
            at + np.arange(o.size).reshape(o.shape) for at, o in zip(starts, given, strict=False)
        ]
        if len(every) == 1:
            return [np.broadcast_to(every, var.aval.shape or 1) for var in eqn.outvars]
        with jax.ensure_compile_time_eval():
            return [every[np.asarray(one)] for one in bind(eqn, places)]

    def _apart(self, node: Node) -> np.ndarray:
        if node.name == "elements" or not node.shape:
            return np.array(node.args if node.shape else [node], object)
        if node.name == "constant":
            return np.array([*map(self.constant, node.value.ravel())], object)
        each = range(math.prod(node.shape))
        return np.array([self.call(lambda x, at=at: x.ravel()[at], node) for at in each], object)

    def _together(self, elements: Any) -> Node:
        nodes = np.ravel(elements).tolist()
        if len(nodes) == 1:
            return nodes[0]
        shape = np.shape(elements)
        return self.node("elements", shape, nodes[0].dtype, nodes, settings={"shape": shape})


def _as_matrices(array: np.ndarray, summed: Any, batch: Any) -> np.ndarray:
    """With the axes (batch, summed, other)."""
    moved = np.moveaxis(array, [*batch, *summed], range(len(batch) + len(summed)))
    return moved.reshape(*(math.prod(array.shape[at] for at in one) for one in (batch, summed)), -1)
