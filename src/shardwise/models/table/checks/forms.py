"""Find the form in which a model takes its columns: their types, and labels or codes."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from shardwise.errors import InputError
from shardwise.io.tables import cells
from shardwise.io.tables.binding import Binding
from shardwise.io.tables.label_arrays import ReadAgainError
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.structure import Traced

_ANSWERS = [("no", "yes"), ("No", "Yes"), ("NO", "YES")]
"""Words that are read as booleans here, and as labels by pandas."""


def bind_types(
    function: Callable[..., Any], binding: Binding, whole_floats: list[int], rows: np.ndarray
) -> tuple[BoundModel, Traced]:
    """The first form in which the model runs on `rows`, and its trace there.

    Arguments have their columns' types if the model takes those. Otherwise as few as will do are
    cast: booleans and `whole_floats`, such as 2.0, to integers, and a matrix to floats.
    """
    failures: list[Exception] = []

    def attempt(cast: list[str]) -> tuple[BoundModel, Traced] | None:
        for model in _forms(function, reduce(_cast, cast, binding)):
            try:
                return model, model.trace(rows)
            except (InputError, MemoryError):
                raise
            except Exception as error:
                if model.concrete:
                    failures.append(error)
        return None

    castable = [
        name
        for name, at in binding.columns.items()
        if at in [*whole_floats, *binding.booleans]
        or (isinstance(at, list) and binding.dtype(at) is not float)
    ]
    for cast in _choices(castable):
        if found := attempt(cast):
            for name in cast if len(cast) > 1 else []:
                if fewer := attempt(others := [other for other in cast if other != name]):
                    found, cast = fewer, others
            if not found[0].concrete:
                return found
            _find_labels_read_as_numbers(found[0], rows, runs=True)
            model = with_text(found[0], rows)
            return found if model == found[0] else (model, model.trace(rows))
    _find_labels_read_as_numbers(BoundModel(function, binding, True), rows, runs=False)
    raise failures[0]  # with true types and NumPy arrays, as the user would call it


def with_text(model: BoundModel, rows: np.ndarray) -> BoundModel:
    """The model, given as text each column whose labels it can be seen to read.

    Codes lose their labels in `np.asarray(arm) == "drug"`, and nothing fails. So the model is run
    on the labels, and again on others: it reads them if its program changes.
    """
    binding = model.binding
    # A data frame holds labels anyway, and labels that spell numbers could be taken for them.
    names = [
        name
        for name in binding.compared
        if name not in binding.framed
        and not cells.is_number(pd.Series(binding.levels_of(name).labels)).all()
    ]
    for added in [names, *([name] for name in names if len(names) > 1)]:
        more = model.with_binding(text=sorted({*model.binding.text, *added}))
        model = more if more != model and more.attempt(rows) else model
    unread = [name for name in model.binding.text if name in names]
    unread = [name for name in unread if not _reads_labels(model, name, rows)]
    for name in unread:
        fewer = model.with_binding(text=[one for one in model.binding.text if one != name])
        model = fewer if fewer.attempt(rows) else model
    return model


def _reads_labels(model: BoundModel, name: str, rows: np.ndarray) -> bool:
    levels = model.binding.levels_of(name)
    renamed = [f"level {rank:09}" for rank in np.argsort(np.argsort(levels.labels))]
    other = model.with_binding(levels=model.binding.levels | {levels.column: renamed})
    try:
        return _program(model.attempt(rows)) != _program(other.attempt(rows))
    except InputError:
        return True


def _find_labels_read_as_numbers(model: BoundModel, rows: np.ndarray, *, runs: bool) -> None:
    """Have the table read again if the model compares a column such as yes and no with a label."""
    binding = model.binding
    model.with_binding(compared=list(binding.single)).attempt(rows)
    for name in (name for name, at in binding.single.items() if at in binding.booleans):
        codes = binding.data(rows)[name].astype(int)
        programs = (
            _program(model.attempt(rows, **{name: np.array(words, object)[codes]}))
            for words in [("level 0", "level 1"), *_ANSWERS]
        )
        unread = next(programs)
        if runs and unread is None:  # it takes booleans, and no text
            continue
        if any(program not in (None, unread) for program in programs):
            raise ReadAgainError({binding.levels_of(name).column: None})


def _program(traced: Traced | None) -> list[str] | None:
    return list(traced.digests.values()) if traced else None


def _forms(function: Callable[..., Any], binding: Binding) -> Iterator[BoundModel]:
    """Those that one compiled program serves come first."""
    for compared in _choices([name for name in binding.coded if name not in binding.framed]):
        yield BoundModel(function, replace(binding, compared=compared), False)
    for text in _choices(binding.coded):
        yield BoundModel(function, replace(binding, compared=binding.coded, text=text), True)


def _cast(binding: Binding, argument: str) -> Binding:
    at = binding.columns[argument]
    if isinstance(at, int):
        return replace(binding, integers=sorted({*binding.integers, at}))
    only_here = {place for place in at if place not in binding.columns.values()}
    integers, booleans = (
        sorted({*one} - only_here) for one in (binding.integers, binding.booleans)
    )
    return replace(binding, integers=integers, booleans=booleans)


def _choices(names: list[str]) -> Iterator[list[str]]:
    yield []
    if names:
        yield names
    if len(names) > 1:  # one may have to stay as it is, as a mask must
        yield from ([other for other in names if other != name] for name in names)
    if len(names) > 2:
        yield from ([name] for name in names)
