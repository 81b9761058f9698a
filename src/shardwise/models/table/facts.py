"""What the check of a NumPyro model hands on to its later stages."""

from typing import NotRequired, TypedDict

from shardwise.types import Json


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
    fingerprints: Json
    """Of the model on the `template`, of any `population`, and on the `table` if it calls NumPy."""
    anchors: list[list[float]]
    population: NotRequired[Json]
    """The layout of a population model."""
    linked: NotRequired[Json]
    """The shapes of the sites that it describes."""
