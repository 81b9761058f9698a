"""Which sites the rows reach, and whether they meet there, as the traced program has it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from shardwise.errors import InputError
from shardwise.models.table.program import Layout
from shardwise.models.table.structure import Traced
from shardwise.program.dependence import marks as m


@dataclass(frozen=True)
class Roles:
    layout: Layout
    priors_from_data: list[str]
    """Latent sites whose density or support depends on the rows, or on their number."""
    linked: list[str]
    """Sites that take a maximum, a test or the like of several rows, or that leave rows out."""
    mixed: list[str]
    """Sites in which rows meet smoothly, as in a mean. An identity may still make them sums."""


def row_marks(traced: Traced, varying: dict[str, np.ndarray]) -> dict[tuple[str, str], int]:
    """`traced` is on `marks.ROWS` rows. `varying` says which columns hold more than one value."""
    bits = 1 << np.arange(m.ROWS)
    return traced.marks({name: np.multiply.outer(bits, one) for name, one in varying.items()})


def entered_by_discrete(traced: Traced) -> set[str]:
    found = traced.marks({}) if traced.structure.layout.discrete else {}
    return {name for (name, _), mark in found.items() if mark & m.DISCRETE}


def refuse_discrete_priors(file: str, traced: Traced) -> None:
    entered = entered_by_discrete(traced)
    for name in (name for name in traced.structure.layout.free if name in entered):
        raise InputError(
            f"{file}: the prior of site '{name}' depends on a discrete latent. Write it as a "
            "mixture, such as `dist.MixtureSameFamily`."
        )


def assign(
    file: str,
    traced: Traced,
    by_row: dict[tuple[str, str], int] | None,
    others: Iterable[dict[str, str]],
) -> Roles:
    """`by_row` is from `row_marks`, where the columns can be traced.

    `others` are the sites' digests on other rows. They show what rows reach outside the trace:
    through NumPy, or by their number.
    """
    found, layout = traced.structure, traced.structure.layout
    marks: dict[str, int] = {}
    for (name, _), mark in (by_row or traced.marks({})).items():
        marks[name] = marks.get(name, 0) | mark
    refuse_discrete_priors(file, traced)
    steady = {
        name
        for name, digest in traced.digests.items()
        if not marks.get(name, 0) & (m.EVERY_ROW | m.DISCRETE)
        and all(other.get(name) == digest for other in others)
    }
    prior = [*layout.free, *(name for name in found.observed if name in steady)]
    derived = [name for name in found.shapes if name in steady and name not in layout.free]
    terms = {n: marks.get(n, 0) for n in [*found.observed, *layout.discrete] if n not in prior}
    return Roles(
        replace(layout, prior=prior, derived=derived),
        [name for name in layout.free if name not in steady],
        [
            name
            for name, mark in terms.items()
            if mark & m.LINKED or mark & m.EVERY_ROW not in (0, m.EVERY_ROW)
        ],
        [name for name, mark in terms.items() if mark & m.NOT_SUM and not mark & m.OPAQUE],
    )
