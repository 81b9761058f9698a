"""A result, as posterior.nc holds it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import xarray as xr

from shardwise.errors import InputError
from shardwise.models.outcome import Section
from shardwise.types import Json


@dataclass(frozen=True)
class Stored:
    groups: dict[str, xr.Dataset]
    summary: Json
    sections: list[Section]
    details: Json

    @classmethod
    def of(cls, tree: xr.DataTree, path: Path) -> Self:
        """Arrays are read as they are needed, so `tree` must stay open."""
        if "report" not in tree.attrs:
            raise InputError(
                f"{path} is from shardwise 0.6 or earlier, which did not store all that the "
                "report needs. Run the analysis again."
            )
        report = json.loads(tree.attrs["report"])
        return cls(
            {name: node.to_dataset() for name, node in tree.children.items()},
            json.loads(tree.attrs["summary"]),
            [Section(**one) for one in report["sections"]],
            report["details"],
        )

    @property
    def labels(self) -> dict[str, str]:
        """The TeX of the parameters that have a symbol, with their units."""
        units = self.details.get("units", {})
        symbols = self.details["symbols"].items()
        return {n: rf"{one}\ [{units[n]}]" if n in units else one for n, one in symbols}

    @property
    def caveats(self) -> list[str]:
        return list(self.summary.get("caveats", []))
