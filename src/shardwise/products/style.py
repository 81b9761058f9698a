"""Figures as journals take them."""

import textwrap
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from matplotlib import projections, scale, style
from matplotlib.axes import Axes
from matplotlib.backends.backend_pdf import PdfPages
from matplotlib.figure import Figure

from shardwise.io.storage import FORMAT_VERSION

BLUE, ORANGE = "#0072B2", "#D55E00"


@contextmanager
def own_style() -> Iterator[None]:
    """Around all drawing, whose margins are fixed. Importing GWpy restyles Matplotlib, and replaces
    its axes and its logarithmic scale. Journals want TrueType fonts, and not Type 3."""
    with style.context(["default", {"pdf.fonttype": 42}]), ExitStack() as after:
        logarithmic = scale.scale_factory("log", Figure().add_subplot().xaxis)
        after.callback(scale.register_scale, type(logarithmic))
        after.callback(projections.register_projection, projections.get_projection_class())
        scale.register_scale(scale.LogScale)
        projections.register_projection(Axes)
        yield


def save_pdf(figures: Sequence[Figure], path: Path) -> None:
    """A page each."""
    metadata = {"Keywords": f"format_version {FORMAT_VERSION}", "CreationDate": None}
    with PdfPages(path, metadata=metadata) as pages:
        for figure in figures or [blank("No draw had a likelihood above zero.")]:
            pages.savefig(figure)


def add_caveats(figure: Figure, caveats: Sequence[str]) -> Figure:
    """Below the panels, which keep their size, so that a copy of the figure carries them too."""
    width, height = figure.get_size_inches()
    lines = [
        line for one in caveats for line in textwrap.wrap(one.replace("`", ""), int(14 * width))
    ]
    if not lines:
        return figure
    added = 0.1 + 0.15 * len(lines)
    figure.set_figheight(height + added)
    kept = height / (height + added)
    for axes in figure.axes:
        left, bottom, across, up = axes.get_position().bounds
        axes.set_position((left, 1 - kept * (1 - bottom), across, kept * up))
    figure.text(0.01, 0.07 / (height + added), as_text("\n".join(lines)), size=8, color=ORANGE)
    return figure


def blank(text: str) -> Figure:
    figure = Figure()
    figure.text(0.5, 0.5, text, ha="center")
    return figure


def as_text(name: str) -> str:
    """Matplotlib would read what lies between two dollar signs as mathematics."""
    return name.replace("$", r"\$")
