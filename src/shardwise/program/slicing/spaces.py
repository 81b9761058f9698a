"""Follow the units of some inputs through a program, and find the spaces and their links."""

import copy
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import numpy as np

from shardwise.program import digests
from shardwise.program.graph import POINT, Graph, Node, in_order
from shardwise.program.slicing import axes

_MOVES = {"broadcast_in_dim", "reshape", "squeeze", "convert_element_type", "copy", "transpose"}
_LINEAR = _MOVES | {"add", "add_any", "sub", "neg", "reduce_sum", "cumsum", "slice", "rev", "pad"}
_LINEAR |= {"concatenate", "stack", "unstack", "split", "tile", "result", "dynamic_slice"}


class MixedError(Exception):
    """An operation mixes units that would have to stay apart. The message is its name."""


@dataclass(frozen=True)
class Link:
    indices: Node
    how: axes.Indexing
    many: str
    """The space that has an index for each unit."""
    one: str
    """The space that they point into."""
    is_gather: bool


class Names:
    """A name for each node that is the same in any process which traces the same function."""

    def __init__(self, inputs: dict[Node, str]) -> None:
        self._names = dict(inputs)

    def __call__(self, node: Node) -> str:
        for one in in_order([node], lambda one: one not in self._names):
            if one not in self._names:
                self._names[one] = self._made(one)
        return self._names[node]

    def _made(self, node: Node) -> str:
        if node.name == "constant":  # NumPy's last digits depend on the processor
            with np.errstate(over="ignore"):
                return digests.of_array(np.float32(node.value) if node.is_float else node.value)
        operands = [self._names[one] for one in node.args]
        plain = [value for value in node.settings.values() if digests.is_plain(value)]
        order = sorted if node.name in ("add", "mul") else list
        return digests.digest_of(node.name, node.shape, node.value, plain, order(operands))


class Spaces:
    def __init__(self, names: Names, sites: dict[str, tuple[Node, int]]) -> None:
        """`sites` are the inputs to follow, each with the axis of its units."""
        self.names, self.links = names, dict[Node, Link]()
        self._lengths: dict[str, int] = {}
        self._same: dict[str, str] = {}
        self._places = {
            node: (axis, self._space(f"site {name}", node.shape[axis]))
            for name, (node, axis) in sites.items()
        }
        self._inputs = set(self._places)

    def copy(self) -> "Spaces":
        """For following more, without changing these."""
        other = copy.copy(self)
        vars(other).update({n: dict(one) for n, one in vars(self).items() if isinstance(one, dict)})
        return other

    def place(self, node: Node) -> tuple[int, str] | None:
        """The axis of its units and their space, if the followed inputs reach it."""
        found = self._places.get(node)
        return found and (found[0], self.root(found[1]))

    def root(self, space: str) -> str:
        """Spaces that turn out to be one go by the least of their names."""
        return space if space not in self._same else self.root(self._same[space])

    @property
    def lengths(self) -> dict[str, int]:
        return {
            name: size for name, size in sorted(self._lengths.items()) if name not in self._same
        }

    def of_length(self, length: int) -> str:
        """Units that nothing links may go with any others of their number."""
        same = [name for name, size in self.lengths.items() if size == length]
        return same[0] if same else self._space(f"units {length}", length)

    def follow(self, outputs: Iterable[Node]) -> None:
        for node in in_order(outputs):
            operands = axes.operation_of(node).args
            if node.dtype is None or node in self._places:
                continue
            if given := {at: self._places[x] for at, x in enumerate(operands) if x in self._places}:
                self._places[node] = self._tied(node, given) or self._linked(node, given)

    def degree(self, outputs: Iterable[Node]) -> float:
        """Of the outputs as polynomials in the followed inputs. Infinite if they are none."""
        degrees: dict[Node, float] = {}
        for node in in_order(outputs := list(outputs)):
            own = [degrees[one] for one in node.args]
            degrees[node] = 1 if node in self._inputs else _degree(node, own) if any(own) else 0
        return max(degrees[one] for one in outputs)

    def _space(self, name: str, length: int) -> str:
        self._lengths[name] = length
        return name

    def _joined(self, spaces: Iterable[str]) -> str:
        first, *others = sorted(set(map(self.root, spaces)))
        self._same |= dict.fromkeys(others, first)
        return first

    def _tied(self, node: Node, given: dict[int, tuple[int, str]]) -> tuple[int, str] | None:
        for axis in range(len(node.shape)):
            found = axes.ties(node, axis)
            if found and all(found[at] == own for at, (own, _) in given.items()):
                return axis, self._joined(space for _, space in given.values())
        return None

    def _linked(self, node: Node, given: dict[int, tuple[int, str]]) -> tuple[int, str]:
        how = axes.indexing(node, given[0][0] if 0 in given else None)
        if not how or node.args[1].depends & POINT or (2 in given and given[2][0] != how.picked):
            raise MixedError(axes.operation_of(node).name)
        operand, indices = node.args[:2]
        name, size = f"{self.names(indices)} {how.component}", operand.shape[how.indexed]
        one = given[0][1] if 0 in given else self._space(f"targets {size} {name}", size)
        many = self._space(f"indices {name}", indices.shape[how.along])
        many = self._joined([many, given[2][1]]) if 2 in given else many
        self.links[node] = Link(indices, how, many, one, node.name == "gather")
        return (how.picked, many) if node.name == "gather" else (how.indexed, one)


def _degree(node: Node, operands: list[float]) -> float:
    name = node.name
    if name in ("mul", "dot_general"):
        return sum(operands)
    if name in ("square", "integer_pow") and (power := node.settings.get("y", 2)) > 0:
        return float(power * operands[0])
    fixed = {"div": 1, "gather": 1, "scatter": 1, "scatter-add": 1}
    fixed |= {"select_n": 0, "triangular_solve": 0}
    is_linear = (name in _LINEAR) or (name in fixed and not operands[fixed[name]])
    return max(operands) if is_linear and (node.is_float or node.dtype is None) else math.inf


def addends(graph: Graph, node: Node) -> list[Node]:
    """Arrays whose elements, all added up, make the sum of the node's."""

    def each(function: Any, inner: Node, *others: Node) -> list[Node]:
        return [graph.call(function, one, *others) for one in addends(graph, inner)]

    def has_units(one: Node) -> bool:
        return any(math.prod(part.shape) > 1 for part in addends(graph, one))

    name, args = node.name, node.args
    if name == "reduce_sum":
        return addends(graph, args[0])
    if math.prod(node.shape) != 1 or not node.depends & POINT or not all(x.is_float for x in args):
        return [node]
    if name in _MOVES:
        return addends(graph, args[0])
    if name in ("add", "sub"):
        return addends(graph, args[0]) + each(jnp.negative if name == "sub" else jnp.array, args[1])
    if name == "neg":
        return each(jnp.negative, args[0])
    if name == "mul" and has_units(args[1]):
        return each(lambda x, factor: x * factor.reshape(()), args[1], args[0])
    if name == "mul":
        return each(lambda x, factor: x * factor.reshape(()), *args)
    if name == "div":
        return each(lambda x, divisor: x / divisor.reshape(()), *args)
    return [node]
