"""Refuse a site whose name would not survive in the results."""

import re

from shardwise.errors import InputError
from shardwise.io.config import Config
from shardwise.io.text import fold
from shardwise.models.description import Description
from shardwise.models.names import stored_name, unfit

type Shapes = dict[str, list[int] | None]
"""Each site's shape, where it is known before the run."""


def require_storable(config: Config, description: Description) -> None:
    if description.fits:
        _require_in_group(config.model, description.fits.sites, ("chain", "draw", "dataset"))
    if not description.fits or config.population:
        sites: Shapes = dict.fromkeys(description.derived) | description.parameters
        source = config.population or config.model or "The model"
        _require_in_group(source, sites, ("chain", "draw", "sample"))


def require_distinct_columns(description: Description) -> None:
    """For `loglike`, which puts its values beside the parameters."""
    for name, shape in description.parameters.items():
        if not shape and fold(name) in description.loglike:
            raise InputError(
                f"The parameter '{name}' has the name of a column that `loglike` adds. Rename it."
            )


def _require_in_group(source: str | None, sites: Shapes, dimensions: tuple[str, ...]) -> None:
    stored: dict[str, str] = {}
    for site in sites:
        if problem := unfit(site):
            raise InputError(f"{source}: the site name {site!r:.300} {problem}. Rename the site.")
        if (other := stored.setdefault(stored_name(site), site)) != site:
            raise InputError(
                f"{source}: the sites '{other}' and '{site}' would share a name in posterior.nc, "
                "where a / becomes a dot. Rename one."
            )
    for name, site in stored.items():
        taken = "a dimension of posterior.nc" if name in dimensions else None
        if (axis := re.fullmatch(r"(.*)_dim_(\d+)", name)) and axis[1] in stored:
            shape = sites[stored[axis[1]]]
            if shape is None or int(axis[2]) < len(shape):
                taken = f"a dimension of '{stored[axis[1]]}' in posterior.nc"
        element = re.fullmatch(r"(.*)\[[\d,]+\]", name)
        if element and element[1] in stored and sites[stored[element[1]]] not in ([], ()):
            taken = f"an element of '{stored[element[1]]}' in summary.json"
        if taken:
            raise InputError(f"{source}: the site '{site}' has the name of {taken}. Rename it.")
