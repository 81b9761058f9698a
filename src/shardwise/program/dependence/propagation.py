"""Follow marks from a program's inputs to its outputs, along every branch and through loops."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
from jax.extend.core import Literal

from shardwise.program.dependence import arrays
from shardwise.program.dependence import marks as m
from shardwise.program.dependence.arrays import Marked
from shardwise.program.dependence.marks import Marks
from shardwise.program.graph import bind, called, walk

_COPIES = {"copy", "stage", "stop_gradient", "device_put", "optimization_barrier", "name"}
_MOVES = {"broadcast_in_dim", "broadcast_to", "reshape", "squeeze", "transpose", "rev", "slice"}
_MOVES |= {"concatenate", "pad", "stack", "unstack", "split", "tile"}
_RULES: dict[str, Callable[..., Marks]] = {
    "dot_general": arrays.dot,
    "gather": arrays.gather,
    "dynamic_slice": arrays.dynamic_slice,
    "dynamic_update_slice": arrays.dynamic_update_slice,
}


def follow(jaxpr: Any, inputs: Sequence[Marks], constants: Sequence[Marks] = ()) -> list[int]:
    """The union of each output's marks. `constants` marks those that the program closed over."""
    given = [_marked(var, marks) for var, marks in zip(jaxpr.invars, inputs, strict=True)]
    return [int(m.along(one.full)) for one in _run(jaxpr, given, constants)]


def _run(jaxpr: Any, inputs: Sequence[Marked], constants: Sequence[Marks] = ()) -> list[Marked]:
    given = dict(zip(map(id, jaxpr.constvars), constants, strict=False))
    return walk(jaxpr, inputs, lambda v, one: _constant(v, one, given.get(id(v), m.NONE)), _apply)


def _apply(eqn: Any, operands: list[Marked]) -> list[Marked]:
    name = eqn.primitive.name
    if (body := called(eqn)) is not None:
        # x log y tests x for zero only to define 0 log 0, and is linear in it.
        if name == "custom_jvp_call" and body.debug_info.func_name in ("xlogy", "xlog1py"):
            x, y = (one.marks for one in operands)
            return [_marked(eqn.outvars[0], m.elementwise("mul", [x, m.computed(y)]))]
        return _run(body, operands)
    if name == "name" and eqn.params["name"] == m.OUTCOME:
        return [replace(operands[0], marks=m.as_index(operands[0].marks))]
    if name in _COPIES:
        return operands

    values = cache(lambda: bind(eqn, (one.value() for one in operands)))
    return [
        _marked(var, marks, partial(lambda at: values()[at], at))
        for at, (var, marks) in enumerate(zip(eqn.outvars, _marks(eqn, operands), strict=True))
    ]


def _marks(eqn: Any, operands: list[Marked]) -> list[Marks]:
    name, marks = eqn.primitive.name, [one.marks for one in operands]
    if not any(np.any(one) for one in marks):
        return [m.NONE] * len(eqn.outvars)
    if _tests_finiteness(eqn):  # on a total, that only changes where there is no density anyway
        tested = m.as_index(m.union(marks)) & ~m.VOID
        return [np.where(m.has_several_rows(tested), m.VARIES, tested)]
    keeps_width = name == "bitcast_convert_type" and eqn.outvars[0].aval.shape == operands[0].shape
    if name in m.ELEMENTWISE or keeps_width:
        found = m.elementwise(name, marks, integers=_kind(eqn.invars[0]) in "iu")
        if np.any(found & m.LABEL) and _ranks(name, operands):
            found = found | np.where(found & m.LABEL, m.RANKED, 0)
        return [found]
    if name == "select_n":
        which = marks[0] if _kind(eqn.invars[0]) == "b" else m.as_index(marks[0])
        return [m.selected(which, marks[1:])]
    if name == "convert_element_type":
        before, after = _kind(eqn.invars[0]), _kind(eqn.outvars[0])
        rounds = before != after and after + before in ("bf", "bi", "bu", "if", "uf")
        return [m.computed(marks[0], smooth=False) if rounds else marks[0]]
    if name in _MOVES:
        return arrays.move(eqn, operands)
    if name in _RULES:
        return [_RULES[name](eqn, *operands)]
    if name.startswith("scatter"):
        return [arrays.scatter(eqn, *operands)]
    if name.startswith("cum"):
        return [arrays.cumulative(eqn, *operands)]
    if name.startswith(("reduce_", "arg")) and "axes" in eqn.params:
        terms = m.along(operands[0].full, eqn.params["axes"])
        return [arrays.fold(name.removeprefix("reduce_"), terms)]
    if name == "cond":
        branches = [_run(branch, operands[1:]) for branch in eqn.params["branches"]]
        cases = zip(*branches, strict=True)
        return [m.selected(m.as_index(marks[0]), [one.marks for one in case]) for case in cases]
    if name in ("scan", "while"):
        return (_scan if name == "scan" else _while)(eqn, operands)
    return [_opaque(m.union([m.along(one) for one in marks]))] * len(eqn.outvars)


def _tests_finiteness(eqn: Any) -> bool:
    if eqn.primitive.name not in ("eq", "ne"):
        return eqn.primitive.name == "is_finite"
    infinite = (isinstance(var, Literal) and np.isinf(var.val) for var in eqn.invars)
    return eqn.invars[0] is eqn.invars[1] or any(infinite)


def _ranks(name: str, operands: list[Marked]) -> bool:
    """A threshold does, and so does a step to the next level, as in `cuts[grade + 1]`."""
    fixed = [not np.any(one.marks) for one in operands]
    if name in ("add", "sub"):
        steps = (one.value() for one, is_fixed in zip(operands, fixed, strict=True) if is_fixed)
        return any(np.all(np.abs(step) == 1) for step in steps)
    # JAX tests the sign of every index, to count a negative one from the end.
    is_sign = name in ("lt", "ge") and fixed[1] and not np.any(operands[1].value())
    return name in m.COMPARISONS and not is_sign


def _scan(eqn: Any, operands: list[Marked]) -> list[Marks]:
    body, length = eqn.params["jaxpr"], eqn.params["length"]
    # The operands that are scanned, and the results that are stacked, have an axis more outside.
    first, carried = (
        sum(outer.aval.ndim == inner.aval.ndim for outer, inner in zip(*pair, strict=True))
        for pair in ((eqn.invars, body.invars), (eqn.outvars, body.outvars))
    )
    fixed, carry = operands[: first - carried], operands[first - carried : first]
    scanned = list(zip(body.invars[first:], operands[first:], strict=True))
    if not 0 < length <= m.ROWS:  # not a loop over the rows
        any_step = [_marked(var, m.along(one.full, [0]) | m.VARIES) for var, one in scanned]
        return _settle(body, fixed, carry, any_step)
    steps = {}
    for step in range(length)[:: -1 if eqn.params["reverse"] else 1]:
        now = [_marked(var, one.full[step], partial(_item, one, step)) for var, one in scanned]
        results = _run(body, [*fixed, *carry, *now])
        carry, steps[step] = results[:carried], [one.full for one in results[carried:]]
    stacked = zip(*(steps[step] for step in range(length)), strict=True)
    return [*(one.marks for one in carry), *map(np.stack, stacked)]


def _while(eqn: Any, operands: list[Marked]) -> list[Marks]:
    tested, fixed = eqn.params["cond_nconsts"], eqn.params["body_nconsts"]
    marks = _settle(
        eqn.params["body_jaxpr"], operands[tested : tested + fixed], operands[tested + fixed :], []
    )
    carry = list(map(_marked, eqn.outvars, marks))
    test = m.along(_run(eqn.params["cond_jaxpr"], [*operands[:tested], *carry])[0].marks)
    # A loop may run until every row has converged, or count through the rows. Neither links them.
    before = m.union([m.along(one.marks) for one in operands]) & m.LINKED
    return [_opaque((one | m.as_index(test)) & ~m.LINKED | before) for one in marks]


def _settle(
    body: Any, fixed: Sequence[Marked], carry: Sequence[Marked], scanned: Sequence[Marked]
) -> list[Marks]:
    """The marks of a loop's results after any number of turns."""
    marks = [one.full & ~m.VOID | m.VARIES for one in carry]
    while True:
        now = map(_marked, body.invars[len(fixed) :], marks)
        results = [one.marks & ~m.VOID for one in _run(body, [*fixed, *now, *scanned])]
        grown = [old | new for old, new in zip(marks, results, strict=False)]
        if all(map(np.array_equal, marks, grown)):
            return [*marks, *results[len(marks) :]]
        marks = grown


def _opaque(marks: Marks) -> Marks:
    return m.computed(marks | np.where(m.has_several_rows(marks), m.OPAQUE, 0))


def _marked(var: Any, marks: Marks, value: Callable[[], Any] | None = None) -> Marked:
    shape, marks = getattr(var.aval, "shape", ()), np.asarray(marks)
    if marks.size and np.all(marks == marks.flat[0]):
        marks = np.asarray(marks.flat[0])
    if value is None or marks.all():
        return Marked(marks, shape, lambda: np.zeros(shape, var.aval.dtype))
    return Marked(marks, shape, value)


def _constant(var: Any, value: Any, marks: Marks) -> Marked:
    void = _kind(var) == "f" and np.size(value) > 0 and not np.any(np.asarray(value) > -np.inf)
    return _marked(var, marks | m.VOID * void, lambda: value)


def _item(array: Marked, at: int) -> Any:
    return np.asarray(array.value())[at]


def _kind(var: Any) -> str:
    return getattr(var.aval.dtype, "kind", "?")
