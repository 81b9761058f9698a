"""A column that a model asks for, and what reading it has shown."""

import dataclasses
from dataclasses import dataclass

from shardwise.io.tables import cells
from shardwise.types import Json


@dataclass(frozen=True)
class Field:
    """A column, as numbers or as category codes."""

    name: str
    coded: bool
    keys: Json = dataclasses.field(default_factory=dict)
    """From the config: the `order` of its labels, or those that convert it to numbers.

    With `missing`, a missing cell of either kind becomes NaN.
    """


@dataclass
class Seen:
    """What a pass over a table has shown of one field, besides its values."""

    kind: cells.Kind = cells.Kind.BOOLEAN
    orders: dict[tuple[str, ...], bool] = dataclasses.field(default_factory=dict)
    """Each list of categories that was stored with it, and whether it was marked as ordered."""
    applied: set[str] = dataclasses.field(default_factory=set)
    """Those of the field's keys that some cell needed. See `convert.stated`."""
    spellings: dict[str, str] = dataclasses.field(default_factory=dict)
    """Its labels, each under what is left of it without letter case and spacing."""
