"""The posterior in pictures: a corner plot for each group of parameters, intervals for arrays."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.collections import LineCollection, PathCollection
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.ticker import MaxNLocator

from shardwise.models.dimensions import element_labels
from shardwise.products.stored import Stored
from shardwise.products.style import BLUE, as_text
from shardwise.types import Arrays

MOST_FIGURES = 12
_MOST_IN_CORNER, _LONGEST_IN_CORNER, _MOST_LABELLED = 13, 6, 50
_PANEL, _EDGES = 0.94, np.linspace(0, 1, 49)
_SMOOTHING = 1.6  # times the variance that Scott's rule gives a kernel
_CENTRES, _LEAST_ISLAND = (_EDGES[1:] + _EDGES[:-1]) / 2, 0.02


def by_group(result: Stored) -> dict[str, Figure]:
    """By title."""
    if not result.summary.get("parameters"):
        return {}
    return dict(islice(_figures(result), MOST_FIGURES))


def _figures(result: Stored) -> Iterator[tuple[str, Figure]]:
    posterior, truth = result.groups["posterior"], result.summary.get("truth", {})
    named, symbols = result.details["groups"], result.labels
    titles = {name: title for title, names in named.items() for name in names}
    groups: dict[str, Arrays] = {title: {} for title in named}
    arrays, other = [], "other parameters" if titles else "parameters"
    for name, variable in posterior.items():
        labels = element_labels(posterior[[name]])
        if len(labels) > _LONGEST_IN_CORNER:
            arrays.append((str(name), labels))
            continue
        own = groups.setdefault(titles.get(str(name), other), {})
        columns = variable.values.reshape(-1, len(labels)).T.astype(float)
        own |= {label: one for label, one in zip(labels, columns, strict=True) if np.ptp(one) > 0}
    for title, columns_of in ((title, one) for title, one in groups.items() if one):
        parts = np.array_split(np.arange(len(columns_of)), -(-len(columns_of) // _MOST_IN_CORNER))
        for number, part in enumerate(parts, 1):
            shown = dict(islice(columns_of.items(), part[0], part[-1] + 1))
            yield f"{title}, {number}" if len(parts) > 1 else title, corner(shown, truth, symbols)
    for name, labels in arrays:
        figures = [result.summary["parameters"][label] for label in labels]
        ends = np.array([[one[key] for one in figures] for key in ("q05", "median", "q95")])
        yield f"{name}, by element", intervals(name, labels, ends)


def intervals(name: str, labels: list[str], ends: np.ndarray) -> Figure:
    """`ends` are the 5%, 50% and 95% quantiles of each element."""
    inner = [as_text(label[len(name) + 1 : -1][:18]) for label in labels]
    is_named, is_few = inner[:2] != ["0", "1"], len(labels) <= _MOST_LABELLED
    figure, places = Figure(figsize=(8, 3.4)), np.arange(len(labels))
    axes = figure.add_axes(
        (0.1, 0.32, 0.88, 0.64) if is_named and is_few else (0.1, 0.16, 0.88, 0.8)
    )
    axes.vlines(
        places, ends[0], ends[2], color=BLUE, alpha=0.5, linewidth=min(200 / len(labels), 2)
    )
    axes.plot(places, ends[1], ".", color=BLUE, markersize=6 if is_few else 1.5)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    if is_named and is_few:
        axes.set_xticks(places, inner, rotation=90, fontsize=8)
    axes.set(ylabel=as_text(name), xlabel="" if is_named and is_few else "element")
    return figure


def corner(draws: Arrays, truth: dict[str, float], symbols: dict[str, str]) -> Figure:
    """All panels are squares of one set of axes, which draws far faster than a set for each."""
    names, count = list(draws), len(draws)
    side = max(3.6, 1.05 * count + 1)
    figure = Figure(figsize=(side, side))
    axes = figure.add_axes((0.9 / side, 0.9 / side, 0.98 - 0.9 / side, 0.98 - 0.9 / side))
    spans = {name: span(draws[name]) for name in names}

    def within(name: str, values: Any) -> np.ndarray:
        """From 0 to 1 across a panel."""
        return (np.asarray(values, float) - spans[name][0]) / np.ptp(spans[name])

    lines: dict[str, list[np.ndarray]] = {"grey": [], BLUE: [], "black": []}
    filled = []
    for row, column in zip(*np.tril_indices(count), strict=True):
        x, y = names[column], names[row]
        pair = within(x, draws[x]), within(y, draws[y])
        marks = [[[within(x, truth[x]), end] for end in (0, 1)]] if x in truth else []
        marks += [[[end, within(y, truth[y])] for end in (0, 1)]] if y in truth and x != y else []
        place, levels = [column, count - 1 - row], [] if x == y else _contours(*pair)
        filled += [Path(_PANEL * one + place) for level in levels for one in level]
        own = {
            "grey": [np.array([[0, 0], [0, 1], [1, 1], [1, 0], [0, 0]])],
            BLUE: [_marginal(pair[0])] if x == y else [one for level in levels for one in level],
            "black": [one for one in np.array(marks) if np.all((one >= 0) & (one <= 1))],
        }
        for colour, paths in own.items():
            lines[colour] += [_PANEL * path + place for path in paths]
    axes.add_collection(PathCollection(filled, facecolors=BLUE, alpha=0.22, linewidths=0))
    for colour, paths in lines.items():
        axes.add_collection(LineCollection(paths, colors=colour, linewidths=0.9))

    axes.set(xlim=(-0.01, count), ylim=(-0.01, count), frame_on=False)
    for axis, shown in ((axes.xaxis, names), (axes.yaxis, names[:0:-1])):
        ticks = {
            at + _PANEL * float(within(name, value)): f"{value:.7g}".replace("-", "−")
            for at, name in enumerate(shown)
            for value in MaxNLocator(3).tick_values(*spans[name])
            if 0.05 < within(name, value) < 0.95
        }
        axis.set_ticks(list(ticks), list(ticks.values()), fontsize=8, rotation=45)
        middles = np.arange(len(shown)) + _PANEL / 2 + 1e-3  # a major tick would hide it
        labels = [f"${symbols[name]}$" if name in symbols else as_text(name) for name in shown]
        size, turn = 11 if symbols.keys() >= {*names} else 9, 90 if axis is axes.yaxis else 0
        axis.set_ticks(middles, labels, minor=True, fontsize=size, rotation=turn)
        axis.set_tick_params(which="minor", length=0, pad=40)
    for label in axes.get_yticklabels(minor=True):
        label.set_verticalalignment("center")
    return figure


def span(draws: np.ndarray) -> np.ndarray:
    low, high = np.percentile(draws.astype(float), [0.2, 99.8])
    return np.array([low, high]) + ((high - low) or 1.0) * np.array([-0.03, 0.03])


def _marginal(values: np.ndarray) -> np.ndarray:
    heights = _smoothed(values[None])
    return np.column_stack([_CENTRES, 0.95 * heights / max(heights.max(), 1e-300)])


def _smoothed(draws: np.ndarray) -> np.ndarray:
    """The density of one or two rows, by a kernel of their shape. It stays high up to a bound."""
    dimension, cell = len(draws), _EDGES[1]
    counts = np.histogramdd(draws.T, [_EDGES] * dimension)[0]
    ends = [(_CENTRES + cell / 2 > row.min()) & (_CENTRES - cell / 2 < row.max()) for row in draws]
    inside = np.all(np.meshgrid(*ends, indexing="ij"), axis=0)
    shown = draws[:, np.all((draws >= 0) & (draws <= 1), axis=0)]
    covariance = np.atleast_2d(np.cov(shown)) if shown.shape[1] > 2 else np.eye(dimension)
    covariance = (
        covariance * _SMOOTHING * draws.shape[1] ** (-2 / (4 + dimension))
        + np.eye(dimension) * cell**2
    )
    shape, axes = [2 * len(_CENTRES)] * dimension, range(dimension)
    waves = np.array(np.meshgrid(*[np.fft.fftfreq(shape[0], cell)] * dimension, indexing="ij"))
    kernel = np.exp(-2 * np.pi**2 * np.einsum("i...,ij,j...->...", waves, covariance, waves))
    density, reach = (
        np.fft.ifftn(np.fft.fftn(one, shape, axes) * kernel).real[
            (slice(len(_CENTRES)),) * dimension
        ]
        for one in (counts, inside)
    )
    return np.where(inside, density.clip(0) / np.maximum(reach, 0.1), 0)


def _contours(x: np.ndarray, y: np.ndarray) -> list[list[np.ndarray]]:
    """Those that enclose 90% and 50% of the draws. An island needs more than a stray few."""
    density, points = (
        np.pad(_smoothed(np.array([x, y])), 1),
        np.column_stack([x, y])[:: -(-len(x) // 4000)],
    )
    heights = density[*np.searchsorted(_EDGES, points.T)]
    centres = np.pad(_CENTRES, 1, constant_values=(0, 1))
    tracer: Any = contour_generator(centres, centres, density.T)
    return [
        [one for one in tracer.lines(level) if _is_peopled(one, points, heights >= level)]
        for level in np.quantile(heights, [0.1, 0.5])
    ]


def _is_peopled(outline: np.ndarray, points: np.ndarray, is_above: np.ndarray) -> bool:
    return bool(np.mean(Path(outline).contains_points(points) & is_above) > _LEAST_ISLAND)
