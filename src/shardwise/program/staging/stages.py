"""Run a staged density: on the data once, on each parameter point once, and then on each pair."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shardwise.program import compiled, fastmath
from shardwise.program.chunks import in_chunks
from shardwise.program.compiled import STATIC, Operations
from shardwise.program.graph import BOTH, DATA, IN_BOUNDS, POINT, Node, in_order
from shardwise.program.staging.algebra import Algebra, Part
from shardwise.program.staging.scalars import ELEMENTWISE, Scalars

_SAMPLES_AT_ONCE = 4096
_LARGE = 50_000  # numbers in one point's array, above which points are prepared one by one
_FAST = {
    "exp": fastmath.exp,
    "log": fastmath.log,
    "logistic": lambda x: 1 / (1 + fastmath.exp(-x)),
}

type Function = Callable[[dict[str, Any], dict[str, Any]], Any]
"""From a parameter point and columns of samples, to the logarithm of each sample's density."""
type Value = tuple[Any, int]
"""An array, and whether it ends in an axis for the samples, for the points, or both."""


@dataclass(frozen=True)
class Weigh:
    """The work for each pair of a sample and a point, as `tiles.Weigh`. It holds no prior."""

    operations: Operations

    def __call__(self, prepared: Sequence[Any], samples: Any) -> list[jax.Array]:
        """`samples` are as `Kernel.features` gives them, in the precision to use.

        A prepared scalar may come with a copy for each.
        """
        (constant, features), nodes = samples, self.operations.inputs
        given: list[Value] = [(jnp.moveaxis(array, 0, -1), DATA) for array in features]
        for node, array in zip(nodes[len(features) :], prepared, strict=False):
            own = array if node.depends else lax.stop_gradient(array)
            given.append((own, BOTH if array.ndim == len(node.shape) + 2 else POINT))
        exact = _exponentials_in_exponent(self.operations)

        def step(node: Node, *args: Value) -> Value:
            if node.name == "constant":
                return narrowed(node.value, constant.dtype), 0
            if node in exact:
                return jnp.exp(_with_axes(*args)), BOTH
            return _step(node, args, constant.dtype), BOTH

        exponent, product, ramps = map(_with_axes, self.operations.run(given, step))
        shape = len(constant), prepared[0].shape[-1]
        return [
            jnp.broadcast_to(one, shape) for one in (constant[:, None] + exponent, product, ramps)
        ]


def _exponentials_in_exponent(operations: Operations) -> set[Node]:
    """There a relative error becomes an absolute one, so a large value cannot take the fast form.

    A logarithm on the way makes it small again.
    """
    places, found = {operations.outputs[0]}, set()
    for at, (node, operands) in reversed([*enumerate(operations.steps, len(operations.inputs))]):
        if at in places and node.name not in ("log", "log1p"):
            places.update(operands)
            if node.name == "exp":
                found.add(node)
    return found


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Prepare:
    """The work for each point alone."""

    function: compiled.Function
    names: tuple[str, ...] = field(metadata=STATIC)
    is_large: bool = field(metadata=STATIC)

    def __call__(self, points: Mapping[str, Any], dtype: Any) -> list[jax.Array]:
        """From points along the first axis, to arrays that have them along the last."""
        own, at = [points[name] for name in self.names], self.function.__call__
        found = lax.map(jax.checkpoint(at), own) if self.is_large else jax.vmap(at)(own)
        return [jnp.moveaxis(narrowed(one, dtype), 0, -1) for one in found]


class Kernel:
    """Some parts of a density, or all."""

    def __init__(self, graph: Algebra, parts: list[Part], columns: dict[str, Node]) -> None:
        self._graph, self._parts = graph, parts
        self._constant, *self._outputs = graph.finished(parts)
        self._outputs.append(graph.edges(parts))
        steps = in_order(self._outputs, lambda node: node.depends == BOTH)
        cheap = [one for one in steps if one.depends != BOTH and not _is_of_the_formula(one)]
        self._features = [one for one in cheap if one.depends == DATA]
        self._prepared = [one for one in cheap if one.depends != DATA]
        read = set(in_order(one.node for one in parts))
        self.columns = {name: node for name, node in columns.items() if node in read}

    def features(self, samples: Mapping[str, np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]]:
        """The part of each sample's log-density that no parameter changes, and other inputs."""
        own = [np.asarray(samples[name], float) for name in self.columns or samples]

        def at(some: list[np.ndarray]) -> Any:
            return _of_samples(self._of_sample, some[: len(self.columns)])

        constant, *features = in_chunks(at, own, _SAMPLES_AT_ONCE)
        return np.array(constant), features

    @cached_property
    def _of_sample(self) -> compiled.Function:
        return compiled.Function.of([*self.columns.values()], [self._constant, *self._features])

    @cached_property
    def weigh(self) -> Weigh:
        inputs = [*self._features, *self._prepared]
        return Weigh(compiled.shared(Operations(inputs, self._outputs)))


@jax.jit
def _of_samples(function: compiled.Function, columns: list[jax.Array]) -> list[jax.Array]:
    return jax.vmap(function.__call__, axis_size=_SAMPLES_AT_ONCE)(columns)


def _is_of_the_formula(node: Node) -> bool:
    """Any other number may come from a prior or a fixed value, and is prepared with the point."""
    if node.number is None:
        return False
    return not (node.is_float and math.isfinite(node.number)) or abs(node.number) in (0, 1)


class Staged(Kernel):
    """With `as_written`, the operations are sorted into stages and none is rewritten."""

    def __init__(
        self,
        function: Function,
        shapes: Mapping[str, Sequence[int]],
        columns: Sequence[str],
        *,
        as_written: bool = False,
    ) -> None:
        real = np.dtype(float)
        self._point = {
            name: Node("input", tuple(shape) if math.prod(shape) != 1 else (), real, POINT)
            for name, shape in shapes.items()
        }
        own = {name: Node("input", (), real, DATA) for name in columns}

        def of_one_sample(*values: jax.Array) -> jax.Array:
            point = {n: x.reshape(shapes[n]) for n, x in zip(shapes, values, strict=False)}
            dataset = {n: x[None] for n, x in zip(columns, values[len(shapes) :], strict=True)}
            return jnp.asarray(function(point, dataset), float).reshape(())

        graph, inputs = Algebra(), [*self._point.values(), *own.values()]
        found = (Scalars() if as_written else graph).call(of_one_sample, *inputs)
        super().__init__(graph, [Part("term", found)] if as_written else graph.parts(found), own)
        self.factors = [Kernel(graph, parts, own) for parts in self._grouped()]
        """Their product is the density. They share what is prepared, and no column."""
        every = [node for one in (self, *self.factors) for node in one._prepared]
        for one in (self, *self.factors):
            one._prepared = list(dict.fromkeys(every))

    @property
    def work(self) -> tuple[int, int]:
        """Roughly, the operations for each pair, and those for each point."""
        steps = in_order(self._outputs[:2])
        of_pair, of_point = ([one for one in steps if one.depends == on] for on in (BOTH, POINT))
        return _operations(of_pair), _operations(of_point)

    def _grouped(self) -> list[list[Part]]:
        inputs = set(self.columns.values())
        groups: list[tuple[set[Node], list[Part]]] = []
        for part in (piece for one in self._parts for piece in _pieces(one)):
            read = inputs.intersection(in_order([part.node]))
            linked = [one for one in groups if one[0] & read]
            parts = [*(other for one in linked for other in one[1]), part]
            groups = [one for one in groups if not one[0] & read]
            groups.append((read.union(*(one[0] for one in linked)), parts))
        first, *others = [parts for read, parts in groups if read] or [[]]
        return [first + [part for read, parts in groups if not read for part in parts], *others]

    @cached_property
    def prepare(self) -> Prepare:
        wanted = self._prepared or [self._graph.constant(0.0)]
        is_large = max(math.prod(one.shape) for one in in_order(wanted)) > _LARGE
        function = compiled.Function.of([*self._point.values()], wanted)
        return Prepare(function, tuple(self._point), is_large)


def _pieces(part: Part) -> list[Part]:
    return [part] if part.pieces is None else [p for one in part.pieces for p in _pieces(one)]


def _step(node: Node, args: Sequence[Value], dtype: Any) -> Any:
    if node.name == "result":
        return args[0][0][node.value]
    if node.name == "take":
        (table, _), (index, has) = args
        if has == DATA:
            return fastmath.guarded(table.at[index].get(**IN_BOUNDS))
        places = index * table.shape[-1] + jnp.arange(table.shape[-1], dtype=np.int32)
        return fastmath.guarded(table.ravel().at[places].get(**IN_BOUNDS))
    if node.name in ELEMENTWISE:
        values = jnp.broadcast_arrays(*map(_with_axes, args))
        if node.name == "convert_element_type" and node.is_float:
            return values[0].astype(dtype)
        return _FAST.get(node.name, node.compute)(*values)

    def of_one(*values: Any) -> Any:
        if node.name == "dot_general" and node.is_float:
            own: Any = {"precision": lax.Precision.HIGHEST, "preferred_element_type": dtype}
            return lax.dot_general(values[0], values[1], node.settings["dimension_numbers"], **own)
        # It may have a program of its own, which fixes the types.
        wide = (jnp.asarray(x, one.dtype) for x, one in zip(values, node.args, strict=True))
        return jax.tree.map(lambda one: narrowed(one, dtype), node.compute(*wide))

    samples, points = ([-1 if has & axis else None for _, has in args] for axis in (DATA, POINT))
    return jax.vmap(jax.vmap(of_one, samples, -1), points, -1)(*(one for one, _ in args))


def _with_axes(value: Value) -> Any:
    array, has = value
    return array[..., None] if has == DATA else array[..., None, :] if has == POINT else array


def narrowed(array: Any, dtype: Any) -> Any:
    """In that precision, if it holds real numbers."""
    with np.errstate(over="ignore"):
        return array.astype(dtype) if jnp.issubdtype(array.dtype, jnp.floating) else array


def _operations(nodes: list[Node]) -> int:
    return sum(
        max(math.prod(one.shape) for one in (node, *node.args[node.name == "take" :]))
        for node in nodes
    )
