"""The report's figures, as PNG bytes."""

import io

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from scipy.ndimage import gaussian_filter

from shardwise.storage import Arrays, Json

MOST_PARAMETERS = 13
_COLOURS = {"consensus": "#D55E00", "refined": "#0072B2"}


def corner(refined: Arrays, consensus: Arrays, truth: dict[str, float]) -> bytes:
    names = [name for name, draws in refined.items() if np.ptp(draws.astype(float)) > 0]
    names = names[:MOST_PARAMETERS] or list(refined)[:1]
    count = len(names)
    side = max(4.5, 1.05 * count + 1)
    figure = Figure(figsize=(side, side))
    grid = figure.add_gridspec(
        count, count, hspace=0.08, wspace=0.08, left=0.9 / side, bottom=0.9 / side, top=0.98,
        right=0.98,
    )  # fmt: skip
    samples = {"consensus": consensus, "refined": refined}
    edges = {name: _edges(refined[name], consensus[name]) for name in names}
    for row, y in enumerate(names):
        for column, x in enumerate(names[: row + 1]):
            axes = figure.add_subplot(grid[row, column])
            for label, draws in samples.items():
                if row == column:
                    counts = np.histogram(draws[x].astype(float), edges[x])[0]
                    axes.stairs(counts / len(draws[x]), edges[x], color=_COLOURS[label])
                else:
                    _contours(axes, draws[x], draws[y], edges[x], edges[y], _COLOURS[label])
            axes.set_xlim(edges[x][0], edges[x][-1])
            if x in truth:
                axes.axvline(truth[x], color="black", linewidth=0.7)
            if y in truth and row != column:
                axes.axhline(truth[y], color="black", linewidth=0.7)
            _label(axes, x if row == count - 1 else None, y if column == 0 < row else None)
    keys = _COLOURS | ({"truth": "black"} if truth else {})
    figure.legend([Line2D([], [], color=colour) for colour in keys.values()], keys, frameon=False)
    return png(figure)


def ess_by_round(history: list[Json], target: int) -> bytes:
    figure = Figure(figsize=(6, 3), layout="constrained")
    axes = figure.add_subplot()
    rounds = np.arange(1, len(history) + 1)
    axes.bar(rounds, [one["ess"] for one in history], color="#9ECAE1", label="this round")
    pooled = [one["pooled_ess"] for one in history]
    axes.plot(rounds, pooled, "o-", color=_COLOURS["refined"], label="pooled")
    axes.axhline(target, color="black", linestyle="--", linewidth=0.8, label="target")
    axes.set(xlabel="round", ylabel="effective sample size")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return png(figure)


def _edges(refined: np.ndarray, consensus: np.ndarray) -> np.ndarray:
    """Span both samples, unless a far-off consensus would squeeze the posterior to a line."""
    low, high = np.percentile(refined.astype(float), [0.2, 99.8])
    width = (high - low) or 1.0
    other = np.nan_to_num(np.percentile(consensus.astype(float), [1, 99]), nan=low)
    low, high = np.clip(other[0], low - 2 * width, low), np.clip(other[1], high, high + 2 * width)
    return np.linspace(low - 0.03 * width, high + 0.03 * width, 33)


def _contours(
    axes: Axes, x: np.ndarray, y: np.ndarray, x_edges: np.ndarray, y_edges: np.ndarray, colour: str
) -> None:
    """Enclose 50% and 90% of the draws."""
    counts = np.histogram2d(x.astype(float), y.astype(float), (x_edges, y_edges))[0]
    density = gaussian_filter(counts, 1.0)
    ordered = np.sort(density.ravel())[::-1]
    ranks = np.searchsorted(np.cumsum(ordered), [0.9 * len(x), 0.5 * len(x)])
    levels = np.unique(ordered[ranks[ranks < len(ordered)]])
    if len(levels):
        centres = [(edges[1:] + edges[:-1]) / 2 for edges in (x_edges, y_edges)]
        axes.contour(*centres, density.T, levels, colors=colour, linewidths=0.9)
    axes.set_ylim(y_edges[0], y_edges[-1])


def _label(axes: Axes, x: str | None, y: str | None) -> None:
    for axis, name in ((axes.xaxis, x), (axes.yaxis, y)):
        if name is None:
            axis.set_ticks([])
        else:
            axis.set_major_locator(MaxNLocator(3, prune="both"))
            axis.set_label_text(name, fontsize=9, parse_math=False)
            axis.set_tick_params(labelsize=7, rotation=45)


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()
