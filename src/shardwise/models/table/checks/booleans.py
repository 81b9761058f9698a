"""Refuse a model whose result would depend on whether a column is booleans or 0 and 1."""

from contextlib import suppress
from typing import Any

import numpy as np

from shardwise.errors import InputError
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.structure import Traced
from shardwise.program import digests
from shardwise.program.dependence.marks import INVERTED, LABEL


def check_use(model: BoundModel, traced: Traced, rows: np.ndarray) -> None:
    """`traced` is on `rows`, which hold each column's extremes."""
    data = model.binding.data(rows)
    data = {name: one for name, one in data.items() if name not in model.binding.text}
    for name, values in data.items():
        is_flag = values.dtype.kind == "i" and np.isin(values, [0, 1]).all()
        if is_flag and _is_inverted(model, traced, rows, name):
            raise InputError(
                f"{model.file}: the model applies `~` to '{name}', which it gets as the integers "
                f"0 and 1. The result is −1 or −2, and so always true. Write `{name} == 0`."
            )
    flags = [name for name, values in data.items() if values.dtype == bool]
    for name in (name for name in flags if _is_added(model, traced, rows, name, flags)):
        raise InputError(
            f"{model.file}: the model adds another boolean to '{name}'. There `+` means `or`, so "
            f"that True + True is 1. To count them, write `1 * {name} + ...`. Otherwise write `|`."
        )


def _is_inverted(model: BoundModel, traced: Traced, rows: np.ndarray, name: str) -> bool:
    values = model.binding.data(rows)[name]
    if not model.concrete:
        return any(one & INVERTED for one in traced.marks({name: np.array(LABEL)}).values())
    constants = digests.constants(traced.jaxpr)
    same = [
        np.array(LABEL * (one.dtype.kind == "i" and np.array_equal(one, values)))
        for one in constants
    ]
    if any(one & INVERTED for one in traced.marks({}, same).values()):
        return True

    class Watched(np.ndarray):
        def __invert__(self) -> Any:
            if self.dtype.kind == "i":
                raise TypeError("ufunc 'invert'")
            return super().__invert__()

    # Floats fail there too, even after `np.asarray` or in a data frame, but they cannot index.
    plain = model.with_binding(compared=[one for one in model.binding.compared if one != name])
    for changed in (values.view(Watched), values.astype(float)):
        try:
            plain.trace(rows, **{name: changed})
        except Exception as error:
            if "ufunc 'invert'" in str(error):
                return True
    return False


def _is_added(
    model: BoundModel, traced: Traced, rows: np.ndarray, name: str, flags: list[str]
) -> bool:
    """Such a sum is an `or`, which it is not if one of its terms is a number."""
    data = model.binding.data(rows)
    both = np.arange(len(rows)) % 2 == 0
    given = {one: (data[one].T | both).T for one in flags}
    with suppress(Exception):  # a model that needs booleans, as for a mask
        counted = model.trace(rows, **given | {name: given[name].astype(float)})
        if _count_or(counted) < _count_or(traced):
            return True
        if model.concrete:  # then the sum is among its constants
            pairs = zip(*map(_numbers, (model.trace(rows, **given), counted)), strict=True)
            # NumPy takes the logarithm of a boolean in half precision.
            return not all(np.allclose(a, b, rtol=1e-2, equal_nan=True) for a, b in pairs)
    return False


def _count_or(traced: Traced) -> int:
    return sum(eqn.primitive.name == "or" for eqn in digests.equations(traced.jaxpr))


def _numbers(traced: Traced) -> list[np.ndarray]:
    return [one.astype(float) for one in digests.constants(traced.jaxpr)]
