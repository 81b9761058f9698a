"""Find the parameters that the data say nothing about, by moving each and watching the density."""

from collections.abc import Callable

import numpy as np

from shardwise.models.outcome import element_names
from shardwise.models.table.checks.terms import Terms
from shardwise.models.table.structure import Structure

_MOST_APART = 256
"""Of more parameters, whole sites are moved and not single elements."""
_SHOWN = 6


def notes(
    evaluate: Callable[[np.ndarray], Terms], found: Structure, starts: np.ndarray, ends: np.ndarray
) -> list[str]:
    """Each parameter is moved from its value in a row of `starts` to that in a row of `ends`."""
    names, members = _parts(found)
    is_reached, is_tried = np.zeros(len(names), bool), False

    def densities(start: np.ndarray, end: np.ndarray, moved: np.ndarray) -> list[np.ndarray]:
        terms = evaluate(np.where(moved, end, start))
        return [np.sum([*part.values()], axis=0) for part in (terms.prior, terms.likelihood)]

    unmoved = np.zeros((1, starts.shape[1]), bool)
    pairs = [
        one
        for one in zip(starts, ends, strict=False)
        if np.isfinite(densities(*one, unmoved)).all()
    ]
    for pair in pairs:
        left, is_tried = np.flatnonzero(~is_reached), True
        likelihood = densities(*pair, np.concatenate([unmoved, members[left]]))[1]
        is_reached[left] = likelihood[1:] != likelihood[0]
    # A hyperparameter is reached if its effect on the prior depends on what the rows reach.
    while len(left := np.flatnonzero(~is_reached)) and is_tried:
        moved = np.concatenate([unmoved, members[left]])
        for pair in pairs:
            alone, together = (
                densities(*pair, moved | more)[0]
                for more in (False, members[is_reached].any(axis=0))
            )
            with np.errstate(invalid="ignore"):
                change = together - alone
                rounding = 1e-12 * (np.abs(alone) + np.abs(together))
                is_tied = ~(np.abs(change - change[0]) <= rounding + rounding[0]) | np.isinf(
                    rounding
                )
            is_reached[left] |= is_tied[1:]
        if not is_reached[left].any():
            return [_note(_grouped([names[at] for at in left], names))]
    return []


def _parts(found: Structure) -> tuple[list[tuple[str, str]], np.ndarray]:
    """Each part's site and name, and a row that marks its unconstrained axes."""
    layout, names, sizes = found.layout, [], []
    for site, shape in layout.free.items():
        is_split = layout.dimension <= _MOST_APART and shape == found.shapes[site]
        own = element_names(site, tuple(shape)) if is_split else [site]
        names += [(site, name) for name in own]
        sizes += [int(np.prod(shape)) // max(len(own), 1)] * len(own)
    return names, np.repeat(np.eye(len(names), dtype=bool), sizes, axis=1)


def _grouped(unreached: list[tuple[str, str]], every: list[tuple[str, str]]) -> list[str]:
    partly = {site for site, _ in set(every) - set(unreached)}
    return list(dict.fromkeys(name if site in partly else site for site, name in unreached))


def _note(names: list[str]) -> str:
    shown = ", ".join(f"'{name}'" for name in names[:_SHOWN])
    more = f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else ""
    return (
        f"No row that was tried reaches {shown}{more}, directly or through other parameters. The "
        "posterior of such a parameter is its prior. Check the model and its columns."
    )
