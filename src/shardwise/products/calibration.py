"""The P–P plot of a calibration."""

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from shardwise.numerics import uniformity
from shardwise.products.style import add_caveats, as_text, blank
from shardwise.types import Arrays, Json

_MOST_LINES = 20


def probability_plot(ranks: Arrays, summary: Json, symbols: dict[str, str]) -> Figure:
    """A line that leaves the band fails the verdict. Of many, the least even are drawn."""
    if not ranks:
        return blank("Every fit failed.")
    chances = {name: one["p_value"] for name, one in summary["parameters"].items()}
    shown = sorted(ranks, key=chances.__getitem__)[:_MOST_LINES]
    figure = Figure(figsize=(7.4, 4.8))
    axes, count = figure.add_axes((0.09, 0.11, 0.55, 0.85)), len(ranks[shown[0]])
    levels = np.pad(uniformity.LEVELS, 1, constant_values=(0, 1))

    def shares(below: np.ndarray, total: int) -> np.ndarray:
        return np.pad(below / total, 1, constant_values=(0, 1))

    for chance, grey, label in (
        (summary["least_p_value_allowed"], "0.9", "limit of the verdict"),
        (0.1, "0.78", "90% for one parameter"),
    ):
        low, high = (shares(one, count) for one in uniformity.band(count, chance))
        axes.fill_between(levels, low, high, color=grey, linewidth=0, label=label)
    for at, name in enumerate(name for name in ranks if name in shown):
        label = f"${symbols[name]}$" if name in symbols else f" {as_text(name)}"
        axes.plot(
            levels,
            shares(uniformity.below(ranks[name]), len(ranks[name])),
            "--" if at >= 10 else "-",
            color=colormaps["tab10"](at % 10),
            linewidth=1.1,
            label=f"{label} (p = {chances[name]:.2g})",
        )
    axes.set(xlim=(0, 1), ylim=(0, 1), xlabel="share of the posterior below the truth")
    axes.set_ylabel("share of the fits with less")
    axes.legend(loc="upper left", bbox_to_anchor=(1.02, 1.01), frameon=False, fontsize=8)
    counts = "{untrusted:,} untrusted fit(s) are included. {failed:,} failed, and have no ranks."
    has_doubts = summary["fits"]["untrusted"] or summary["fits"]["failed"]
    return add_caveats(figure, [counts.format(**summary["fits"])] if has_doubts else [])
