"""The figures of a population paper."""

import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shardwise.gw.products import predictive
from shardwise.gw.products.distributions import middles
from shardwise.gw.products.inspection import Inspection
from shardwise.storage import FORMAT_VERSION, Arrays, Json

_SYMBOLS = {
    "mass_1": "m_1",
    "mass_ratio": "q",
    "a_1": "a_1",
    "a_2": "a_2",
    "cos_tilt_1": r"\cos\theta_1",
    "cos_tilt_2": r"\cos\theta_2",
    "chi_eff": r"\chi_\mathrm{eff}",
    "chi_p": r"\chi_\mathrm{p}",
    "redshift": "z",
}
_SECOND = {"a_2": "a_1", "cos_tilt_2": "cos_tilt_1"}
_BLUE, _ORANGE = "#0072B2", "#D55E00"
_OF_PARTS = "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
_PER_VOLUME = r"\mathrm{Gpc}^{-3}\,\mathrm{yr}^{-1}"

type Curves = dict[str, tuple[np.ndarray, np.ndarray]]
"""Each column's grid, and a curve on it for each draw."""


def save(figure: Figure, path: Path) -> None:
    metadata = {"Keywords": f"format_version {FORMAT_VERSION}", "CreationDate": None}
    figure.savefig(path, format="pdf", metadata=metadata)


def blank(text: str) -> Figure:
    figure = Figure()
    figure.text(0.5, 0.5, text, ha="center")
    return figure


def distributions(curves: Curves, as_rates: bool, extent: Json, parts: dict[str, Arrays]) -> Figure:
    """`parts` are each sub-population's part of some of the curves."""
    figure = Figure()
    for name, axes in _panels(figure, _distinct(curves)):
        grid, values = curves[name]
        _band(axes, grid, values, _BLUE)
        for at, (part, own) in enumerate(one for one in parts.items() if name in one[1]):
            median, colour = np.median(own[name], axis=0), _OF_PARTS[at % len(_OF_PARTS)]
            axes.plot(grid, median, "--", color=colour, label=part.replace("$", r"\$"))
        _shade(axes.axvspan, grid, extent.get(name))
        label = f"$p({_symbol(name)})$"
        if as_rates and name.startswith("mass"):
            unit = _PER_VOLUME + r"\,M_\odot^{-1}" * (name == "mass_1")
            label = rf"$\mathrm{{d}}R/\mathrm{{d}}{_symbol(name)}\ [{unit}]$"
        elif as_rates and name == "redshift":
            label = rf"$R(z)\ [{_PER_VOLUME}]$"
        axes.set(ylabel=label, xlim=(grid[0], grid[-1]))
        top = np.percentile(values, 95, axis=0).max()
        if name in ("mass_1", "redshift") and top > 0:
            least = top * 1e-5 if name == "mass_1" else np.percentile(values, 5, axis=0).min() / 2
            axes.set(yscale="log", ylim=(max(least, top * 1e-5), 2 * top))
        else:
            axes.set_ylim(bottom=0)
    for axes in [one for one in figure.axes if one.get_legend_handles_labels()[0]][:1]:
        axes.legend(frameon=False)
    return figure


def pairs(panels: list[tuple[Arrays, np.ndarray, np.ndarray]], extent: Json) -> Figure:
    """Each has its two columns' edges, their density, and the draws of the second's mean."""
    figure = Figure()
    firsts = [next(iter(edges)) for edges, _, _ in panels]
    for (x, axes), (edges, density, mean) in zip(_panels(figure, firsts), panels, strict=True):
        y = list(edges)[1]
        shown = np.log10(np.maximum(density / max(density.max(), 1e-300), 1e-4))
        axes.pcolormesh(*edges.values(), shown.T, cmap="Blues", vmin=-4, vmax=0.5, rasterized=True)
        is_known = np.isfinite(mean).mean(axis=0) > 0.5
        with warnings.catch_warnings(action="ignore"):
            low, median, high = np.nanpercentile(mean[:, is_known], [5, 50, 95], axis=0)
        centres = middles(edges[x])[is_known]
        axes.fill_between(centres, low, high, color=_ORANGE, alpha=0.3, linewidth=0)
        axes.plot(centres, median, color=_ORANGE)
        _shade(axes.axvspan, edges[x], extent.get(x))
        _shade(axes.axhspan, edges[y], extent.get(y))
        axes.set(ylabel=_label(y), xlim=edges[x][[0, -1]], ylim=edges[y][[0, -1]])
        for name, axis, scale in (
            (x, axes.xaxis, axes.set_xscale),
            (y, axes.yaxis, axes.set_yscale),
        ):
            if name == "mass_1":
                scale("log")
                axis.set_major_formatter("{x:g}")
                axis.set_minor_formatter("")
    return figure


def predictive_check(seen: Inspection) -> Figure:
    figure = Figure()
    for name, axes in _panels(figure, [n for n in seen.observed if n not in _SECOND]):
        grid = predictive.common_grid(seen.observed[name], seen.predicted[name])
        _band(axes, grid, predictive.cumulative(seen.predicted[name], grid), _BLUE, "predicted")
        _band(axes, grid, predictive.cumulative(seen.observed[name], grid), _ORANGE, "observed")
        axes.set(ylabel="share of detections below", ylim=(0, 1))
    figure.axes[0].legend(frameon=False)
    return figure


def _distinct(curves: Curves) -> list[str]:
    """The second body's spin is left out where it is as the first's."""

    def is_repeated(name: str) -> bool:
        first = curves.get(_SECOND.get(name, ""))
        return first is not None and np.allclose(first[1], curves[name][1], rtol=0.02, atol=0.01)

    return [name for name in curves if not is_repeated(name)]


def _symbol(name: str) -> str:
    return _SYMBOLS.get(name) or r"\mathrm{" + name.replace("_", r"\_") + "}"


def _label(name: str) -> str:
    return f"${_symbol(name)}" + r"\ [M_\odot]" * (name == "mass_1") + "$"


def _shade(span: Callable[..., object], grid: np.ndarray, covered: list[float] | None) -> None:
    for low, high in ((grid[0], covered[0]), (covered[1], grid[-1])) if covered else ():
        if low < high:
            span(low, high, color="0.5", alpha=0.25, linewidth=0)


def _panels(figure: Figure, shown: list[str]) -> Iterator[tuple[str, Axes]]:
    rows = -(-len(shown) // 3)
    figure.set_size_inches(10.5, 3 * rows)
    # Fixed margins, because a layout engine would draw everything twice more.
    figure.subplots_adjust(0.08, 0.19 / rows, 0.985, 1 - 0.04 / rows, wspace=0.33, hspace=0.28)
    for index, name in enumerate(shown, 1):
        axes = figure.add_subplot(rows, 3, index)
        axes.set_xlabel(_label(name))
        yield name, axes


def _band(axes: Axes, grid: np.ndarray, curves: np.ndarray, colour: str, label: str = "") -> None:
    low, median, high = np.percentile(curves, [5, 50, 95], axis=0)
    axes.fill_between(grid, low, high, color=colour, alpha=0.25, linewidth=0)
    axes.plot(grid, median, color=colour, label=label)
