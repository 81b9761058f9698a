"""A model on its whole table, as a graph from the parameters and columns to each site."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro import handlers

from shardwise.models import sites
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.program import Layout, Program, run_with
from shardwise.program import compiled, digests
from shardwise.program.compiled import Function
from shardwise.program.graph import DATA, POINT, Graph, Node, called, evaluate, in_order
from shardwise.program.slicing.spaces import MixedError, Names, Spaces, addends

LOCAL = 4
"""Beside `DATA` and `POINT`: what depends on the local sites."""
_SMALL = 256
"""Arithmetic on constants up to this size stays in the program."""


class _Opened(Graph):
    """Functions with their own derivatives are written out too, unless they need those."""

    def apply(self, eqn: Any, args: list[Node]) -> list[Node]:
        if eqn.primitive.name in ("custom_jvp_call", "remat2"):
            inner = {one.primitive.name for one in digests.equations(called(eqn))}
            if not any(name in ("while", "scan") or "callback" in name for name in inner):
                return self.inline(called(eqn), args)
        return super().apply(eqn, args)


class Whole:
    """`data` are the columns. Only a model that calls NumPy needs more than their shapes."""

    def __init__(
        self, model: BoundModel, layout: Layout, shapes: sites.Shapes, data: dict[str, Any]
    ) -> None:
        """`shapes` are those of the latent and deterministic sites."""
        self.model, self.layout, self.shapes, self.data = model, layout, shapes, data
        self.graph, self.rows = _Opened(), next(iter(data.values())).shape[0]
        self._held, self._data = model.split(data)
        self._columns = {n: Node("input", x.shape, x.dtype, DATA) for n, x in self._data.items()}
        self.x = Node("input", (layout.dimension,), np.dtype(float))
        self.parameters = {n: Node("input", tuple(shapes[n]), np.dtype(float)) for n in layout.free}
        self.local = {
            name: Node("input", tuple(shape), np.dtype(float), POINT | LOCAL)
            for name, shape in layout.local.items()
        }
        found = self._traced(self._sites, (self.parameters, self.local))
        self.densities: dict[str, Node] = found[0]
        self.values: dict[str, Node] = found[1]
        """Of the latent and deterministic sites."""
        self.scales: dict[str, Node] = found[2]
        """Of the latent sites that have one."""

    def with_local(self, names: list[str]) -> "Whole":
        free = {name: shape for name, shape in self.layout.free.items() if name not in names}
        local = {name: shape for name, shape in self.layout.free.items() if name in names}
        layout = replace(self.layout, free=free, prior=list(free), local=local)
        return Whole(self.model, layout, self.shapes, self.data)

    @cached_property
    def prior(self) -> Any:
        """As `Program.prior` gives it."""
        return self._traced(Program(self.model.function, self.layout).prior, self.x)

    @property
    def mixes_rows(self) -> bool:
        """Whether some row's term reads another row's cells, as far as the program shows."""
        spaces = Spaces(self.names, {name: (node, 0) for name, node in self._columns.items()})
        terms = [one for term in self.likelihood.values() for one in addends(self.graph, term)]
        by_row = [node for node in self.values.values() if self.rows in node.shape]
        try:
            spaces.follow([*terms, *by_row])
        except MixedError:
            return True
        return bool(spaces.links)

    def unused(self, names: list[str]) -> list[str]:
        """Those of the global sites that enter no other site's density."""
        needs = {name: set(in_order([node])) for name, node in self.densities.items()}
        return [
            n for n in names if not any(self.parameters[n] in x for m, x in needs.items() if m != n)
        ]

    def at(self, results: Any, parameters: Any, local: Any) -> Any:
        """The values of a tree of nodes."""
        inputs = jax.tree.leaves([self.parameters, self.local, self._columns])
        return compiled.call_briefly(Function.of(inputs, results), parameters, local, self._data)

    @property
    def likelihood(self) -> dict[str, Node]:
        """With the densities of the local sites."""
        return {name: one for name, one in self.densities.items() if name not in self.layout.prior}

    @cached_property
    def names(self) -> Names:
        kinds = {"column": self._columns, "global": self.parameters, "local": self.local}
        inputs = {node: f"{kind} {n}" for kind, own in kinds.items() for n, node in own.items()}
        return Names(inputs | {self.x: "x"})

    def computed(self, nodes: Iterable[Node]) -> dict[Node, np.ndarray]:
        """The values of nodes that depend on the data alone."""
        nodes = list(nodes)
        if not (distinct := {self.names(node): node for node in nodes}):
            return {}
        function = Function.of(list(self._columns.values()), distinct)
        found = compiled.call_briefly(function, list(self._data.values()))
        return {node: np.asarray(found[self.names(node)]) for node in nodes}

    def _traced(self, function: Callable[[Any, dict[str, Any]], Any], given: Any) -> Any:
        def run(given: Any, columns: dict[str, Any]) -> Any:
            return function(given, self.model.binding.arguments(self._held | columns))

        inputs = given, self._columns
        like = jax.tree.map(lambda node: jax.ShapeDtypeStruct(node.shape, node.dtype), inputs)
        jaxpr, shapes = jax.make_jaxpr(run, return_shape=True)(*like)
        outputs = self.graph.inline(jaxpr, jax.tree.leaves(inputs))
        return jax.tree.unflatten(jax.tree.structure(shapes), outputs)

    def _sites(self, given: Any, arguments: dict[str, Any]) -> Any:
        (parameters, local), layout = given, self.layout
        function = handlers.substitute(self.model.function, parameters)
        run = run_with(function, arguments, lambda site, _: local.get(site["name"]), **layout.maps)
        latent = [*layout.free, *layout.local]
        names = layout.free if layout.discrete else sites.sampled(run.trace)
        densities = {name: run.log_density(name) for name in names}
        if layout.discrete:
            program = Program(self.model.function, layout)
            densities |= program.enumerated_terms(run, parameters, arguments)
        values = {
            name: jnp.asarray(site["value"])
            for name, site in run.trace.items()
            if name in latent or site["type"] == "deterministic"
        }
        forms = {name: sites.location_and_scale(run.trace[name]) for name in latent}
        return densities, values, {n: jnp.asarray(one[1]) for n, one in forms.items() if one}


def fixed_nodes(outputs: Iterable[Node], inputs: Iterable[Node]) -> list[Node]:
    """What lies between them and is worth computing once, from the whole table."""
    given, found = set(inputs), []

    def is_entered(node: Node) -> bool:
        return node not in given and not _is_fixed(node)

    for node in in_order(outputs, is_entered):
        found += [node] if node not in given and _is_fixed(node) else []
    return found


def _is_fixed(node: Node) -> bool:
    if node.depends & POINT or node.dtype is None or node.name in ("constant", "broadcast_in_dim"):
        return False
    if jax.dtypes.issubdtype(node.dtype, jax.dtypes.prng_key):
        return False
    large = (x for x in in_order([node]) if x.name == "constant" and math.prod(x.shape) > _SMALL)
    return bool(node.depends & DATA or any(large))


def closed(
    inputs: Sequence[Node],
    results: Any,
    value_of: Callable[[Node], np.ndarray],
    step: Callable[..., Node] = lambda node, *args: replace(node, args=args),
) -> Function:
    """From any nodes to a tree of others. `step(node, *operands)` copies an operation."""
    outputs, tree = jax.tree.flatten(results)
    known = {node: Graph().constant(value_of(node)) for node in fixed_nodes(outputs, inputs)}
    known |= {node: Node("input", node.shape, node.dtype) for node in inputs}
    copies = jax.tree.unflatten(tree, evaluate(outputs, known, step))
    return Function.of([known[node] for node in inputs], copies)
