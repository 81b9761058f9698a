"""The models by name that assume no shape: B-splines, and a binned field."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from pydantic import Field, ValidationError

from shardwise import populations
from shardwise.errors import InputError, suggest
from shardwise.io.config import Prior, Section
from shardwise.io.config.base import Count, Finite
from shardwise.models.gw.columns import RANGES, SPINS
from shardwise.models.gw.components.base import Component, Maker, Range
from shardwise.populations.shapes import Dataset
from shardwise.types import Parameters

_MASSES = 3.0, 100.0  # where the other models end, as do the injections of O3
_LOGARITHMIC = ("mass_1", "mass_2")


class _Arguments(Section):
    cells: dict[str, Count] = Field({}, max_length=4)
    ranges: dict[str, tuple[Finite, Finite]] = {}


class _Flexible(Component):
    """Masses are spaced in their logarithm, and the other columns evenly."""

    has_sites = True
    cells: dict[str, int]
    fewest = 2

    @property
    def labels(self) -> list[str]:
        return [self.key]

    def read(self, cells: dict[str, int]) -> None:
        where = f"`gw.arguments.{self.key}`"
        try:
            given = _Arguments(**self.arguments)
        except ValidationError as error:
            raise InputError(
                f"{where}: {error.errors()[0]['msg']}. {self.name} takes `cells`, with a count for "
                "each column, and `ranges`, with two ends for each."
            ) from None
        self.cells = given.cells or cells
        known = (
            RANGES | dict.fromkeys(_LOGARITHMIC, _MASSES) | {"redshift": (0, self.settings.z_max)}
        )
        known |= {name: one.ends for name, one in self.settings.columns.items()}
        self.ranges: dict[str, Range] = known | given.ranges
        for name, count in self.cells.items():
            if name not in self.ranges:
                raise InputError(f"{where}: '{name}' has no range. {suggest(name, self.ranges)}")
            low, high = self.ranges[name]
            floor = 0 if name in _LOGARITHMIC else -np.inf
            if not (self.fewest <= count <= 1000 and floor < low < high):
                raise InputError(
                    f"{where}: give `{name}` from {self.fewest} to 1,000 cells, and a range that "
                    "rises, from above 0 for a mass."
                )
        for name in given.ranges.keys() - self.cells.keys() - {"mass_1"}:
            raise InputError(f"{where}: `{name}` has a range and no cells. Give both, or neither.")
        if self.key == "mass":
            self.masses = self.ranges["mass_1"]
            if "mass_1" not in self.cells:
                raise InputError(f"{where}: a mass model needs cells of `mass_1`. Add them.")
        self.describes = tuple(name for name in self.cells if name in (*SPINS, "chi_eff", "chi_p"))

    def axis(self, dataset: Dataset, name: str, like: str = "") -> tuple[Any, float, float]:
        """The samples' places, and its ends."""
        low, high = self.ranges[like or name]
        if name in _LOGARITHMIC:
            return jnp.log(dataset[name]), np.log(low), np.log(high)
        return dataset[name], low, high

    def in_our_measure(self, dataset: Dataset, found: Any) -> Any:
        """From a density in the logarithms of the masses. The lighter has the heavier's floor."""
        if self.key != "mass":
            return found
        mass, ratio = dataset["mass_1"], dataset["mass_ratio"]
        found -= jnp.log(mass * ratio if "mass_2" in self.cells else mass)
        lightest = self.ranges["mass_2" if "mass_2" in self.cells else "mass_1"][0]
        return jnp.where(mass * ratio >= lightest, found, -jnp.inf)


class _BSplines(_Flexible):
    """The log-density of each column is a cubic B-spline (Edelman, Farr & Doctor 2023).

    Its coefficients are a random walk about a slope. The second body's spin has the first's curve,
    unless it has cells of its own.
    """

    fewest = 1
    CELLS = {
        "mass": {"mass_1": 28, "mass_ratio": 8},
        "spin": {"a_1": 7, "cos_tilt_1": 5},
        "redshift": {"redshift": 7},
    }
    CHANGE = {"mass_1": 3.0}
    SLOPES = {"mass_1": (-2.0, 2.0), "mass_ratio": (2.0, 3.0), "redshift": (1.5, 1.5)}
    """The prior's mean and width, per unit of the axis. Others have none."""

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.read(self.CELLS[self.key])
        self.curves = {name: name for name in self.cells}
        for first, second in (SPINS[:2], SPINS[2:]):
            if first in self.cells:
                self.curves.setdefault(second, first)
        self.describes = tuple(name for name in self.curves if name in (*self.describes, *SPINS))
        self.priors = {
            f"{name}_slope": Prior(normal=self.SLOPES[name])
            for name in self.cells
            if name in self.SLOPES
        }

    def log_rate(self, point: Parameters, dataset: Dataset) -> Any:
        coefficients = {
            name: populations.smooth_coefficients(name, count + 3, self.CHANGE.get(name, 1.5))
            for name, count in self.cells.items()
        }
        found: Any = 0.0
        for name, like in self.curves.items():
            x, low, high = self.axis(dataset, name, like)
            curve = populations.b_spline(x, coefficients[like], low, high)
            if like in self.SLOPES:
                curve += point[f"{like}_slope"] * x
            found += jnp.where((x >= low) & (x <= high), curve, -jnp.inf)
        return self.in_our_measure(dataset, found)


class _Field(_Flexible):
    """A log-rate that is constant within each bin, with an ICAR prior (Heinzel et al. 2025).

    As a mass model with bins of the heavier mass alone, it has a power law in the mass ratio.
    """

    CELLS = {
        "mass": {"mass_1": 50, "mass_2": 50},
        "spin": {"chi_eff": 40},
        "redshift": {"redshift": 20},
    }

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.read(self.CELLS[self.key])
        self.field = f"{self.key}_field"
        self.needs_ratio = self.key == "mass" and not self.cells.keys() & {"mass_ratio", "mass_2"}
        self.priors = {f"{self.field}_scale": Prior(log_uniform=(0.05, 5))}
        self.priors |= {"beta": Prior(uniform=(-2, 7))} if self.needs_ratio else {}

    def log_rate(self, point: Parameters, dataset: Dataset) -> Any:
        field = populations.icar(self.field, [*self.cells.values()], point[f"{self.field}_scale"])
        found = populations.binned(field, *(self.axis(dataset, name) for name in self.cells))
        if self.needs_ratio:
            found += populations.mass_ratio(dataset, point["beta"], self.ranges["mass_1"][0])
        return self.in_our_measure(dataset, found)


MODELS: dict[str, Maker] = {"b_splines": _BSplines, "binned_field": _Field}
