"""The names of a model's sites in the results. One that would not survive there is refused."""

import re
import unicodedata
from collections.abc import Iterable
from typing import TYPE_CHECKING

from shardwise.errors import InputError
from shardwise.io.config import Config
from shardwise.io.text import fold

if TYPE_CHECKING:
    from shardwise.models.description import Description

_NETCDF_NAME = r"(?!_nc4_non_coord_)[\w\x80-\U0010ffff][^\x00-\x1f\x7f]*(?<! )"
_MOST_BYTES = 240  # netCDF's 255, less room for `_dim_N`

type Shapes = dict[str, list[int] | None]
"""Each site's shape, where it is known before the run."""


def stored_name(site: str) -> str:
    """NumPyro's scopes use a slash, which netCDF reserves."""
    return site.replace("/", ".")


def require_storable(config: Config, description: "Description") -> None:
    if description.fits:
        _require_in_group(config.model, description.fits.sites, ("chain", "draw", "dataset"))
    if not description.fits or config.population:
        sites: Shapes = dict.fromkeys(description.derived) | description.parameters
        source = config.population or config.model or "The model"
        _require_in_group(source, sites, ("chain", "draw", "sample"))


def require_distinct_columns(description: "Description") -> None:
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


def unfit(site: object) -> str | None:
    if not isinstance(site, str):
        return "is not text"
    if not re.fullmatch(_NETCDF_NAME, stored_name(site)) or re.search("[\ud800-\udfff]", site):
        return (
            "cannot be stored in posterior.nc, where a name starts with a letter, digit or _, "
            "does not end in a space, and holds no control character"
        )
    if len(site.encode()) > _MOST_BYTES:
        return f"is longer than the {_MOST_BYTES} bytes that posterior.nc can store"
    if not unicodedata.is_normalized("NFC", site):
        return "would be changed by netCDF, which stores Unicode's composed form (NFC)"
    return None


def group_names(sites: Iterable[str]) -> dict[str, str]:
    """For observed sites and factors, which are not worth a refusal. An unfit one is numbered."""
    found: dict[str, str] = {}
    for number, site in enumerate(sites):
        name = stored_name(site)
        is_taken = name in ("chain", "draw", "row", *found.values()) or "_dim_" in name
        found[site] = f"site_{number}" if is_taken or unfit(site) else name
    return found
