"""Which columns and constants feed which of a model's arguments."""

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from shardwise.errors import InputError, suggest
from shardwise.io.config import Argument, Config
from shardwise.io.tables.label_arrays import Levels
from shardwise.types import Arrays, Json

if TYPE_CHECKING:
    from shardwise.io.tables.table import Table

_FRAMES = ("df", "data", "frame", "table", "dataset")
"""An argument of such a name takes the whole table, unless it is a column."""


@dataclass(frozen=True)
class Binding:
    """Rows are held as one float64 matrix, with a column for each of `fields`."""

    fields: list[tuple[str, bool, Json]]
    """Each column's name, whether it holds category codes, and its keys. See `Field`."""
    columns: dict[str, int | list[int]]
    """Arguments that are one column, or a matrix of several."""
    constants: Json
    row_counts: list[str]
    """Arguments that receive the number of rows."""
    level_counts: dict[str, str]
    """Arguments that receive the number of a column's levels."""
    dealt_by: int | None
    """The column that `group_by` or `stratify_by` names."""
    integers: list[int]
    """The places in `fields` of the columns that are passed as integers."""
    levels: dict[str, list[str]]
    """The labels of each coded column, by its name."""
    booleans: list[int] = field(default_factory=list)
    """The places of the boolean columns. One that is in `integers` too is passed as 0 and 1."""
    measures: dict[str, str] = field(default_factory=dict)
    """Coded columns of dates, times or quantities, by name: why their codes are no numbers."""

    frames: dict[str, dict[str, str]] = field(default_factory=dict)
    """Arguments that are data frames: each of their columns, with its entry in `columns`."""
    ordered: list[str] = field(default_factory=list)
    """The coded columns whose order is stated, or whose labels count up by one, by name."""
    relabelled: list[str] = field(default_factory=list)
    """The columns whose codes follow from how the model uses them, and not from the config."""
    compared: list[str] = field(default_factory=list)
    """Entries of `columns` whose codes can be compared with labels. See `label_arrays`."""
    text: list[str] = field(default_factory=list)
    """Entries of `columns` that are passed as the labels themselves."""

    def to_json(self) -> Json:
        return dict(vars(self))

    def with_gaps(self, places: Iterable[int]) -> Self:
        """Missing cells of those fields of numbers become NaN."""
        fields = list(self.fields)
        for at, (name, coded, keys) in ((at, fields[at]) for at in places):
            fields[at] = name, coded, keys if coded else keys | {"missing": True}
        return replace(self, fields=fields)

    @property
    def single(self) -> dict[str, int]:
        """The entries of `columns` that are no matrix."""
        return {name: at for name, at in self.columns.items() if isinstance(at, int)}

    @property
    def coded(self) -> list[str]:
        return [name for name, at in self.single.items() if self.fields[at][1]]

    @property
    def framed(self) -> set[str]:
        """The entries of `columns` that lie in a data frame."""
        return {key for own in self.frames.values() for key in own.values()}

    def levels_of(self, argument: str) -> Levels:
        name, coded, _ = self.fields[self.single[argument]]
        return Levels(name, self.levels[name] if coded else [], name in self.ordered)

    def dtype(self, at: int | list[int]) -> type:
        """The type of a column, or of a matrix of several."""
        places = {at} if isinstance(at, int) else set(at)
        if not places <= {*self.integers, *self.booleans}:
            return float
        return bool if places.isdisjoint(self.integers) else int

    def data(self, rows: np.ndarray) -> Arrays:
        """The arguments that vary by row. Leading axes of `rows` are kept."""
        return {name: rows[..., at].astype(self.dtype(at)) for name, at in self.columns.items()}

    def arguments(self, data: dict[str, Any]) -> dict[str, Any]:
        size = len(next(iter(data.values())))
        framed = self.framed
        data = data | {name: self.levels_of(name).as_text(data[name]) for name in self.text}
        for name in set(self.compared) - {*self.text, *framed}:
            data[name] = self.levels_of(name).as_codes(data[name])
        return (
            {name: one for name, one in data.items() if name not in framed}
            | {name: self._frame(own, data) for name, own in self.frames.items()}
            | {name: _constant(value) for name, value in self.constants.items()}
            | dict.fromkeys(self.row_counts, size)
            | {name: len(self.levels[column]) for name, column in self.level_counts.items()}
        )

    def _frame(self, keys: dict[str, str], data: dict[str, Any]) -> Any:
        def column(key: str) -> Any:
            if key in self.text:
                return pd.Series(data[key], dtype=data[key].dtype)
            levels, values = self.levels_of(key), np.asarray(data[key])
            if levels.labels:
                return pd.Categorical.from_codes(values, levels.labels, levels.is_ordered)
            return values

        return pd.DataFrame({name: column(key) for name, key in keys.items()})


def unwrapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function inside any NumPyro handlers and decorators, whose signature names the arguments.

    Arguments that `functools.partial` has filled stay filled. It is for inspection, not for calls.
    """
    if isinstance(function, functools.partial):
        return functools.partial(unwrapped(function.func), *function.args, **function.keywords)
    if inspect.ismethod(function):
        return function
    # A handler's `__wrapped__` is stale once it has been applied as a decorator.
    is_handler = hasattr(function, "process_message")
    inner = getattr(function, "fn" if is_handler else "__wrapped__", None)
    return unwrapped(inner) if callable(inner) else function


def expected_names(function: Callable[..., Any], config: Config) -> list[str]:
    """Patterns for the columns that the model may need."""
    names = [name for name in _signature(function) if name not in config.arguments]
    for argument in config.arguments.values():
        names += argument.frame if isinstance(argument.frame, list) else []
        named = argument.column or argument.columns or argument.codes or argument.levels or []
        names += [named] if isinstance(named, str) else named
    return [*names, *filter(None, [config.group_by, config.stratify_by])]


def bind(
    function: Callable[..., Any],
    config: Config,
    table: "Table",
    labels: Mapping[str, list[str] | None] = MappingProxyType({}),
) -> Binding:
    """`labels` are columns to read as labels whatever they hold, each with any levels for it."""
    signature = _signature(function)
    parameters = inspect.signature(unwrapped(function)).parameters.values()
    takes_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters)
    strays = {} if takes_any else {n: a for n, a in config.arguments.items() if n not in signature}
    # An entry that is no argument may still list the levels of a column that is used otherwise.
    orders = {
        n: one.order for n, one in strays.items() if one.order and n == (one.codes or one.column)
    }
    for name in strays.keys() - orders.keys():
        raise _no_argument(name, signature)
    sources = {
        name: source
        for name, required in signature.items()
        if (source := _default_source(name, required, table))
    } | {name: one for name, one in config.arguments.items() if name not in orders}
    frames: dict[str, dict[str, str]] = {}
    for name, listed in [(name, one.frame) for name, one in sources.items() if one.frame]:
        own = listed if isinstance(listed, list) else filter(None, table.first.names)
        frames[name] = {column: f"{name}[{column!r}]" for column in own}
        sources |= {key: Argument(column=column) for column, key in frames[name].items()}

    untyped = [s.column for s in sources.values() if s.column and not (s.order or s.conversion())]
    text = (table.text_columns(untyped) if untyped else set()) | {*orders, *labels}
    fields: dict[tuple[str, bool], Json] = {}

    def place(column: str, coded: bool, keys: Json) -> int:
        """A column's codes, or its numbers, are the same for every argument that takes them."""
        known = fields.setdefault((column, coded), keys)
        if known != keys and not (coded and not (known and keys)):
            raise InputError(
                f"`arguments`: column '{column}' is read in two ways. Give it the same keys in "
                "each argument, or copy the column."
            )
        fields[column, coded] = known or keys
        return list(fields).index((column, coded))

    columns: dict[str, int | list[int]] = {}
    for name, source in sources.items():
        keys = {"order": source.order} if source.order else source.conversion()
        if source.column:
            coded = bool(source.order) or (not keys and source.column in text)
            columns[name] = place(source.column, coded, keys)
        elif source.codes:
            columns[name] = place(source.codes, True, keys)
        elif source.columns:
            columns[name] = [place(n, False, keys) for n in _expand(name, source.columns, table)]
        elif source.levels:
            place(source.levels, True, keys)
    if not columns:
        raise InputError(
            f"{table.files[0]}: none of the model's arguments ({', '.join(signature)}) is one of "
            f"its columns ({', '.join(table.first.names[:20])}). Map them under `arguments`."
        )
    dealt_by = config.group_by or config.stratify_by
    dealt_at = place(dealt_by, True, {}) if dealt_by else None
    for name, order in orders.items():
        if (name, True) not in fields:
            raise _no_argument(name, signature)
        place(name, True, {"order": order})
    for name, shared in labels.items():
        place(name, True, {"order": shared} if shared else {})
    return Binding(
        fields=[(*column, keys) for column, keys in fields.items()],
        columns=columns,
        constants={n: s.value for n, s in sources.items() if "value" in s.model_fields_set},
        row_counts=[name for name, source in sources.items() if source.rows],
        level_counts={name: source.levels for name, source in sources.items() if source.levels},
        dealt_by=dealt_at,
        integers=[],
        levels={},
        frames=frames,
        relabelled=sorted(labels),
    )


def _no_argument(name: str, known: Iterable[str]) -> InputError:
    return InputError(f"`arguments`: the model has no argument '{name}'. {suggest(name, known)}")


def _signature(function: Callable[..., Any]) -> dict[str, bool]:
    """Each named argument, and whether it is required."""
    return {
        name: parameter.default is parameter.empty
        for name, parameter in inspect.signature(unwrapped(function)).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def _default_source(name: str, required: bool, table: "Table") -> Argument | None:
    indexed = [n for n in table.first.names if re.fullmatch(re.escape(name) + r"\[\d+\]", n)]
    if indexed and name not in table.first.names:
        return Argument(columns=indexed)
    if required and name in _FRAMES and not table.has(name):
        return Argument(frame=True)
    return Argument(column=name) if required or table.has(name) else None


def _expand(argument: str, columns: str | list[str], table: "Table") -> list[str]:
    if isinstance(columns, list):
        return columns
    names = table.first.names
    matches = (
        [name for name in names if name == columns]
        or [name for name in names if fnmatchcase(name, columns)]
        or [name for name in names if fnmatchcase(name.lower(), columns.lower())]
    )
    if not matches:
        raise InputError(
            f"{table.files[0]}: no column matches '{columns}', which `arguments.{argument}` asks "
            f"for. {suggest(columns, names)}"
        )
    return matches


class _Constant(np.ndarray):
    """NumPy's array, which a traced column can index, as in `area[county]`."""

    def __getitem__(self, index: Any) -> Any:
        if any(hasattr(one, "aval") for one in (index if isinstance(index, tuple) else [index])):
            import jax.numpy as jnp

            return jnp.asarray(np.asarray(self))[index]
        return super().__getitem__(index)

    def __array_wrap__(self, array: Any, context: Any = None, return_scalar: bool = False) -> Any:
        return array[()] if return_scalar else array.view(_Constant)


def _constant(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[+-]?[\d.]+[eE][+-]?\d+", value):
        return float(value)  # YAML reads 1e-3 as text
    if isinstance(value, list):
        items = [_constant(item) for item in value]
        try:
            array = np.array(items)
        except ValueError:  # ragged
            return items
        return array.view(_Constant) if array.dtype.kind in "biuf" else items
    return value
