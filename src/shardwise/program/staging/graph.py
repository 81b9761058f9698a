"""A traced function as a graph, in which every value knows what it depends on.

Equal operations on equal values are one node, and an array of one element is a scalar.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import Literal

CONSTANT, DATA, POINT, BOTH = range(4)
"""What a value depends on. `DATA | POINT` is `BOTH`."""

ELEMENTWISE = frozenset(
    "abs add and atan atan2 ceil clamp convert_element_type cos div eq erf erf_inv erfc exp exp2 "  # noqa: SIM905
    "expm1 floor ge gt integer_pow is_finite le lgamma log log1p logistic lt max min mul ne neg "
    "not or pow rem round rsqrt select_n sign sin sqrt square stop_gradient sub tanh xor".split()
)
_REARRANGING = {"broadcast_in_dim", "reshape", "squeeze", "copy", "slice", "transpose"}
_REARRANGING |= {"reduce_sum", "reduce_prod", "reduce_max", "reduce_min"}
_CALLS = {"jit": "jaxpr", "closed_call": "call_jaxpr", "custom_jvp_call": "call_jaxpr"}


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    """Its primitive's, or `input`, `constant`, `result` (one of several), `elements` or `take`."""
    shape: tuple[int, ...]
    dtype: Any
    depends: int
    args: tuple["Node", ...] = ()
    primitive: Any = None
    settings: dict[str, Any] = field(default_factory=dict)
    value: Any = None
    """Of a constant, or the index of a result."""

    @property
    def number(self) -> float | None:
        """Its value, if that is one number which is known already."""
        return float(self.value) if self.name == "constant" and not self.shape else None

    @property
    def is_float(self) -> bool:
        return self.dtype is not None and jnp.issubdtype(self.dtype, jnp.floating)

    def compute(self, *values: Any) -> Any:
        if self.name == "constant":
            return self.value
        if self.name == "result":
            return values[0][self.value]
        if self.name == "elements":
            return jnp.stack(values).reshape(self.shape)
        if self.name == "take":
            return values[0].at[values[1]].get(**IN_BOUNDS)
        return self.primitive.bind(*values, **self.primitive.get_bind_params(self.settings))


IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Graph:
    def __init__(self) -> None:
        self._nodes: dict[Any, Node] = {}

    def constant(self, value: Any) -> Node:
        array = np.asarray(value)
        array = array.reshape(()) if array.size == 1 else array
        node = Node("constant", array.shape, array.dtype, CONSTANT, value=array)
        return self._nodes.setdefault((array.dtype, array.shape, array.tobytes()), node)

    def call(self, function: Callable[..., Any], *args: Node) -> Node:
        """The result of a function of `jax.numpy`."""
        program = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in args))
        return self.inline(program, args)[0]

    def inline(self, program: Any, args: Sequence[Node]) -> list[Node]:
        jaxpr = program.jaxpr
        known = dict(zip(jaxpr.invars, args, strict=True))
        known.update(zip(jaxpr.constvars, map(self.constant, program.consts), strict=True))

        def read(var: Any) -> Node:
            is_literal = isinstance(var, Literal)
            return self.constant(np.asarray(var.val, var.aval.dtype)) if is_literal else known[var]

        for eqn in jaxpr.eqns:
            known.update(zip(eqn.outvars, self.apply(eqn, [*map(read, eqn.invars)]), strict=True))
        return list(map(read, jaxpr.outvars))

    def apply(self, eqn: Any, args: list[Node]) -> list[Node]:
        name = eqn.primitive.name
        # A function's own derivative is worth keeping wherever speed is of no account.
        if name in _CALLS and (name != "custom_jvp_call" or depends_of(args) == BOTH):
            return self.inline(eqn.params[_CALLS[name]], args)
        if name == "convert_element_type":
            if args[0].dtype == eqn.params["new_dtype"]:
                return args
            if args[0].number is not None:
                return [self.constant(args[0].value.astype(eqn.params["new_dtype"]))]
        if name in _REARRANGING and eqn.invars[0].aval.size == eqn.outvars[0].aval.size == 1:
            return args[:1]
        return self._unchanged(eqn, args)

    def _unchanged(self, eqn: Any, args: list[Node]) -> list[Node]:
        name, avals = eqn.primitive.name, [var.aval for var in eqn.outvars]
        if name in ELEMENTWISE:
            shape = avals[0].shape if avals[0].size != 1 else ()
            return [self.node(name, shape, avals[0].dtype, args, eqn.primitive, eqn.params)]
        args = [self.shaped(a, var.aval.shape) for a, var in zip(args, eqn.invars, strict=True)]
        if eqn.primitive.multiple_results:
            every = self.node(name, (), None, args, eqn.primitive, eqn.params)
            found = [
                self.node("result", one.shape, one.dtype, [every], value=at)
                for at, one in enumerate(avals)
            ]
        else:
            found = [
                self.node(name, avals[0].shape, avals[0].dtype, args, eqn.primitive, eqn.params)
            ]
        return [self.shaped(one, ()) if np.prod(one.shape) == 1 else one for one in found]

    def shaped(self, node: Node, shape: tuple[int, ...]) -> Node:
        if node.shape == shape:
            return node
        settings = {"new_sizes": shape, "dimensions": None, "sharding": None}
        return self.node("reshape", shape, node.dtype, [node], lax.reshape_p, settings)

    def node(
        self,
        name: str,
        shape: tuple[int, ...],
        dtype: Any,
        args: Sequence[Node],
        primitive: Any = None,
        settings: dict[str, Any] | None = None,
        value: Any = None,
    ) -> Node:
        own = dict(settings or {})
        node = Node(name, shape, dtype, depends_of(args), tuple(args), primitive, own, value)
        return self._nodes.setdefault((name, *args, value, *own.items()), node)


def depends_of(nodes: Iterable[Node]) -> int:
    return reduce(or_, (node.depends for node in nodes), CONSTANT)


def in_order(outputs: Iterable[Node], enter: Callable[[Node], bool] = lambda _: True) -> list[Node]:
    """All that `outputs` need, each after its arguments. Those of some nodes may be left out."""
    order: dict[Node, None] = {}
    waiting = list(outputs)[::-1]
    while waiting:
        node = waiting[-1]
        if needed := [one for one in node.args if one not in order and enter(node)]:
            waiting += needed[::-1]
        else:
            order[waiting.pop()] = None
    return list(order)


def evaluate(outputs: Sequence[Node], inputs: dict[Node, Any]) -> list[Any]:
    known = {node: jnp.reshape(value, node.shape) for node, value in inputs.items()}
    for node in in_order(outputs):
        if node not in known:
            known[node] = node.compute(*(known[one] for one in node.args))
    return [jnp.asarray(known[node]) for node in outputs]
