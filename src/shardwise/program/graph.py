"""A traced function as a graph of operations. All that reads or rewrites a program starts here."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import or_
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal
from jax.extend.linear_util import WrappedFun

CONSTANT, DATA, POINT, BOTH = range(4)
"""What a value depends on. `DATA | POINT` is `BOTH`."""
IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_PLAIN_CALLS = {"jit", "closed_call"}
_CALLS = {*_PLAIN_CALLS, "remat2", "custom_jvp_call", "custom_vjp_call"}


def walk[T](
    jaxpr: Any,
    inputs: Sequence[T],
    constant: Callable[[Any, Any], T],
    apply: Callable[[Any, list[T]], Sequence[T]],
) -> list[T]:
    """Run a program on values of any kind: `constant(variable, value)` makes one of a constant,
    and `apply(equation, operands)` gives an operation's results.
    """
    known = dict(zip(jaxpr.invars, inputs, strict=True))
    known |= {v: constant(v, one) for v, one in zip(jaxpr.constvars, jaxpr.consts, strict=True)}

    def read(var: Any) -> T:
        return constant(var, var.val) if isinstance(var, Literal) else known[var]

    for eqn in jaxpr.eqns:
        known.update(zip(eqn.outvars, apply(eqn, list(map(read, eqn.invars))), strict=True))
    return list(map(read, jaxpr.outvars))


def called(eqn: Any) -> Any:
    """The program whose values an equation merely passes on, if any."""
    if eqn.primitive.name not in _CALLS:
        return None
    return eqn.params["jaxpr" if "jaxpr" in eqn.params else "call_jaxpr"]


def bind(eqn: Any, values: Iterable[Any], **changed: Any) -> list[Any]:
    """The results of an equation's operation on JAX's own values."""
    found = eqn.primitive.bind(*values, **eqn.primitive.get_bind_params(eqn.params | changed))
    return list(found) if eqn.primitive.multiple_results else [found]


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    """Its primitive's, or `input`, `constant`, `result` (one of several), `elements` or `take`."""
    shape: tuple[int, ...]
    dtype: Any
    depends: int = POINT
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


class Graph:
    """Calls are written out, and equal operations on the same values are one node."""

    def __init__(self) -> None:
        self._nodes: dict[Any, Node] = {}

    def constant(self, value: Any) -> Node:
        """Each is a node of its own, so that the graph is the same whatever their values."""
        return Node("constant", value.shape, value.dtype, CONSTANT, value=value)

    def call(self, function: Callable[..., Any], *args: Node) -> Node:
        """The result of a function of `jax.numpy`."""
        program = jax.make_jaxpr(function)(*(jax.ShapeDtypeStruct(a.shape, a.dtype) for a in args))
        return self.inline(program, args)[0]

    def inline(self, jaxpr: Any, args: Sequence[Node]) -> list[Node]:
        def constant(var: Any, value: Any) -> Node:
            is_key = jax.dtypes.issubdtype(var.aval.dtype, jax.dtypes.prng_key)
            return self.constant(value if is_key else np.asarray(value, var.aval.dtype))

        return walk(jaxpr, args, constant, self.apply)

    def apply(self, eqn: Any, args: list[Node]) -> list[Node]:
        name = eqn.primitive.name
        if name in _PLAIN_CALLS:
            return self.inline(called(eqn), args)
        if name == "convert_element_type":
            if args[0].dtype == eqn.params["new_dtype"]:
                return args
            if args[0].name == "constant" and args[0].value.size == 1:
                converted = self.constant(args[0].value.astype(eqn.params["new_dtype"]))
                return [self._nodes.setdefault((args[0], converted.dtype), converted)]
        return self.operation(eqn, args)

    def operation(self, eqn: Any, args: list[Node]) -> list[Node]:
        name, avals = eqn.primitive.name, [var.aval for var in eqn.outvars]
        if not eqn.primitive.multiple_results:
            shape, dtype = avals[0].shape, avals[0].dtype
            return [self.node(name, shape, dtype, args, eqn.primitive, eqn.params)]
        every = self.node(name, (), None, args, eqn.primitive, eqn.params)
        return [
            self.node("result", one.shape, one.dtype, [every], value=at)
            for at, one in enumerate(avals)
        ]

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
        # A function's own derivative may hold anything, and so has no hash.
        keys = [(key, id(one) if isinstance(one, WrappedFun) else one) for key, one in own.items()]
        return self._nodes.setdefault((name, *args, value, *keys), node)


def inputs_of(jaxpr: Any) -> list[Node]:
    return [Node("input", var.aval.shape, var.aval.dtype) for var in jaxpr.invars]


def depends_of(nodes: Iterable[Node]) -> int:
    return reduce(or_, (node.depends for node in nodes), CONSTANT)


def evaluate(
    outputs: Sequence[Node], known: dict[Node, Any], step: Callable[..., Any] = Node.compute
) -> list[Any]:
    """Their values, from those of some nodes. `step(node, *operands)` gives another's."""
    values = dict(known)
    for node in in_order(outputs, lambda node: node not in known):
        if node not in values:
            values[node] = step(node, *(values[one] for one in node.args))
    return [values[node] for node in outputs]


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
