"""The form in which each kind of result reaches the writers."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwise.models.names import group_names, stored_name
from shardwise.types import Arrays, Json

if TYPE_CHECKING:
    import xarray as xr

RESTART_GROUP = "restart"
"""The group of posterior.nc with draws in the unconstrained space."""

type Table = list[list[Any]]
"""A header, and then rows."""


@dataclass(frozen=True)
class Section:
    """A part of the report."""

    title: str
    paragraphs: list[str]
    figure: str | None = None
    """The name of one that `products` draws from the stored groups."""
    table: Table | None = None


@dataclass
class Outcome:
    groups: dict[str, "xr.Dataset"] = field(default_factory=dict)
    summary: Json = field(default_factory=dict)
    """Entries for summary.json."""
    reasons: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)
    details: Json = field(default_factory=dict)
    """What else the figures and tables need. It is stored with the sections."""

    def extend(self, other: "Outcome") -> None:
        self.groups |= other.groups
        self.summary |= other.summary
        self.reasons += other.reasons
        self.warnings += other.warnings
        self.notes += other.notes
        self.sections += other.sections
        self.details |= other.details


def describe(draws: np.ndarray) -> Json:
    """Along the first axis."""
    own = np.ascontiguousarray(draws.T, float)
    low, median, high = np.percentile(own, [5, 50, 95], axis=-1)
    return {"mean": own.mean(-1), "sd": own.std(-1), "q05": low, "median": median, "q95": high}


def dataset(values: Arrays, leading: tuple[str, ...], **coords: Any) -> "xr.Dataset":
    """Variables with ArviZ's dimension names: `leading`, then `NAME_dim_0` and so on."""
    import xarray as xr  # slow to import

    variables = {}
    for site, array in values.items():
        name = stored_name(site)
        own = [f"{name}_dim_{axis}" for axis in range(array.ndim - len(leading))]
        variables[name] = ([*leading, *own], array, {"site": site} if site != name else {})
    sizes = {
        dim: size
        for dims, array, _ in variables.values()
        for dim, size in zip(dims, array.shape, strict=True)
    }
    return xr.Dataset(variables, {dim: np.arange(size) for dim, size in sizes.items()} | coords)


def as_chains(values: Arrays, chains: int = 1) -> "xr.Dataset":
    """From draws that lie one chain after another."""
    shaped = {n: v.reshape(chains, len(v) // chains, *v.shape[1:]) for n, v in values.items()}
    return dataset(shaped, ("chain", "draw"))


def effects_group(mean: Arrays, sd: Arrays) -> "xr.Dataset":
    """`NAME_mean` and `NAME_sd`, along the dimensions that each site has in `posterior`."""
    first, second = (
        dataset(own, ()).rename({stored_name(n): f"{stored_name(n)}_{suffix}" for n in own})
        for suffix, own in (("mean", mean), ("sd", sd))
    )
    return first.assign(second)


def log_prior_group(terms: Arrays, chains: int) -> "xr.Dataset":
    return as_chains({name: terms[site] for site, name in group_names(terms).items()}, chains)


def element_names(name: str, shape: tuple[int, ...], first: int = 0) -> list[str]:
    """`beta[0]`, `beta[1]`, … in the order of the flattened array."""
    indices = [",".join(str(i + first) for i in index) for index in np.ndindex(*shape)]
    return [f"{name}[{index}]" if shape else name for index in indices]


def scalar_columns(draws: "xr.Dataset") -> Arrays:
    """One column of all draws for each element of each variable."""
    columns: Arrays = {}
    for name, variable in draws.items():
        names = element_names(str(name), variable.shape[2:])
        columns |= dict(zip(names, variable.values.reshape(-1, len(names)).T, strict=True))
    return columns


def listing(items: list[str] | list[int], most: int = 8) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return ", ".join(map(str, items[:most])) + more
