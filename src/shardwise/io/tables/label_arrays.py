"""The forms in which a column of labels reaches a model that compares it with labels.

A plain array of codes would answer `arm == "drug"` with False in every row.
"""

import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property, partialmethod
from typing import Any

import numpy as np
import pandas as pd

from shardwise.errors import InputError
from shardwise.io.tables import cells
from shardwise.io.text import fold

_RANKING = ("lt", "le", "gt", "ge")
_SHOWN = 8
_asked: ContextVar[set[tuple[str, str]] | None] = ContextVar("asked", default=None)


class ReadAgainError(InputError):
    """The model shows that some columns must be read otherwise: as labels, or with shared codes."""

    def __init__(self, columns: dict[str, list[str] | None]) -> None:
        super().__init__(f"Pass {', '.join(map(repr, columns))} as `codes` under `arguments`.")
        self.columns = columns


@contextmanager
def watching() -> Iterator[set[tuple[str, str]]]:
    """Collects each column's name with each label that it is compared with."""
    asked: set[tuple[str, str]] = set()
    token = _asked.set(asked)
    try:
        yield asked
    finally:
        _asked.reset(token)


@dataclass(frozen=True)
class Levels:
    column: str
    labels: list[str]
    """Empty for a column that was read as numbers or booleans."""
    is_ordered: bool = False

    def as_codes(self, codes: Any) -> Any:
        """Codes that know their labels. If they are traced, they can only be compared."""
        if not isinstance(codes, np.ndarray):
            return TracedLabels(codes, self)
        own = codes.view(Codes)
        own.levels = self
        return own

    def as_text(self, codes: np.ndarray) -> Any:
        if self.is_ordered:
            return pd.Categorical.from_codes(codes, self.labels, ordered=True)
        unranked = type("Label", (_Unranked,), {"levels": self})
        return np.array(list(map(unranked, self.labels)), object)[codes]

    def codes_of(self, given: np.ndarray) -> np.ndarray:
        """−1 for a label that is no level."""
        if not self.labels:
            raise ReadAgainError({self.column: None})
        labels = cells.spelled(pd.Series(given.ravel(), dtype=object))
        for label in set(labels) - self._codes.keys():
            for level in (level for level in self.labels if fold(level) == fold(label)):
                raise InputError(
                    f"The model compares column '{self.column}' with {label!r}, which the table "
                    f"spells {level!r}. Spell them alike."
                )
        if (asked := _asked.get()) is not None:
            asked.update((self.column, label) for label in labels)
        return np.reshape([self._codes.get(label, -1) for label in labels], given.shape)

    def unordered(self, fault: str) -> InputError:
        shown = [*self.labels[:_SHOWN], "..."] if len(self.labels) > _SHOWN else self.labels
        return InputError(
            f"{fault} of column '{self.column}', but their order is not stated. List them in the "
            f"order that you mean under `arguments`, as `{self.column}: {{codes: {self.column}, "
            f"order: [{', '.join(shown)}]}}`. They then count 0, 1, … in that `order`."
        )

    @cached_property
    def _codes(self) -> dict[str, int]:
        return {label: code for code, label in enumerate(self.labels)}


class _Unranked(str):
    """A label that sorts among its like, but that the alphabet does not rank against plain text."""

    levels: Levels

    def _ranked(self, name: str, other: Any) -> Any:
        if isinstance(other, str) and not isinstance(other, _Unranked):
            raise self.levels.unordered("The model ranks the levels")
        return getattr(str, f"__{name}__")(self, other)

    __lt__, __le__ = partialmethod(_ranked, "lt"), partialmethod(_ranked, "le")  # type: ignore
    __gt__, __ge__ = partialmethod(_ranked, "gt"), partialmethod(_ranked, "ge")  # type: ignore


class _Compares:
    """Turns the labels on the other side of a comparison into codes."""

    levels: Levels

    @property
    def plain(self) -> Any:
        raise NotImplementedError

    def _compared(self, name: str, other: Any) -> Any:
        if isinstance(other, _Compares):
            other = other.plain if other.levels == self.levels else other._in(self.levels, name)
        elif (labels := _labels(other)) is not None:
            other = self.levels.codes_of(labels)
            if name in _RANKING and not self.levels.is_ordered:
                raise self.levels.unordered("The model ranks the levels")
            if name in _RANKING and (other < 0).any():
                raise InputError(
                    f"The model ranks column '{self.levels.column}' against "
                    f"{labels[other < 0][0]!r}, which is not in its `order`. Add it there."
                )
        return getattr(operator, name)(self.plain, other)

    def _in(self, levels: Levels, name: str) -> Any:
        """To be compared with another column, whose codes mean other labels."""
        if not (levels.labels and self.levels.labels):
            return self.plain
        if name in _RANKING:
            raise levels.unordered(f"The model ranks '{self.levels.column}' against the levels")
        codes = pd.Index(levels.labels).get_indexer(self.levels.labels)
        return _namespace(self.plain).asarray(codes)[self.plain]

    def __eq__(self, other: Any) -> Any:
        return self._compared("eq", other)

    def __ne__(self, other: Any) -> Any:
        return self._compared("ne", other)

    def __lt__(self, other: Any) -> Any:
        return self._compared("lt", other)

    def __le__(self, other: Any) -> Any:
        return self._compared("le", other)

    def __gt__(self, other: Any) -> Any:
        return self._compared("gt", other)

    def __ge__(self, other: Any) -> Any:
        return self._compared("ge", other)

    def isin(self, values: Any, **options: Any) -> Any:
        values = list(values) if isinstance(values, set | frozenset | type({}.keys())) else values
        if isinstance(values, _Compares):
            values = values._in(self.levels, "eq")
        elif (labels := _labels(values)) is not None:
            values = np.sort(self.levels.codes_of(labels), axis=None)
        xp = _namespace(self.plain)
        return xp.isin(self.plain, xp.asarray(values), **options)


class TracedLabels(_Compares):
    """Any use but a comparison fails, and the model is then given NumPy arrays."""

    __array_ufunc__ = None

    def __init__(self, codes: Any, levels: Levels) -> None:
        self._codes, self.levels = codes, levels
        self.shape, self.ndim, self.size = codes.shape, codes.ndim, codes.size

    @property
    def plain(self) -> Any:
        return self._codes

    def __len__(self) -> int:
        return len(self._codes)

    def __getitem__(self, index: Any) -> "TracedLabels":
        return TracedLabels(self._codes[index], self.levels)

    def __array__(self, *arguments: Any, **options: Any) -> np.ndarray:
        raise TypeError("traced labels have no values")

    __str__ = __bool__ = __format__ = __iter__ = __array__  # type: ignore[assignment]

    def __array_function__(self, function: Any, _: Any, arguments: Any, options: Any) -> Any:
        is_test = function is np.isin and arguments[0] is self
        return self.isin(*arguments[1:], **options) if is_test else NotImplemented


class Codes(_Compares, np.ndarray):  # type: ignore[misc]
    """NumPy's array of codes, for a model that indexes with a column and also compares it."""

    @property
    def plain(self) -> np.ndarray:
        return self.view(np.ndarray)

    def __array_finalize__(self, source: Any) -> None:
        self.levels = getattr(source, "levels", Levels("", []))

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else np.asarray(array)

    def __getitem__(self, index: Any) -> Any:
        found = super().__getitem__(index)
        is_code = isinstance(found, np.integer) and self.levels.labels
        return _Code(found, self.levels) if is_code else found

    def __array_function__(self, function: Any, types: Any, arguments: Any, options: Any) -> Any:
        if function is np.isin and arguments[0] is self:
            return self.isin(*arguments[1:], **options)
        return super().__array_function__(function, types, arguments, options)

    def astype(self, dtype: Any, *arguments: Any, **options: Any) -> Any:
        found = self.plain.astype(dtype, *arguments, **options)
        return self.levels.as_codes(found) if found.dtype.kind in "iu" else found


class _Code(_Compares, int):  # type: ignore[misc]
    def __new__(cls, code: Any, levels: Levels) -> "_Code":
        own = super().__new__(cls, code)
        own.levels = levels
        return own

    @property
    def plain(self) -> np.integer:
        return np.int64(int(self))

    __hash__: Callable[..., int] = int.__hash__


def _labels(value: Any) -> np.ndarray | None:
    if not isinstance(value, str | list | tuple | np.ndarray | np.str_):
        return None
    array = np.asarray(value, object)
    return array if array.size and isinstance(array.flat[0], str) else None


def _namespace(array: Any) -> Any:
    return array.__array_namespace__()
