"""An event where no injection was found shows, before any fit, that they do not cover enough."""

import numpy as np

from shardwise.errors import InputError
from shardwise.models.gw.columns import EFFECTIVE, SPINS
from shardwise.models.gw.coverage import gaps
from shardwise.models.gw.likelihood import agreement, layout
from shardwise.models.gw.likelihood.population import Population
from shardwise.models.gw.reading import runs, store
from shardwise.models.gw.reading.catalogue import Catalogue
from shardwise.models.outcome import listing
from shardwise.types import Json

_MOST_INJECTIONS = 100_000
_BULK = 0.9


def check(catalogue: Catalogue, population: Population, points: np.ndarray) -> list[str]:
    """Refuses events outside the injections in a column. In a combination, returns the reason.

    Each event is held to the file of its own observing run, or else to all the files. `points` are
    draws from the prior.
    """
    needs = population.conversion.needs
    read = {*needs, *(SPINS if set(needs) & set(EFFECTIVE) else ())}
    spans, holes = {}, {}
    for file, pieces in catalogue.injection_files.items():
        found = store.load_some([piece["path"] for piece in pieces], _MOST_INJECTIONS)
        judged = gaps.quantities({name: found[name] for name in found if name in read})
        holes[file] = [gap for name, one in judged.items() for gap in gaps.gaps_in(name, one)]
        spans[file] = runs.spans_of(pieces)
    sums = agreement.plain_sums(population)

    def can_lie_in(event: Json, gap: gaps.Gap) -> bool:
        """Noise carries some events past the end of the population, which is no fault."""
        samples = store.load(event["path"])
        inside = gap.holds(gaps.quantities(samples)[gap.name])
        whole = population.conversion.convert(samples)
        sets = [{name: values[inside] for name, values in whole.items()}, whole]
        part, total = sums(points[: agreement.POINTS], layout.join(sets))[0].T
        return bool(np.any(part > total + np.log(_BULK)))

    def gap_of(event: Json, file: str) -> gaps.Gap | None:
        return next(
            (g for g in holes[file] if g.spans(event["ranges"]) and can_lie_in(event, g)), None
        )

    outside: dict[tuple[bool, str], list[str]] = {}
    for event in catalogue.events:
        files = [file for file in holes if runs.covers(spans[file], event)] or list(holes)
        own = [gap for file in files if (gap := gap_of(event, file))]
        if len(own) == len(files):
            in_column = all(gap.name in event["columns"] for gap in own)
            problem = f"{files[0]}: no found injection has {own[0]}"
            outside.setdefault((in_column, problem), []).append(event["name"])
    if not outside:
        return []
    (in_column, problem), names = max(outside.items(), key=lambda one: (one[0][0], len(one[1])))
    reason = (
        f"{problem}, where {len(names)} event(s) lie: {listing(names)}. So the injections do not "
        "cover the population. Use some that reach there. Or list those events in `gw.exclude`, "
        "and end the population where the injections do."
    )
    if in_column:
        raise InputError(reason)
    return [reason]
