"""What the check of a GW analysis hands on to its later stages."""

from typing import Any, TypedDict

from shardwise.types import Json


class Event(TypedDict):
    name: str
    path: str
    """Of its converted samples."""
    file: str
    size: int
    analysis: str


class Facts(TypedDict):
    prior: Json
    log_kept_fraction: float
    """How much of the prior's box the constraints keep."""
    centre: list[float]
    spread: list[float]
    """These two standardise the sites of NumPyro."""
    volume: list[list[float]]
    modelled: list[str]
    """The columns that the components read."""
    subpopulations: list[str]
    as_written: bool
    precision: str
    log_offset: float
    is_corrected: bool
    """For the bias of the events' logarithms."""
    has_custom: bool
    """Whether any of its code is the user's."""
    fingerprint: Any
    """Of that code, as `Population.fingerprint` gives it."""
    events: list[Event]
    injections: list[str]
    injection_files: dict[str, list[str]]
    """The same paths, by the file that they are from."""
    reasons: list[str]
    """To distrust the result, which the input alone gives."""
    uncovered: list[str]
    """Likewise, that events lie where no injection does."""
    found: int
    generated: float
    years: float | None
    extent: dict[str, list[float]]
    """Of the found injections, by column."""
