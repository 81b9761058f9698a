"""A table of parameters for LaTeX, in which names stay text."""

import math
import re
import textwrap
from collections.abc import Sequence
from pathlib import Path

from shardwise.io.storage import FORMAT_VERSION
from shardwise.types import Json

_WORDS = {"\\": "textbackslash", "~": "textasciitilde", "^": "textasciicircum"}
_WORDS |= {"<": "textless", ">": "textgreater", "|": "textbar"}


def as_latex(text: str) -> str:
    def escaped(match: re.Match[str]) -> str:
        mark = match[0]
        return rf"\{_WORDS[mark]}{{}}" if mark in _WORDS else f"\\{mark}"

    # In braces, because a row that starts with [ or * would be read as part of the \\ before it.
    return "{" + re.sub(r"[\\~^<>|#$%&_{}]", escaped, " ".join(text.split())) + "}"


def interval(figures: Json) -> str:
    """The median, with the distances to its 90% interval's ends, to two digits of the smaller."""
    if None in (figures["q05"], middle := figures["median"], figures["q95"]):
        return "--"
    above, below = figures["q95"] - middle, middle - figures["q05"]
    least = min(above, below) or max(above, below)
    if not (math.isfinite(least) and least > 0):
        return f"${middle:g}$"
    places = max(1 - math.floor(math.log10(least)), 0)
    return f"${middle:.{places}f}^{{+{above:.{places}f}}}_{{-{below:.{places}f}}}$"


def write_latex(
    path: Path, header: list[str], parts: list[list[list[str]]], notes: Sequence[str] = ()
) -> None:
    """Cells are LaTeX already, and `notes` are text for a dagger in them. No package is needed."""
    lines = [f"% shardwise, format_version {FORMAT_VERSION}"]
    lines += [rf"\begin{{tabular}}{{{'l' * len(header)}}}", r"\hline"]
    for rows in filter(None, [[header], *parts]):
        lines += [*(" & ".join(row) + r" \\" for row in rows), r"\hline"]
    for note in notes:
        first, *rest = map(as_latex, textwrap.wrap(note.replace("`", ""), 80))
        for line in (rf"$^\dagger${first}", *rest):
            lines.append(rf"\multicolumn{{{len(header)}}}{{l}}{{\footnotesize {line}}} \\")
    path.write_text("\n".join([*lines, r"\end{tabular}", ""]), "utf-8")
