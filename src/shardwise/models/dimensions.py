"""Names and labels for the axes of parameters, in place of `NAME_dim_0` and its numbers."""

from dataclasses import dataclass, field
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from shardwise.models.names import stored_name

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True)
class Dimensions:
    dims: dict[str, list[str | None]] = field(default_factory=dict)
    """By site. An axis without a name keeps the usual one."""
    coords: dict[str, list[str]] = field(default_factory=dict)

    def applied(self, group: "xr.Dataset") -> "xr.Dataset":
        import xarray as xr

        renamed = {
            f"{stored_name(site)}_dim_{axis}": name
            for site, names in self.dims.items()
            for axis, name in enumerate(names)
            if name
        }
        if renamed.keys().isdisjoint(group.dims):
            return group
        variables = {
            name: ([renamed.get(str(dim), dim) for dim in one.dims], one.values, one.attrs)
            for name, one in group.items()
        }
        coords = {renamed.get(str(name), name): one.values for name, one in group.coords.items()}
        coords |= {n: np.array(one, dtype=object) for n, one in self.coords.items() if n in coords}
        return xr.Dataset(variables, coords, group.attrs)


def element_labels(draws: "xr.Dataset") -> list[str]:
    """Such as `effect[Hennepin]`, in the order of `scalar_columns`."""
    return [
        f"{name}[{','.join(labels)}]" if labels else str(name)
        for name, variable in draws.items()
        for labels in product(*(map(str, variable[dim].values) for dim in variable.dims[2:]))
    ]
