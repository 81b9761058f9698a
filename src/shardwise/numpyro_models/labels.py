"""Find where a model takes a column's labels for numbers, or its numbers for booleans."""

from contextlib import suppress
from typing import Any

import numpy as np

from shardwise.errors import InputError
from shardwise.numpyro_models.bound import BoundModel
from shardwise.numpyro_models.structure import Traced
from shardwise.numpyro_models.tracing import digests
from shardwise.numpyro_models.tracing.marks import INVERTED, LABEL
from shardwise.tables.cells import label_order


def check_use(model: BoundModel, traced: Traced, rows: np.ndarray) -> list[str]:
    """Refuse what must be wrong, and return warnings of what may be. `traced` is on `rows`."""
    binding, warnings = model.binding, []
    single = {name: at for name, at in binding.columns.items() if isinstance(at, int)}
    for argument, at in single.items():
        column, coded, keys = binding.fields[at]
        levels = binding.levels[column] if coded else []
        if not coded or (len(levels) < 3 and column not in binding.measures):
            continue
        used = _uses(model, traced, rows, argument)
        sums = [site for site, part in used if part == "density"]
        ranks = [site for site, _ in used if site in traced.structure.ordinal]
        order = " < ".join([*levels[:6], "…"] if len(levels) > 7 else levels)
        if sums and column in binding.measures:
            raise InputError(binding.measures[column])
        if sums:
            warnings.append(
                f"Site '{sums[0]}' computes with the codes of column '{column}', which count from "
                f"0 in the order {order}. If they are not meant as numbers, use them as an index."
            )
        elif ranks and "order" not in keys and levels == label_order(levels):
            warnings.append(
                f"Site '{ranks[0]}' takes the levels of column '{column}' as ranks, and they are "
                f"only sorted: {order}. State their order with `arguments.{argument}.order`."
            )

    flags = [n for n, at in single.items() if at in binding.integers and rows[:, at].max() <= 1]
    for argument in _inverted(model, traced, rows, flags):
        fault = (
            f"applies `~` to '{argument}', which arrives as integers, so that the result is −1 or "
            f"−2 and always true. Write `{argument} == 0`."
        )
        if single[argument] in binding.booleans:
            raise InputError(f"{model.file}: the model needs an integer elsewhere, and {fault}")
        warnings.append(f"The model {fault}")
    if _adds_booleans(model, traced, rows):
        warnings.append(
            "The model adds one boolean column to another, which means `or`, so that True + True "
            "is 1. To count them, multiply one by 1 first. Otherwise write `|`."
        )
    return warnings


def _adds_booleans(model: BoundModel, traced: Traced, rows: np.ndarray) -> bool:
    """JAX traces that sum as `or`, which it is not if the columns are integers."""

    def count(one: Traced) -> int:
        return sum(eqn.primitive.name == "or" for eqn in digests.equations(one.jaxpr))

    data = model.binding.data(rows)
    integers = {name: one.astype(int) for name, one in data.items() if one.dtype == bool}
    with suppress(Exception):  # a model that needs booleans, as for a mask
        return len(integers) > 1 and count(model.trace(rows, **integers)) < count(traced)
    return False


def _uses(
    model: BoundModel, traced: Traced, rows: np.ndarray, argument: str
) -> list[tuple[str, str]]:
    """The outputs that a column of codes reaches as anything but an index or an equality."""
    if not model.concrete:
        found = [traced.marks({argument: np.array(LABEL)})]
    else:
        codes = model.binding.data(rows)[argument]
        same = [np.array_equal(np.ravel(one), codes) for one in _arrays(traced)]
        found = [traced.marks({}, [np.array(LABEL * one) for one in same])]
        # NumPy's arithmetic is over before the trace starts, but it tells 0.25 from 0.375, as no
        # test for equality does. A model that indexes with the codes fails on both.
        with suppress(Exception):
            one, other = (model.trace(rows, **{argument: codes + add}) for add in (0.25, 0.375))
            pairs = zip(_arrays(one), _arrays(other), strict=True)
            moved = [digests.of_array(a) != digests.of_array(b) for a, b in pairs]
            found.append(one.marks({}, [np.array(LABEL * each) for each in moved]))
    return [output for marks in found for output, mark in marks.items() if mark & LABEL]


def _arrays(traced: Traced) -> list[Any]:
    """The constants, with a blank for a random key, which NumPy cannot hold."""
    return [one if hasattr(one.dtype, "kind") else np.zeros(0) for one in traced.jaxpr.consts]


def _inverted(model: BoundModel, traced: Traced, rows: np.ndarray, names: list[str]) -> list[str]:
    if not model.concrete:
        marks = {name: traced.marks({name: np.array(LABEL)}).values() for name in names}
        return [name for name in names if any(mark & INVERTED for mark in marks[name])]
    seen, data = set(), model.binding.data(rows)

    def watched(name: str) -> np.ndarray:
        class Watched(np.ndarray):
            def __invert__(self) -> Any:
                if self.dtype.kind == "i":
                    seen.add(name)
                return super().__invert__()

        return data[name].view(Watched)

    if names:
        model.trace(rows, **{name: watched(name) for name in names})
    return sorted(seen)
