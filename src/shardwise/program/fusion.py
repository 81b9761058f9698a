"""Keep XLA from repeating work in a function with many results, such as a gradient.

On a CPU it makes one loop for each result, and computes in that loop all that the result needs.
"""

from collections.abc import Callable
from typing import Any

import jax
from jax import lax
from jax.extend.core import Literal, jaxprs_in_params

from shardwise.program.chunks import on_cpu
from shardwise.program.graph import bind, walk

_FREE = {"broadcast_in_dim", "reshape", "squeeze", "stop_gradient", "convert_element_type"}
_COSTS = {"div": 4, "erf": 15, "erfc": 40, "log1p": 25, "expm1": 25, "tanh": 20, "sqrt": 4}
_STORING = 8  # what it costs, in operations


def sharing_work(function: Callable[..., Any], *arguments: Any, size: int) -> Any:
    """`function(*arguments)`, storing the costly arrays of that `size` that several loops use."""
    if not on_cpu():
        return function(*arguments)
    program, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    plan = dict(_plan(program, size))

    def apply(eqn: Any, values: list[Any]) -> list[Any]:
        if eqn not in plan:
            return [None] * len(eqn.outvars)
        found = bind(eqn, values)
        return lax.optimization_barrier(found) if plan[eqn] else found

    results = walk(program, jax.tree.leaves(arguments), lambda _, value: value, apply)
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _plan(jaxpr: Any, size: int) -> list[tuple[Any, bool]]:
    """The operations that the results need, each with whether to store its value."""
    loops: dict[Any, set[Any]] = {var: {var} for var in _variables(jaxpr.outvars)}
    needed = []
    for eqn in reversed(jaxpr.eqns):
        if users := set().union(*(loops.get(var, ()) for var in eqn.outvars)):
            is_shared = len(users) > 1 and eqn.outvars[0].aval.size >= size
            needed.append((eqn, is_shared))
            for var in _variables(eqn.invars):
                loops.setdefault(var, set()).update(eqn.outvars[:1] if is_shared else users)

    plan = []
    unstored: dict[Any, set[Any]] = {}
    for eqn, is_shared in reversed(needed):
        work = {eqn}.union(*(unstored.get(var, ()) for var in _variables(eqn.invars)))
        is_stored = is_shared and sum(map(_cost, work)) > _STORING
        if eqn.outvars[0].aval.size >= size and not is_stored:
            unstored |= dict.fromkeys(eqn.outvars, work)
        plan.append((eqn, is_stored))
    return plan


def _variables(atoms: Any) -> list[Any]:
    return [one for one in atoms if not isinstance(one, Literal)]


def _cost(eqn: Any) -> int:
    inner = [_cost(one) for program in jaxprs_in_params(eqn.params) for one in program.eqns]
    name = eqn.primitive.name
    return sum(inner) if inner else _COSTS.get(name, name not in _FREE)
