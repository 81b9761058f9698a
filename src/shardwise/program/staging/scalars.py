"""A graph for one sample and one point, in which an array of one element is a scalar."""

from typing import Any

import numpy as np
from jax import lax

from shardwise.program.graph import BOTH, Graph, Node, called, depends_of

ELEMENTWISE = frozenset(
    "abs add and atan atan2 ceil clamp convert_element_type cos div eq erf erf_inv erfc exp exp2 "  # noqa: SIM905
    "expm1 floor ge gt integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg "
    "not or pow rem round rsqrt select_n sign sin sqrt square stop_gradient sub tanh xor".split()
)
_REARRANGING = {"broadcast_in_dim", "reshape", "squeeze", "copy", "slice", "transpose"}
_REARRANGING |= {"reduce_sum", "reduce_prod", "reduce_max", "reduce_min"}


class Scalars(Graph):
    def constant(self, value: Any) -> Node:
        """Equal ones are one node, so that work on them is shared too."""
        array = np.asarray(value)
        array = array.reshape(()) if array.size == 1 else array
        key = array.dtype, array.shape, array.tobytes()
        return self._nodes.setdefault(key, super().constant(array))

    def apply(self, eqn: Any, args: list[Node]) -> list[Node]:
        name = eqn.primitive.name
        # A function's own derivative is worth keeping wherever speed is of no account.
        if name == "custom_jvp_call" and depends_of(args) == BOTH:
            return self.inline(called(eqn), args)
        if name in _REARRANGING and eqn.invars[0].aval.size == eqn.outvars[0].aval.size == 1:
            return args[:1]
        return super().apply(eqn, args)

    def operation(self, eqn: Any, args: list[Node]) -> list[Node]:
        if (name := eqn.primitive.name) in ELEMENTWISE:
            aval = eqn.outvars[0].aval
            shape = aval.shape if aval.size != 1 else ()
            return [self.node(name, shape, aval.dtype, args, eqn.primitive, eqn.params)]
        args = [self.shaped(a, var.aval.shape) for a, var in zip(args, eqn.invars, strict=True)]
        found = super().operation(eqn, args)
        return [self.shaped(one, ()) if np.prod(one.shape) == 1 else one for one in found]

    def shaped(self, node: Node, shape: tuple[int, ...]) -> Node:
        if node.shape == shape:
            return node
        settings = {"new_sizes": shape, "dimensions": None, "sharding": None}
        return self.node("reshape", shape, node.dtype, [node], lax.reshape_p, settings)
