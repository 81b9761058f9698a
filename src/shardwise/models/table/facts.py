"""What the check of a NumPyro model hands on to its later stages."""

from typing import Literal, NotRequired, TypedDict

from shardwise.types import Json


class WholeFacts(TypedDict):
    """Of a model that is traced on its whole table."""

    shapes: dict[str, list[int]]
    axes: dict[str, int]
    """Along which each local site has its units."""
    method: Literal["quadrature", "sample", "plain", "one shard"]
    effects: int
    """The most that a group has."""
    largest_array: int


class Facts(TypedDict):
    binding: Json
    expected: list[str]
    """The names of columns that the model may want, by which a table's header is found."""
    rows: int
    rows_at_once: int
    unit_rows: list[int]
    """Of each group or dataset."""
    layout: Json
    template: list[list[float]]
    style: str
    has_solver: bool
    fingerprints: Json
    """Of the model on the `template`, of any `population`, and on the `table` if it calls NumPy."""
    anchors: list[list[float]]
    whole: NotRequired[WholeFacts]
    """Such a model has no `rows_at_once`, `unit_rows`, `template` or `anchors`."""
    population: NotRequired[Json]
    """The layout of a population model."""
    linked: NotRequired[Json]
    """The shapes of the sites that it describes."""
