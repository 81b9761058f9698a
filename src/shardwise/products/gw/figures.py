"""The figures of a population paper."""

import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, MultipleLocator, NullLocator

from shardwise.models.gw import symbols
from shardwise.numerics import predictive
from shardwise.products.stored import Stored
from shardwise.products.style import BLUE, ORANGE, as_text

_SECOND = {"a_2": "a_1", "cos_tilt_2": "cos_tilt_1"}
COLOURS = BLUE, ORANGE, "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"
_MASSES = "mass_1", "mass_2"
_DECADES, _BAND_SMOOTHING = np.linspace(-4, 0, 17), 0.045
_PER_VOLUME = r"\mathrm{Gpc}^{-3}\,\mathrm{yr}^{-1}"

type Curves = dict[str, tuple[np.ndarray, np.ndarray]]
"""Each column's grid, and a curve on it for each draw."""


def curves_in(group: xr.Dataset) -> Curves:
    """Of the group `curves`."""
    return {str(one.dims[1]): (group[one.dims[1]].values, one.values) for one in group.values()}


def distributions(result: Stored) -> Figure:
    whole, parts = result.groups["distributions"], result.groups.get("subpopulations", xr.Dataset())
    curves = curves_in(result.groups["curves"].load().sel(draw=whole["catalogue"].values))
    figure, prior, as_rates = Figure(), result.details["prior_bands"], "rates" in result.groups
    for name, axes in _panels(figure, _distinct(curves)):
        grid, values = curves[name]
        _band(axes, grid, values, BLUE, "median and 90%")
        axes.plot(grid, values.mean(axis=0), "-.", color="black", linewidth=0.7, label="mean")
        if name in prior:
            ends = _smooth(np.array(prior[name]), _is_logarithmic(name, as_rates)).T
            axes.plot(grid, ends, ":", color="0.35", linewidth=1, label=["prior, 90%", ""])
        for at, part in enumerate(parts.get(f"p_{name}", [])):
            share = part.values / np.maximum(whole[f"p_{name}"].values, 1e-37)
            label, colour = as_text(part["subpopulation"].item()), COLOURS[1 + at % 6]
            is_minor = parts["share"][at].median() < 0.5  # else its band would muddy the whole's
            _band(axes, grid, values * share, colour, f" {label}", "--", 0.2 if is_minor else 0)
        _shade(axes.axvspan, grid, result.details["extent"].get(name))
        _frame(axes, name, [curves[name]], as_rates)
    _legend(figure)
    return figure


def overlaid(results: dict[str, Curves], as_rates: bool) -> Figure:
    figure, order = Figure(), list(symbols.COLUMNS)
    names = dict.fromkeys(name for curves in results.values() for name in _distinct(curves))
    shown = sorted(names, key=lambda name: order.index(name) if name in order else len(order))
    for name, axes in _panels(figure, shown):
        for (label, curves), colour in zip(results.items(), COLOURS, strict=False):
            if name in curves:
                _band(axes, *curves[name], colour, f" {as_text(label)}")
        _frame(axes, name, [one[name] for one in results.values() if name in one], as_rates)
    _legend(figure)
    return figure


def _frame(
    axes: Axes, name: str, drawn: list[tuple[np.ndarray, np.ndarray]], as_rates: bool
) -> None:
    label = f"$p({_symbol(name)})" + (r"\ [M_\odot^{-1}]$" if name in _MASSES else "$")
    if as_rates and name in (*_MASSES, "mass_ratio"):
        unit = _PER_VOLUME + (r"\,M_\odot^{-1}" if name in _MASSES else "")
        label = rf"$\mathrm{{d}}R/\mathrm{{d}}{_symbol(name)}\ [{unit}]$"
    elif as_rates and name == "redshift":
        label = rf"$R(z)\ [{_PER_VOLUME}]$"
    grids = np.concatenate([grid for grid, _ in drawn])
    low, high = np.hstack([np.percentile(values, [5, 95], axis=0) for _, values in drawn])
    top = np.nan_to_num(high).max()
    if name in _MASSES:
        grids = grids[(grids > 0) & (high > top * 1e-5)] if top > 0 else grids[grids > 0]
        _logarithmic(axes.xaxis, axes.set_xscale)
        ends = grids.min() / 1.1, grids.max() * 1.1
    else:  # the grids are of the cells' middles
        half = abs(grids[1] - grids[0]) / 2 + 1e-9
        ends = grids.min() - half, grids.max() + half
    axes.set(ylabel=label, xlim=ends)
    if _is_logarithmic(name, as_rates) and top > 0:
        least = {"redshift": np.nan_to_num(low).min() / 2, "mass_ratio": top * 1e-3}.get(name, 0)
        axes.set(yscale="log", ylim=(max(least, top * 1e-5), 2 * top))
        if name in _MASSES:  # over five decades, they take longer than all the rest
            axes.yaxis.set_minor_locator(NullLocator())
    else:
        axes.set_ylim(0, 1.15 * top or 1)


def _is_logarithmic(name: str, as_rates: bool) -> bool:
    return name in (*_MASSES, "redshift") or (as_rates and name == "mass_ratio")


@np.errstate(all="ignore")
def _smooth(band: np.ndarray, in_logarithm: bool) -> np.ndarray:
    """The quantiles of a few hundred curves are ragged. This fits a line near each point."""
    values = np.log(band) if in_logarithm else band
    is_known, places = np.isfinite(values), np.linspace(0, 1, band.shape[1])
    apart = places - places[:, None]
    kernel = np.exp(-((apart / _BAND_SMOOTHING) ** 2) / 2)
    s0, s1, s2 = (is_known @ (kernel * apart**power).T for power in range(3))
    t0, t1 = (np.where(is_known, values, 0) @ (kernel * apart**power).T for power in range(2))
    found = np.where(is_known, (s2 * t0 - s1 * t1) / (s0 * s2 - s1**2), np.nan)
    return np.exp(found) if in_logarithm else found.clip(0)


def _logarithmic(axis: Any, scale: Callable[[str], object]) -> None:
    scale("log")
    axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_locator(NullLocator())


def _legend(figure: Figure) -> None:
    """Above the panels. A label begins with a space if a user's `_` could hide it."""
    pairs = (zip(*axes.get_legend_handles_labels(), strict=True) for axes in figure.axes)
    lines = {label.strip(): line for own in pairs for line, label in own}
    height = figure.get_figheight() + 0.3 * -(-len(lines) // 5)
    shrink, place = figure.get_figheight() / height, figure.subplotpars
    figure.set_figheight(height)
    figure.subplots_adjust(bottom=place.bottom * shrink, top=place.top * shrink)
    labels = [f" {label}" for label in lines]
    figure.legend(list(lines.values()), labels, loc="upper center", ncols=5, frameon=False)


def pairs(result: Stored) -> Figure:
    """Each pair's median density, and the mean of the second column given the first."""
    figure, joint, extent = Figure(), result.groups["joint"], result.details["extent"]
    names = result.details["pairs"]
    for (x, axes), (_, y) in zip(_panels(figure, [x for x, _ in names], 0.7), names, strict=True):
        edges = {name: joint[name].attrs["edges"] for name in (x, y)}
        density, mean = joint[f"p_{x}_{y}"].values[1], joint[f"mean_{y}_given_{x}"].values
        top = np.ceil(4 * np.log10(max(density.max(), 1e-300))) / 4
        shown = np.log10(np.maximum(density, 10 ** (top - 5))).T
        drawn = axes.contourf(
            joint[x], joint[y], shown, top + _DECADES, cmap="Blues", vmax=top + 0.5
        )
        unit = r"\ [M_\odot^{-1}]" if "mass_1" in (x, y) else ""
        bar = axes.inset_axes((0, 1.03, 1, 0.05))
        label = rf"$\log_{{10}}\,p({_symbol(x)}, {_symbol(y)}){unit}$"
        figure.colorbar(drawn, bar, location="top", ticks=MultipleLocator(1), label=label)
        is_known = np.isfinite(mean).mean(axis=0) > 0.5
        with warnings.catch_warnings(action="ignore"):
            low, median, high = np.nanpercentile(mean[:, is_known], [5, 50, 95], axis=0)
        centres = joint[x].values[is_known]
        axes.fill_between(centres, low, high, color=ORANGE, alpha=0.3, linewidth=0)
        axes.plot(centres, median, color=ORANGE)
        _shade(axes.axvspan, edges[x], extent.get(x))
        _shade(axes.axhspan, edges[y], extent.get(y))
        axes.set(ylabel=_label(y), xlim=edges[x][[0, -1]], ylim=edges[y][[0, -1]])
        for name, axis, scale in (
            (x, axes.xaxis, axes.set_xscale),
            (y, axes.yaxis, axes.set_yscale),
        ):
            if name == "mass_1":
                _logarithmic(axis, scale)
    return figure


def predictive_check(result: Stored) -> Figure:
    figure, columns = Figure(), [str(name) for name in result.groups["predicted"]]
    for name, axes in _panels(figure, [n for n in columns if n not in _SECOND]):
        observed, predicted = (result.groups[one][name].values for one in ("events", "predicted"))
        grid = predictive.common_grid(observed, predicted)
        _band(axes, grid, predictive.cumulative(predicted, grid), BLUE, "predicted")
        _band(axes, grid, predictive.cumulative(observed, grid), ORANGE, "observed")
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
    return symbols.COLUMNS.get(name) or r"\mathrm{" + name.replace("_", r"\_") + "}"


def _label(name: str) -> str:
    return rf"${_symbol(name)}\ [M_\odot]$" if name in _MASSES else f"${_symbol(name)}$"


def _shade(span: Callable[..., object], grid: np.ndarray, covered: list[float] | None) -> None:
    for low, high in ((grid[0], covered[0]), (covered[1], grid[-1])) if covered else ():
        if low < high:
            span(low, high, color="0.5", alpha=0.25, linewidth=0)


def _panels(figure: Figure, shown: list[str], above: float = 0) -> Iterator[tuple[str, Axes]]:
    """`above` each are so many inches more."""
    rows, columns = -(-len(shown) // 3), min(len(shown), 3)
    figure.set_size_inches(width := 3.5 * columns + 0.05, height := (3 + above) * rows)
    # Fixed margins, because a layout engine would draw everything twice more.
    margins = 0.85 / width, 0.57 / height, 1 - 0.2 / width, 1 - (0.12 + above) / height
    figure.subplots_adjust(*margins, wspace=0.35, hspace=0.28 + above / 2.3)
    for index, name in enumerate(shown, 1):
        axes = figure.add_subplot(rows, columns, index)
        axes.set_xlabel(_label(name))
        axes.xaxis.set_label_coords(0.5, -0.12)  # so that no tick is measured to place it
        yield name, axes


def _band(
    axes: Axes,
    grid: np.ndarray,
    curves: np.ndarray,
    colour: str,
    label: str = "",
    line: str = "-",
    alpha: float = 0.25,
) -> None:
    low, median, high = np.percentile(curves, [5, 50, 95], axis=0)
    axes.fill_between(grid, low, high, color=colour, alpha=alpha, linewidth=0)
    axes.plot(grid, median, line, color=colour, label=label)
