"""The figures of a population paper."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shardwise.gw.products import predictive
from shardwise.gw.products.inspection import Inspection

_SYMBOLS = {
    "mass_1": "m_1",
    "mass_ratio": "q",
    "a_1": "a_1",
    "cos_tilt_1": r"\cos\theta_1",
    "chi_eff": r"\chi_\mathrm{eff}",
    "chi_p": r"\chi_\mathrm{p}",
    "redshift": "z",
}
_BLUE, _ORANGE = "#0072B2", "#D55E00"
_PER_VOLUME = r"\mathrm{Gpc}^{-3}\,\mathrm{yr}^{-1}"

type Curves = dict[str, tuple[np.ndarray, np.ndarray]]
"""Each column's grid, and a curve on it for each draw."""


def distributions(curves: Curves, as_rates: bool) -> Figure:
    figure = Figure()
    for name, axes in _panels(figure, list(curves)):
        grid, values = curves[name]
        _band(axes, grid, values, _BLUE)
        label = f"$p({_SYMBOLS[name]})$"
        if as_rates and name.startswith("mass"):
            unit = _PER_VOLUME + r"\,M_\odot^{-1}" * (name == "mass_1")
            label = rf"$\mathrm{{d}}R/\mathrm{{d}}{_SYMBOLS[name]}\ [{unit}]$"
        elif as_rates and name == "redshift":
            label = rf"$R(z)\ [{_PER_VOLUME}]$"
        axes.set(ylabel=label, xlim=(grid[0], grid[-1]))
        top = np.percentile(values, 95, axis=0).max()
        if name in ("mass_1", "redshift") and top > 0:
            least = top * 1e-5 if name == "mass_1" else np.percentile(values, 5, axis=0).min() / 2
            axes.set(yscale="log", ylim=(max(least, top * 1e-5), 2 * top))
        else:
            axes.set_ylim(bottom=0)
    return figure


def predictive_check(seen: Inspection) -> Figure:
    figure = Figure()
    for name, axes in _panels(figure, list(seen.observed)):
        grid = predictive.common_grid(seen.observed[name], seen.predicted[name])
        _band(axes, grid, predictive.cumulative(seen.predicted[name], grid), _BLUE, "predicted")
        _band(axes, grid, predictive.cumulative(seen.observed[name], grid), _ORANGE, "observed")
        axes.set(ylabel="share of detections below", ylim=(0, 1))
    figure.axes[0].legend(frameon=False)
    return figure


def _panels(figure: Figure, names: list[str]) -> Iterator[tuple[str, Axes]]:
    shown = [name for name in _SYMBOLS if name in names]
    rows = -(-len(shown) // 3)
    figure.set_size_inches(10.5, 3 * rows)
    # Fixed margins, because a layout engine would draw everything twice more.
    figure.subplots_adjust(0.08, 0.19 / rows, 0.985, 1 - 0.04 / rows, wspace=0.33, hspace=0.28)
    for index, name in enumerate(shown, 1):
        axes = figure.add_subplot(rows, 3, index)
        axes.set_xlabel(f"${_SYMBOLS[name]}" + r"\ [M_\odot]" * (name == "mass_1") + "$")
        yield name, axes


def _band(axes: Axes, grid: np.ndarray, curves: np.ndarray, colour: str, label: str = "") -> None:
    low, median, high = np.percentile(curves, [5, 50, 95], axis=0)
    axes.fill_between(grid, low, high, color=colour, alpha=0.25, linewidth=0)
    axes.plot(grid, median, color=colour, label=label)
