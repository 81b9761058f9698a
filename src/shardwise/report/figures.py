"""The report's figures, as PNG bytes."""

import io
from itertools import starmap
from typing import Any

import numpy as np
from contourpy import contour_generator
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from shardwise.storage import Arrays, Json

MOST_PARAMETERS = 13
_PANEL, _EDGES = 0.94, np.linspace(0, 1, 33)
_BLUR = np.exp(-(np.subtract.outer(np.arange(32), np.arange(32)) ** 2) / 2) / np.sqrt(2 * np.pi)
_COLOURS = {"consensus": "#D55E00", "refined": "#0072B2"}


def corner(refined: Arrays, consensus: Arrays, truth: dict[str, float]) -> bytes:
    """All panels are squares of one set of axes, which draws far faster than a set for each."""
    names = [name for name, draws in refined.items() if np.ptp(draws.astype(float)) > 0]
    names = names[:MOST_PARAMETERS] or list(refined)[:1]
    count = len(names)
    side = max(4.5, 1.05 * count + 1)
    figure = Figure(figsize=(side, side))
    axes = figure.add_axes((0.9 / side, 0.9 / side, 0.98 - 0.9 / side, 0.98 - 0.9 / side))
    spans = {name: _span(refined[name], consensus[name]) for name in names}

    def within(name: str, values: Any) -> np.ndarray:
        """From 0 to 1 across a panel."""
        return (np.asarray(values, float) - spans[name][0]) / np.ptp(spans[name])

    lines: dict[str, list[np.ndarray]] = {"frame": [], "consensus": [], "refined": [], "truth": []}
    for row, column in zip(*np.tril_indices(count), strict=True):
        x, y = names[column], names[row]
        own = {"frame": [np.array([[0, 0], [0, 1], [1, 1], [1, 0], [0, 0]])]}
        pairs = [(within(x, one[x]), within(y, one[y])) for one in (consensus, refined)]
        found = _histograms([x for x, _ in pairs]) if x == y else starmap(_contours, pairs)
        own |= dict(zip(("consensus", "refined"), found, strict=True))
        marks = [[[within(x, truth[x]), end] for end in (0, 1)]] if x in truth else []
        marks += [[[end, within(y, truth[y])] for end in (0, 1)]] if y in truth and x != y else []
        own["truth"] = [one for one in np.array(marks) if np.all((one >= 0) & (one <= 1))]
        for kind, paths in own.items():
            lines[kind] += [_PANEL * path + [column, count - 1 - row] for path in paths]
    for kind, colour in (_COLOURS | {"frame": "grey", "truth": "black"}).items():
        axes.add_collection(LineCollection(lines[kind], colors=colour, linewidths=0.9))

    axes.set(xlim=(-0.01, count), ylim=(-0.01, count), frame_on=False)
    for axis, shown in ((axes.xaxis, names), (axes.yaxis, names[:0:-1])):
        ticks = {
            at + _PANEL * float(within(name, value)): f"{value:.7g}"
            for at, name in enumerate(shown)
            for value in MaxNLocator(3).tick_values(*spans[name])
            if 0.05 < within(name, value) < 0.95
        }
        axis.set_ticks(list(ticks), list(ticks.values()), fontsize=7, rotation=45)
        middles = np.arange(len(shown)) + _PANEL / 2 + 1e-3  # a major tick would hide it
        turn = 90 * (axis is axes.yaxis)
        axis.set_ticks(middles, shown, minor=True, fontsize=9, parse_math=False, rotation=turn)
        axis.set_tick_params(which="minor", length=0, pad=42)
    for label in axes.get_yticklabels(minor=True):
        label.set_verticalalignment("center")
    keys = _COLOURS | ({"truth": "black"} if truth else {})
    figure.legend([Line2D([], [], color=colour) for colour in keys.values()], keys, frameon=False)
    return png(figure)


def ess_by_round(history: list[Json], target: int) -> bytes:
    figure = Figure(figsize=(6, 3))
    axes = figure.add_axes((0.13, 0.17, 0.84, 0.79))
    rounds = np.arange(1, len(history) + 1)
    axes.bar(rounds, [one["ess"] for one in history], color="#9ECAE1", label="this round")
    pooled = [one["pooled_ess"] for one in history]
    axes.plot(rounds, pooled, "o-", color=_COLOURS["refined"], label="pooled")
    axes.axhline(target, color="black", linestyle="--", linewidth=0.8, label="target")
    axes.set(xlabel="round", ylabel="effective sample size")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return png(figure)


def _span(refined: np.ndarray, consensus: np.ndarray) -> np.ndarray:
    """Span both samples, unless a far-off consensus would squeeze the posterior to a line."""
    low, high = np.percentile(refined.astype(float), [0.2, 99.8])
    width = (high - low) or 1.0
    other = np.nan_to_num(np.percentile(consensus.astype(float), [1, 99]), nan=low)
    low, high = np.clip(other[0], low - 2 * width, low), np.clip(other[1], high, high + 2 * width)
    return np.array([low - 0.03 * width, high + 0.03 * width])


def _histograms(samples: list[np.ndarray]) -> list[list[np.ndarray]]:
    heights = np.array([np.histogram(one, _EDGES)[0] / len(one) for one in samples])
    heights *= 0.95 / max(heights.max(), 1e-300)
    return [[np.column_stack([_EDGES.repeat(2)[1:-1], one.repeat(2)])] for one in heights]


def _contours(x: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Enclose 50% and 90% of the draws."""
    density = _BLUR @ np.histogram2d(x, y, (_EDGES, _EDGES))[0] @ _BLUR
    ordered = np.sort(density.ravel())[::-1]
    ranks = np.searchsorted(np.cumsum(ordered), [0.9 * len(x), 0.5 * len(x)])
    centres = (_EDGES[1:] + _EDGES[:-1]) / 2
    tracer: Any = contour_generator(centres, centres, density.T)
    return [path for level in ordered[ranks[ranks < len(ordered)]] for path in tracer.lines(level)]


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()
