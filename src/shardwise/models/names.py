"""The names of a model's sites in the results."""

import re
import unicodedata
from collections.abc import Iterable

_NETCDF_NAME = r"(?!_nc4_non_coord_)[\w\x80-\U0010ffff][^\x00-\x1f\x7f]*(?<! )"
_MOST_BYTES = 240  # netCDF's 255, less room for `_dim_N`


def stored_name(site: str) -> str:
    """NumPyro's scopes use a slash, which netCDF reserves."""
    return site.replace("/", ".")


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
