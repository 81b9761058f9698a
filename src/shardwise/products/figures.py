"""The report's figures of the sampling, and of a table's predictive check."""

import io
from itertools import islice

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from shardwise.products.stored import Stored
from shardwise.products.style import BLUE, ORANGE, as_text
from shardwise.types import Arrays, Json

_MOST_COMPARED = 20


def consensus(refined: Arrays, merged: Arrays) -> bytes:
    """The 90% intervals of both, on the posterior's own scale."""
    varying = (name for name, draws in refined.items() if np.ptp(draws.astype(float)) > 0)
    names = list(islice(varying, _MOST_COMPARED))
    height = 1.1 + 0.26 * len(names)
    figure = Figure(figsize=(7, height))
    axes = figure.add_axes((0.3, 0.55 / height, 0.67, 1 - 0.9 / height))
    for shift, colour, label, draws in (
        (0.15, ORANGE, "start", merged),
        (-0.15, BLUE, "posterior", refined),
    ):
        scores = [(draws[n] - refined[n].mean()) / refined[n].std() for n in names]
        ends = np.reshape([np.percentile(one, [5, 50, 95]) for one in scores], (-1, 3)).T
        axes.hlines(np.arange(len(names)) + shift, ends[0], ends[2], color=colour, label=label)
        axes.plot(ends[1], np.arange(len(names)) + shift, ".", color=colour)
    axes.set_yticks(np.arange(len(names)), [as_text(name[:28]) for name in names], fontsize=9)
    axes.set(xlabel="posterior standard deviations from its mean", ylim=(len(names) - 0.4, -0.6))
    axes.set_xlim(*np.clip(axes.get_xlim(), -12, 12))
    figure.legend(frameon=False, ncols=2, loc="upper right", borderaxespad=0)
    return png(figure)


def ess_by_round(history: list[Json], target: int) -> bytes:
    figure = Figure(figsize=(6, 3))
    axes = figure.add_axes((0.13, 0.17, 0.84, 0.79))
    rounds = np.arange(1, len(history) + 1)
    axes.bar(rounds, [one["ess"] for one in history], color="#9ECAE1", label="this round")
    pooled = [one["pooled_ess"] for one in history]
    axes.plot(rounds, pooled, "o-", color=BLUE, label="pooled")
    axes.axhline(target, color="black", linestyle="--", linewidth=0.8, label="target")
    axes.set(xlabel="round", ylabel="effective sample size")
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.legend(frameon=False)
    return png(figure)


def replicates(result: Stored) -> Figure:
    sites = result.details["replicates"]
    count, lines = min(len(sites), 3), -(-len(sites) // 3)
    figure = Figure(figsize=(3.2 * count + 1, 3 * lines))
    figure.subplots_adjust(0.17 / count, 0.18 / lines, 0.98, 0.97, wspace=0.3, hspace=0.3)
    for index, (name, (grid, low, high, observed)) in enumerate(sites.items(), 1):
        axes = figure.add_subplot(lines, count, index)
        axes.fill_between(
            grid, low, high, step="post", color=BLUE, alpha=0.4, label="replicates, 90%"
        )
        axes.step(grid, observed, where="post", color=ORANGE, linewidth=1, label="observed")
        axes.set_xlabel(name, parse_math=False)
        axes.set_ylabel("share of values below")
    figure.axes[0].legend(frameon=False, fontsize=8)
    return figure


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110, pil_kwargs={"compress_level": 3})
    return buffer.getvalue()
