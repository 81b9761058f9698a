"""The keys that say how a table reaches a NumPyro model."""

from typing import Any, Literal

from shardwise.settings.base import Choice


class Argument(Choice):
    column: str | None = None
    """One column. Text becomes category codes 0, 1, … in sorted order."""
    columns: str | list[str] | None = None
    """A matrix from several columns: a list, or a pattern such as `X*` (in the file's order)."""
    codes: str | None = None
    """A column as category codes 0, 1, …, even if it holds numbers such as IDs."""
    levels: str | None = None
    """The number of distinct values of a column in the whole table."""
    rows: Literal[True] | None = None
    """The number of rows passed in this call, for the size of a plate."""
    value: Any = None
    """A constant. Lists of numbers become arrays."""
