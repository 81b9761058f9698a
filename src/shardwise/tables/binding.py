"""Which columns and constants feed which of a model's arguments."""

import inspect
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from shardwise.errors import InputError, suggest
from shardwise.settings import Argument, Config
from shardwise.storage import Arrays, Json

if TYPE_CHECKING:
    from shardwise.tables.scan import Scan
    from shardwise.tables.table import Table


@dataclass(frozen=True)
class Binding:
    """Rows are held as one float64 matrix, with a column for each of `fields`."""

    fields: list[tuple[str, bool]]
    """Each column's name, and whether it holds category codes."""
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
    levels: dict[str, list[str]]

    def to_json(self) -> Json:
        return asdict(self)

    def completed(self, scan: "Scan") -> Self:
        """With what only a pass over the whole table can tell."""
        return replace(self, integers=np.flatnonzero(scan.integral).tolist(), levels=scan.levels)

    def data(self, rows: np.ndarray) -> Arrays:
        """The arguments that vary by row. Leading axes of `rows` are kept."""
        return {
            name: rows[..., at].astype(int if at in self.integers else float)
            for name, at in self.columns.items()
        }

    def arguments(self, data: dict[str, Any]) -> dict[str, Any]:
        size = len(next(iter(data.values())))
        return (
            data
            | {name: _constant(value) for name, value in self.constants.items()}
            | dict.fromkeys(self.row_counts, size)
            | {name: len(self.levels[column]) for name, column in self.level_counts.items()}
        )


def expected_names(function: Callable[..., Any], config: Config) -> list[str]:
    """Patterns for the columns that the model may need."""
    names = [name for name in _signature(function) if name not in config.arguments]
    for argument in config.arguments.values():
        named = argument.column or argument.columns or argument.codes or argument.levels or []
        names += [named] if isinstance(named, str) else named
    return [*names, *filter(None, [config.group_by, config.stratify_by])]


def bind(function: Callable[..., Any], config: Config, table: "Table") -> Binding:
    signature = _signature(function)
    takes_any = inspect.getfullargspec(function).varkw is not None
    for name in config.arguments:
        if name not in signature and not takes_any:
            hint = suggest(name, signature)
            raise InputError(f"`arguments`: the model has no argument '{name}'. {hint}")
    sources = {
        name: source
        for name, required in signature.items()
        if (source := _default_source(name, required, table))
    } | config.arguments

    single = [source.column for source in sources.values() if source.column]
    text = table.text_columns(single) if single else set()
    fields: dict[tuple[str, bool], int] = {}

    def field(name: str, coded: bool) -> int:
        return fields.setdefault((name, coded), len(fields))

    columns: dict[str, int | list[int]] = {}
    for name, source in sources.items():
        if source.column:
            columns[name] = field(source.column, source.column in text)
        elif source.codes:
            columns[name] = field(source.codes, True)
        elif source.columns:
            columns[name] = [field(one, False) for one in _expand(name, source.columns, table)]
        elif source.levels:
            field(source.levels, True)
    if not columns:
        raise InputError(
            f"{table.files[0]}: none of the model's arguments ({', '.join(signature)}) is one of "
            f"its columns ({', '.join(table.first.names[:20])}). Map them under `arguments`."
        )
    dealt_by = config.group_by or config.stratify_by
    dealt_at = field(dealt_by, True) if dealt_by else None
    return Binding(
        fields=list(fields),
        columns=columns,
        constants={n: s.value for n, s in sources.items() if "value" in s.model_fields_set},
        row_counts=[name for name, source in sources.items() if source.rows],
        level_counts={name: source.levels for name, source in sources.items() if source.levels},
        dealt_by=dealt_at,
        integers=[],
        levels={},
    )


def _signature(function: Callable[..., Any]) -> dict[str, bool]:
    """Each named argument, and whether it is required."""
    return {
        name: parameter.default is parameter.empty
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    }


def _default_source(name: str, required: bool, table: "Table") -> Argument | None:
    indexed = [n for n in table.first.names if re.fullmatch(re.escape(name) + r"\[\d+\]", n)]
    if indexed and name not in table.first.names:
        return Argument(columns=indexed)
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


def _constant(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch(r"[+-]?[\d.]+[eE][+-]?\d+", value):
        return float(value)  # YAML reads 1e-3 as text
    if isinstance(value, list):
        items = [_constant(item) for item in value]
        try:
            array = np.array(items)
        except ValueError:  # ragged
            return items
        return array if array.dtype.kind in "biuf" else items
    return value
