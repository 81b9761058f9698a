"""The keys that say how a table reaches a NumPyro model."""

from datetime import date, datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from shardwise.io.config.base import Count, Finite, Section

SECONDS = {
    "milliseconds": 1e-3,
    "seconds": 1,
    "minutes": 60,
    "hours": 3600,
    "days": 86400,
    "weeks": 7 * 86400,
    "years": 365.25 * 86400,
}
"""The units in which times can be passed."""
_SOURCES = ("column", "columns", "codes", "levels", "rows", "value", "frame")
_CONVERTING = ("unit", "since", "format", "replace", "missing", "decimal")


def _date_as_text(value: Any) -> Any:
    return value.isoformat() if isinstance(value, date) else value


class Effects(Section):
    method: Literal["auto", "quadrature", "sample", "global"] = "auto"
    """What becomes of sites that have an element for each group: integrated out, sampled on their shards, or kept with the other parameters as they are written. `auto` integrates where that is cheap."""  # noqa: E501
    max_values: Count = Field(50_000_000, ge=0, le=2**33)
    """Draws times effects, up to which `posterior` holds them. Beyond it only their means and standard deviations are stored."""  # noqa: E501


class Argument(Section):
    column: str | None = None
    """One column, with its own type. Text becomes category codes 0, 1, …"""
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
    frame: Literal[True] | list[str] | None = None
    """A pandas data frame of all columns, or of those listed. Text becomes categorical."""
    order: list[str] | None = Field(None, min_length=1)
    """Beside `column`, `codes` or `levels`: all the labels, in the order of their codes. A label that it lists is a level even if it reads `NA`, or differs from another only in case. By default the order that the file stores, or else sorted."""  # noqa: E501
    unit: str | None = Field(None, min_length=1)
    """Beside `column` or `columns`: the unit written in the cells, such as `mg`, which is dropped. Times are counted in it: `milliseconds`, `seconds`, `minutes`, `hours`, `days`, `weeks` or `years`."""  # noqa: E501
    since: Annotated[str | None, BeforeValidator(_date_as_text)] = None
    """Beside `unit`: dates become the time since this one, such as `2024-01-01`."""
    format: str | None = None
    """Beside `unit`: how dates or times are written, such as `"%d/%m/%Y"`. Needed only where the cells leave doubt."""  # noqa: E501
    replace: dict[str, Finite] | None = Field(None, min_length=1)
    """Beside `column` or `columns`: the numbers that markers stand for, such as `{ND: 0}`."""
    decimal: Literal[".", ","] | None = None
    """Beside `column` or `columns`: the decimal mark, where the cells leave doubt, as `1,234` does. The other mark groups thousands."""  # noqa: E501
    missing: Literal[True] | None = None
    """Beside `column` or `columns`: pass missing cells as NaN, even if the model is not seen to mask them."""  # noqa: E501

    def conversion(self) -> dict[str, Any]:
        """The keys that turn cells into numbers."""
        return self.model_dump(include=set(_CONVERTING), exclude_none=True)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(self.model_fields_set & set(_SOURCES)) != 1:
            raise ValueError(f"give exactly one of: {', '.join(_SOURCES)}")
        for key in self.conversion():
            if not (self.column or self.columns):
                raise ValueError(f"`{key}` applies only beside `column` or `columns`. Remove it")
            if self.order:
                raise ValueError(f"`order` gives codes and `{key}` gives numbers. Remove one")
        if self.order and not (self.column or self.codes or self.levels):
            raise ValueError("`order` applies only beside `column`, `codes` or `levels`. Remove it")
        if (self.since or self.format) and self.unit not in SECONDS:
            raise ValueError(f"`since` and `format` need a `unit`, one of: {', '.join(SECONDS)}")
        if self.decimal and (self.since or self.format):
            raise ValueError("`decimal` is for numbers, not for dates or times. Remove it")
        if self.since:
            try:
                datetime.fromisoformat(self.since)
            except ValueError:
                raise ValueError("write `since` as 2024-01-31 or 2024-01-31T12:00") from None
        elif any(f"%{code}" in (self.format or "") for code in "YymdbBjFD"):
            raise ValueError("`format` reads a date. Add `since`, the date to count from")
        return self
