"""Rewrite a density as exp(a) b, with few logarithms and exponentials for each sample and point."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from shardwise.program.graph import BOTH, DATA, POINT, Node, in_order
from shardwise.program.staging.rewrites import Rewriting

_EDGE_WIDTH = 0.03  # relative


@dataclass(frozen=True)
class Part:
    """A density is exp(Σ terms) Π factors, or 0 unless all conditions hold."""

    kind: Literal["term", "factor", "condition"]
    node: Node
    power: int = 1
    """1 or −1."""
    pieces: tuple["Part", ...] | None = None
    """If it joins them only to give NaN for the logarithm of a negative number."""


class Algebra(Rewriting):
    def simpler(self, eqn: Any, args: list[Node]) -> Node | None:
        if eqn.primitive.name == "log" and args[0].depends == BOTH and not args[0].shape:
            parts = self._of_product(args[0])
            if all(one.kind == "term" or one.node.depends != BOTH for one in parts):
                constant, exponent, sign = self.finished(parts)
                total = self._combined([Part("term", constant), Part("term", exponent)])
                return self.call(lambda x, sign: x + jnp.where(sign < 0, np.nan, 0), total, sign)
        return super().simpler(eqn, args)

    def parts(self, node: Node, power: int = 1) -> list[Part]:
        """Of exp(`node`)."""
        name = node.name if node.depends & DATA else ""
        if name in ("add", "sub"):
            second = self.parts(node.args[1], power if name == "add" else -power)
            return self.parts(node.args[0], power) + second
        if name == "neg":
            return self.parts(node.args[0], -power)
        if name == "log" and node.depends == BOTH:
            inner = self._signs_apart(self._of_product(node.args[0], power))
            factors = [one for one in inner if one.kind == "factor"]
            product = self.call(lambda x: jnp.where(x < 0, np.nan, x), self._combined(factors, 1))
            return [one for one in inner if one.kind != "factor"] + [
                Part("factor", product, 1, (*factors,))
            ]
        if name == "select_n" and node.args[1].number == 0 and np.isnan(node.args[2].number or 0):
            return [Part("term", node, 1, ())]
        if power > 0 and (choice := self._unless(node, -np.inf)):
            return choice[0] + self.parts(choice[1])
        return [Part("term", node, power)]

    def _of_product(self, node: Node, power: int = 1) -> list[Part]:
        name = node.name if node.depends == BOTH else ""
        if name in ("mul", "div"):
            second = self._of_product(node.args[1], power if name == "mul" else -power)
            return self._of_product(node.args[0], power) + second
        if name == "exp":
            return self.parts(node.args[0], power)
        if power > 0 and name == "convert_element_type" and node.args[0].dtype == bool:
            return self._conditions(node.args[0])
        if power > 0 and name and (choice := self._unless(node, 0.0)):
            return choice[0] + self._of_product(choice[1])
        return [Part("factor", node, power)]

    def _conditions(self, node: Node) -> list[Part]:
        if node.name == "and":
            return self._conditions(node.args[0]) + self._conditions(node.args[1])
        return [Part("condition", node)]

    def _unless(self, node: Node, nothing: float) -> tuple[list[Part], Node] | None:
        """Of a choice between `nothing` and a value: the conditions for the value, and that."""
        if node.name != "select_n" or not node.depends & DATA or node.args[0].dtype != bool:
            return None
        holds, otherwise, then = node.args
        if otherwise.number == nothing:
            return self._conditions(holds), then
        if then.number == nothing:
            return self._conditions(self.call(jnp.logical_not, holds)), otherwise
        return None

    def _signs_apart(self, parts: list[Part]) -> list[Part]:
        """The size of each cheap factor becomes a term, where no range of numbers limits it."""
        found = []
        for one in parts:
            if one.kind == "factor" and one.node.depends != BOTH:
                size = self.call(lambda x: jnp.log(jnp.abs(x)), one.node)
                sign = self.call(lambda x: jnp.where(x < 0, -1.0, 1.0), one.node)
                found += [Part("term", size, one.power), Part("factor", sign)]
            else:
                found.append(one)
        return found

    def finished(self, parts: list[Part]) -> tuple[Node, Node, Node]:
        """The part of the exponent that depends on the data alone, its rest, and the product."""
        parts = self._signs_apart(parts)

        def those(kind: str, of_data: bool) -> list[Part]:
            return [p for p in parts if p.kind == kind and (p.node.depends == DATA) == of_data]

        def unless_failed(node: Node, nothing: float, of_data: bool) -> Node:
            if not (conditions := [one.node for one in those("condition", of_data)]):
                return node
            holds = self.call(lambda *each: reduce(jnp.logical_and, each), *conditions)
            return self.call(lambda holds, x: jnp.where(holds, x, nothing), holds, node)

        product = self._combined([one for one in parts if one.kind == "factor"], 1)
        return (
            unless_failed(self._combined(those("term", True)), -np.inf, True),
            unless_failed(self._combined(those("term", False)), -np.inf, False),
            unless_failed(product, 0.0, False),
        )

    def edges(self, parts: list[Part]) -> Node:
        """It has the derivative that the density's jumps give to a sum over samples.

        Moving an edge such as m_max gains the weight just on one side of it and loses that just on
        the other. So each sample close to an edge counts, by a kernel of unit area on its side.
        """

        def ramp(x: jax.Array, edge: jax.Array) -> jax.Array:
            width = _EDGE_WIDTH * 2 * jnp.abs(edge) + 1e-6
            near = jnp.maximum(width - jnp.abs(x - edge), 0) * (2 / width**2)
            return lax.stop_gradient(jnp.where(x > edge, near, -near)) * (x - edge)

        conditions = {one.node for one in parts if one.kind == "condition"}
        nodes = in_order(one.node for one in parts)
        choices = [one.args for one in nodes if one.name == "select_n"]
        extremes = {test for test, *values in choices if {*values} == {*test.args}}  # continuous
        pairs = {
            tuple(sorted(node.args, key=lambda one: not one.depends & DATA)): None
            for node in nodes
            if node.name in ("lt", "le", "gt", "ge") and node.depends == BOTH and not node.shape
            if node.args[0].is_float and node not in extremes
            if node in conditions or POINT in (one.depends for one in node.args)
        }
        return self._combined(Part("term", self.call(ramp, *pair)) for pair in pairs)

    def _combined(self, parts: Iterable[Part], start: float = 0) -> Node:
        """Their sum, or from 1 their product. The cheap ones are combined among themselves."""
        steps: Any = {1: jnp.multiply, -1: jnp.divide} if start else {1: jnp.add, -1: jnp.subtract}

        def combine(each: list[Part]) -> Node:
            total = nothing = self.constant(float(start))
            for one in sorted(each, key=lambda one: -one.power):
                is_first = total is nothing and one.power > 0
                total = one.node if is_first else self.call(steps[one.power], total, one.node)
            return total

        groups: dict[int, list[Part]] = {}
        for one in parts:
            groups.setdefault(one.node.depends or POINT, []).append(one)
        return combine([Part("term", combine(groups[key])) for key in sorted(groups)])
