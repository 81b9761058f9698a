"""Trace a function once, and compile it once for any values of the numbers that it holds.

The constants of a trace, such as a prior's bounds or a column that NumPy prepared, are taken out
and passed as arguments. What is left is compared by its operations. So two fits of one model
share their compiled programs, although each loads the user's function anew.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import jaxprs_in_params

from shardwise.program.graph import Graph, Node, in_order, inputs_of

STATIC = {"static": True}
"""The `metadata` of a dataclass field that is part of the program, and not an argument of it."""
UNOPTIMISED = {"xla_backend_optimization_level": 0}
"""For a program that runs briefly. Optimising takes as long as all the rest of a compilation."""
_RULES = {"jvp_jaxpr_fun", "fwd_jaxpr_thunk", "bwd", "out_trees"}
_LIBRARIES = "jax", "numpyro", "shardwise"


class Operations:
    """The steps from some nodes to others. Two are equal if they compute alike."""

    def __init__(self, inputs: Sequence[Node], outputs: Sequence[Node]) -> None:
        places = {node: at for at, node in enumerate(inputs)}
        self.inputs = list(map(_blank, inputs))
        self.steps: list[tuple[Node, tuple[int, ...]]] = []
        for node in in_order(outputs, lambda node: node not in places):
            if node not in places:
                operands = tuple(places[one] for one in node.args)
                self.steps.append((replace(node, args=tuple(map(_blank, node.args))), operands))
                places[node] = len(inputs) + len(self.steps) - 1
        self.outputs = tuple(places[node] for node in outputs)
        self._key = (
            tuple((node.shape, node.dtype, node.depends) for node in inputs),
            tuple((_identity(node), operands) for node, operands in self.steps),
            self.outputs,
        )
        self._hash = hash(self._key)

    def __hash__(self) -> int:
        return self._hash

    def __eq__(self, other: object) -> bool:
        return self is other or (isinstance(other, Operations) and self._key == other._key)

    def run(self, inputs: Iterable[Any], step: Callable[..., Any] = Node.compute) -> list[Any]:
        """`step(node, *operands)` gives a node's value."""
        values = list(inputs)
        for node, operands in self.steps:
            values.append(step(node, *(values[at] for at in operands)))
        return [values[at] for at in self.outputs]

    @cached_property
    def jitted(self) -> Callable[..., list[jax.Array]]:
        """Of the arguments and arrays, and then one vector for the inputs that are left."""

        def function(given: list[Any], numbers: jax.Array) -> list[jax.Array]:
            own = [x.reshape(node.shape) for x, node in zip(given, self.inputs, strict=False)]
            rest = self.inputs[len(own) :]
            own += [numbers[at].astype(node.dtype) for at, node in enumerate(rest)]
            return list(map(jnp.asarray, self.run(own)))

        return jax.jit(function)


@lru_cache(maxsize=512)
def shared(operations: Operations) -> Operations:
    """The first that was equal to these, which JAX has compiled already."""
    return operations


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Function:
    """A traced function. It is a pytree of its constants, and so can be a compiled argument."""

    operations: Operations = field(metadata=STATIC)
    results: Any = field(metadata=STATIC)
    """Their tree."""
    arrays: list[Any]
    numbers: Any

    @classmethod
    def of(cls, inputs: Sequence[Node], results: Any) -> "Function":
        """`results` are a tree of nodes."""
        outputs, tree = jax.tree.flatten(results)
        nodes = in_order(outputs)
        # A known exponent, such as 2 or 0.5, spares a logarithm and an exponential.
        exponents = {node.args[1] for node in nodes if node.name == "pow"}
        constants = [node for node in nodes if node.name == "constant"]
        arrays = [node for node in constants if node.shape]
        numbers = [n for n in constants if not n.shape and n.is_float and n not in exponents]
        return cls(
            shared(Operations([*inputs, *arrays, *numbers], outputs)),
            tree,
            [node.value for node in arrays],
            np.array([node.value for node in numbers], float),
        )

    def __call__(self, *arguments: Any) -> Any:
        given = [*jax.tree.leaves(arguments), *self.arrays]
        return jax.tree.unflatten(self.results, self.operations.jitted(given, self.numbers))


def trace(function: Callable[..., Any], *arguments: Any) -> Function:
    """For arguments of these shapes and types. `function` must not close over a traced value."""
    jaxpr, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    outputs = Graph().inline(jaxpr, inputs := inputs_of(jaxpr))
    return Function.of(inputs, jax.tree.unflatten(jax.tree.structure(shapes), outputs))


def jit(function: Callable[..., Any], *, briefly: bool = False) -> Callable[..., Any]:
    """As `jax.jit`, but a function with the operations of an earlier one is not compiled again.

    Numbers inside a loop remain part of the program, unless the loop calls a `Function`.
    """
    traced = by_shape(function)

    def call(*arguments: Any) -> Any:
        own = traced(*arguments)
        return call_briefly(own, *arguments) if briefly else own(*arguments)

    return call


def at_each(function: Callable[..., Any], *, briefly: bool = False) -> Callable[..., Any]:
    """As `jit`, for each entry of the first argument in turn."""
    traced = by_shape(function)

    def call(points: Any, *others: Any) -> Any:
        own = traced(jax.tree.map(lambda leaf: leaf[0], points), *others)
        return (_map_briefly if briefly else _map)(own, points, *others)

    return call


def by_shape(function: Callable[..., Any]) -> Callable[..., Function]:
    """From arguments to the `trace` for their shapes, which is made once."""
    traced: dict[Any, Function] = {}

    def find(*arguments: Any) -> Function:
        leaves, tree = jax.tree.flatten(arguments)
        key = tree, *((np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
        if key not in traced:
            traced[key] = trace(function, *arguments)
        return traced[key]

    return find


def _mapped(function: Function, points: Any, *others: Any) -> Any:
    return jax.lax.map(lambda point: function(point, *others), points)


_map = jax.jit(_mapped)
_map_briefly = jax.jit(_mapped, compiler_options=UNOPTIMISED)
call_briefly = jax.jit(Function.__call__, compiler_options=UNOPTIMISED)


def _blank(node: Node) -> Node:
    """Its type alone, so that a program which is kept holds on to no data."""
    return Node("input", node.shape, node.dtype, node.depends)


def _identity(node: Node) -> Any:
    """All that decides what a node computes from its arguments."""
    if node.name == "constant":
        is_key = jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key)
        array = np.asarray(jax.random.key_data(node.value) if is_key else node.value)
        return node.dtype, node.shape, array.tobytes()
    settings = node.settings
    if "call_jaxpr" in settings and _is_of_a_library(settings["call_jaxpr"]):
        # Its rule for derivatives is a new object in every trace, and yet the same rule.
        settings = {key: one for key, one in settings.items() if key not in _RULES}
    own = tuple((key, _setting(one)) for key, one in settings.items())
    return node.name, node.primitive, node.shape, node.dtype, node.value, own


def _setting(value: Any) -> Any:
    if programs := list(jaxprs_in_params({"": value})):
        return tuple(map(_operations_of, programs))
    return value


def _operations_of(jaxpr: Any) -> Operations:
    return Operations(inputs := inputs_of(jaxpr), Graph().inline(jaxpr, inputs))


def _is_of_a_library(jaxpr: Any) -> bool:
    file = Path(jaxpr.debug_info.func_filename or "")
    return any(file.is_relative_to(import_module(name).__path__[0]) for name in _LIBRARIES)
