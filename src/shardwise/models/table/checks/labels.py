"""Refuse a model whose result would depend on which code each label happened to get."""

import ast
import inspect
import itertools
import operator
import textwrap
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from shardwise.errors import InputError
from shardwise.io.tables import cells
from shardwise.io.tables.binding import unwrapped
from shardwise.io.tables.label_arrays import Codes, Levels, ReadAgainError, watching
from shardwise.io.text import fold
from shardwise.models.loading import source_text
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.structure import Traced
from shardwise.program import digests
from shardwise.program.dependence.marks import LABEL, MATCHED, PARTNER, RANKED


def check_use(model: BoundModel, traced: Traced, rows: np.ndarray) -> list[str]:
    """`traced` is on `rows`. Returns notes."""
    binding = model.binding
    as_codes = [name for name in binding.coded if name not in binding.text]
    for name in as_codes:
        levels = binding.levels_of(name)
        has_order = levels.is_ordered or len(levels.labels) == 1
        if has_order and levels.column not in binding.measures:
            continue
        for (site, part), marks in _reached(model, traced, rows, name):
            computes = part == "density" and marks & (LABEL | RANKED)
            if computes and levels.column in binding.measures:
                raise InputError(binding.measures[levels.column])
            if computes:
                raise levels.unordered(f"{model.file}: site '{site}' computes with the levels")
            if marks & LABEL and site in traced.structure.ordinal and not levels.is_ordered:
                raise levels.unordered(f"{model.file}: site '{site}' ranks the levels")
    for pair in itertools.combinations(as_codes, 2):
        _require_same_codes(model, traced, rows, pair)
    if not binding.compared:
        return []
    with watching() as asked:
        model.trace(rows)
    if model.concrete:
        _require_labels_kept(model, {label for _, label in asked})
    return [
        f"The model compares column '{column}' with {label!r}, which no row has."
        for column, label in sorted(asked)
        if label not in binding.levels[column]
    ]


def _reached(
    model: BoundModel, traced: Traced, rows: np.ndarray, name: str
) -> Iterator[tuple[tuple[str, str], int]]:
    if not model.concrete:
        yield from traced.marks({name: np.array(LABEL)}).items()
        return
    # NumPy's arithmetic is over before the trace starts, and only its results are there.
    shifted = _shifted(model, rows, name, (1, -2)) or _shifted(model, rows, name, (0, -1))
    if shifted:
        pairs = zip(*(digests.constants(one.jaxpr) for one in shifted), strict=True)
        moved = [digests.of_array(one) != digests.of_array(other) for one, other in pairs]
        moved = np.logical_and(moved, ~_are_signs_of_indices(shifted[0]))
        yield from shifted[0].marks({}, [np.array(LABEL * one) for one in moved]).items()
    made = _made_from(model, rows, name)
    if not shifted:
        made.append((model.binding.data(rows)[name], LABEL))
    if made := [(one, marks) for one, marks in made if marks & RANKED or one.dtype != bool]:
        marked: Any = [
            np.bitwise_or.reduce([0, *(marks for array, marks in made if _is(constant, array))])
            for constant in digests.constants(traced.jaxpr)
        ]
        yield from traced.marks({}, list(marked * ~_are_signs_of_indices(traced))).items()


def _are_signs_of_indices(traced: Traced) -> np.ndarray:
    """Of each constant. JAX tests an index's sign, to count a negative one from the end."""
    tests = [
        eqn.invars[0]
        for eqn in traced.jaxpr.eqns
        if eqn.primitive.name == "select_n" and eqn.outvars[0].aval.dtype.kind in "iu"
    ]
    return np.array([any(var is one for one in tests) for var in traced.jaxpr.constvars], bool)


@np.errstate(all="ignore")
def _shifted(model: BoundModel, rows: np.ndarray, name: str, laps: tuple[int, int]) -> list[Traced]:
    """Two traces, with `laps` times the number of levels added to the codes, if the model runs.

    Arithmetic and thresholds give other results on each. A test of the argument itself for
    equality does not. Only laps of 0 and −1 can index an array of NumPy's, and with those such a
    test of a copy counts as a threshold.
    """
    binding, levels = model.binding, model.binding.levels_of(name)
    codes, size = binding.data(rows)[name], len(levels.labels)

    class Wrapped(Codes):
        @property
        def plain(self) -> np.ndarray:
            return self.view(np.ndarray) % size

        def _compared(self, name: str, other: Any) -> Any:
            if name in ("eq", "ne"):
                return super()._compared(name, other)
            return getattr(operator, name)(self.view(np.ndarray), other)

    def as_argument(shift: int) -> Traced:
        given = (codes + shift).view(Wrapped)
        given.levels = levels
        others = [one for one in binding.compared if one != name]
        return model.with_binding(compared=others).trace(rows, **{name: given})

    def in_frame(shift: int) -> Traced:
        """There the codes must stand for the same labels."""
        counts = {one: len(binding.levels[of]) for one, of in binding.level_counts.items()}
        longer = binding.levels | {levels.column: [*map(str, range(-shift, 0)), *levels.labels]}
        own = model.with_binding(
            levels=longer, level_counts={}, constants=binding.constants | counts
        )
        return own.trace(rows, **{name: codes + shift})

    with suppress(Exception):
        pair = [
            in_frame(abs(n) * size) if name in binding.framed else as_argument(n * size)
            for n in laps
        ]
        shapes = [[np.shape(one) for one in digests.constants(each.jaxpr)] for each in pair]
        return pair if shapes[0] == shapes[1] else []
    return []


def _made_from(model: BoundModel, rows: np.ndarray, name: str) -> list[tuple[np.ndarray, int]]:
    """The arrays that NumPy computes from a column's codes, each with its marks."""
    made: list[tuple[np.ndarray, int]] = []

    class Followed(Codes):
        marks = LABEL

        def _compared(self, name: str, other: Any) -> Any:
            found = super()._compared(name, other)
            return found if name in ("eq", "ne") else self._kept(found, LABEL | RANKED)

        def __array_wrap__(self, array: Any, context: Any = None, scalar: bool = False) -> Any:
            is_sum = context and context[0] in (np.add, np.subtract)
            steps = is_sum and any(isinstance(one, int) and abs(one) == 1 for one in context[1])
            return array[()] if scalar else self._kept(array, self.marks | RANKED * bool(steps))

        def _kept(self, array: Any, marks: int) -> Any:
            if not isinstance(array, np.ndarray):
                return array
            if len(np.unique(np.asarray(array))) > 1:  # or any constant column would pass for it
                made.append((np.array(array), marks))
            own = array.view(Followed)
            own.marks = marks
            return own

    followed = model.binding.data(rows)[name].view(Followed)
    followed.levels = model.binding.levels_of(name)
    others = [one for one in model.binding.compared if one != name]
    with suppress(Exception):
        model.with_binding(compared=others).trace(rows, **{name: followed})
    return made


def _is(constant: np.ndarray, array: np.ndarray) -> bool:
    is_alike = (constant.dtype == bool) == (array.dtype == bool)
    return is_alike and np.array_equal(np.ravel(constant), np.ravel(array))


def _require_same_codes(
    model: BoundModel, traced: Traced, rows: np.ndarray, pair: tuple[str, str]
) -> None:
    """In `skill[home] - skill[away]`, a team must have one code even if it never plays away."""
    one, other = map(model.binding.levels_of, pair)
    shared = set(map(fold, one.labels)) & set(map(fold, other.labels))
    agree = all(a == b for a, b in zip(one.labels, other.labels, strict=False))
    if agree or not shared or not _are_matched(model, traced, rows, pair):
        return
    labels = cells.label_order([*{*one.labels, *other.labels}])
    if one.is_ordered or other.is_ordered or len(set(map(fold, labels))) < len(labels):
        raise InputError(
            f"{model.file}: columns '{one.column}' and '{other.column}' index one array or are "
            "compared, but a label has another code in each. Spell their labels alike, and give "
            "both the same `order` under `arguments`."
        )
    raise ReadAgainError({one.column: labels, other.column: labels})


def _are_matched(
    model: BoundModel, traced: Traced, rows: np.ndarray, pair: tuple[str, str]
) -> bool:
    data = model.binding.data(rows)

    def meet(traced: Traced, marks: dict[str, int]) -> bool:
        constants = [
            np.array(sum(one for name, one in marks.items() if name in data and _is(c, data[name])))
            for c in digests.constants(traced.jaxpr)
        ]
        given = {name: np.array(one) for name, one in marks.items()}
        return any(one & MATCHED for one in traced.marks(given, constants).values())

    arrays = [f"latent {name}" for name, shape in traced.structure.layout.free.items() if shape]
    by_site = model.trace(rows, **dict.fromkeys(arrays, np.zeros(())))
    return meet(traced, {pair[0]: LABEL, pair[1]: PARTNER}) or any(
        all(meet(by_site, {name: LABEL, site: PARTNER}) for name in pair) for site in arrays
    )


def _require_labels_kept(model: BoundModel, asked: set[str]) -> None:
    """A model that needs the codes of a column can strip them of their labels, and nothing fails.

    Only its source then shows the comparison.
    """
    binding = model.binding
    whole = {*binding.text, *binding.framed}
    levels: dict[bool, list[Levels]] = {True: [], False: []}
    for name in binding.coded:
        levels[name in whole].append(binding.levels_of(name))
    answered = asked.union(*(one.labels for one in levels[True]))
    for label in _compared_text(unwrapped(model.function), set()) - answered:
        for one in (one for one in levels[False] if label in one.labels):
            raise InputError(
                f"{model.file}: the model needs column '{one.column}' as codes, and compares a "
                f"copy of them with {label!r}, which is never true. Compare the argument itself, "
                "before `np.asarray` or the like."
            )


def _compared_text(function: Callable[..., Any], seen: set[Any]) -> set[str]:
    """The strings in the comparisons of a function, and of those in its file that it names."""
    function = getattr(function, "func", function)
    seen.add(function)
    try:
        nodes = list(ast.walk(ast.parse(textwrap.dedent(source_text(function)))))
    except SyntaxError:  # a lambda within a longer line
        return set()
    tests = [
        node
        for node in nodes
        if isinstance(node, ast.Compare)
        or (isinstance(node, ast.Call) and getattr(node.func, "attr", "") == "isin")
    ]
    values = (getattr(node, "value", None) for test in tests for node in ast.walk(test))
    found = {value for value in values if isinstance(value, str)}
    known = getattr(function, "__globals__", {})
    for other in (known.get(node.id) for node in nodes if isinstance(node, ast.Name)):
        if inspect.isfunction(other) and other.__globals__ is known and other not in seen:
            found |= _compared_text(other, seen)
    return found
