"""The injections of an analysis: one set, or several that each cover other observing runs."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations
from pathlib import Path

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.reading import detection, injections, runs
from shardwise.models.gw.reading.store import Item, Store, injection_items, load
from shardwise.models.gw.simulation import campaign, simulate
from shardwise.types import Json

_KEYS = {"far_threshold", "snr_threshold", "all_found", "columns", "cosmology"}
_KEYS |= {"injection_prior", "injection_spin_prior"}


def read(
    settings: GravitationalWaves, store: Store, model: simulate.Model | None
) -> tuple[list[Json], dict[str, str], list[str]]:
    """The pieces, of which the last has the totals; each file's hash; and notes."""
    if not (files := settings.injection_files):
        options: Json = {"injections": simulate.options(settings, model)}
        pieces = campaign.injections(settings, model)
        index = store.entry(None, options, partial(injection_items, pieces))
        return index["items"], {}, []
    options = settings.model_dump(include=_KEYS) | {"listed": bool(settings.event_table)}
    indexes = {
        file: store.entry(Path(file), options, partial(_items, Path(file), settings))
        for file in files
    }
    sets = {file: index["items"] for file, index in indexes.items()}
    hashes = {file: index["hash"] for file, index in indexes.items()}
    for file, pieces in sets.items():
        if not any(piece["size"] for piece in pieces):
            raise InputError(
                f"{file}: no injection counts as found. Check `gw.far_threshold` and "
                "`gw.snr_threshold`."
            )
        if generated := settings.total_generated or pieces[-1]["generated"]:
            detection.check(file, pieces, generated, settings)
    if len(sets) == 1:
        return sets[files[0]], hashes, []
    notes = _require_successive(sets, settings)
    named = {"joined": [hashes[file] for file in files], "options": options}
    return store.entry(None, named, lambda: _joined(sets))["items"], hashes, notes


def _items(path: Path, settings: GravitationalWaves) -> Iterator[Item]:
    return injection_items(injections.read(path, settings))


def _require_successive(sets: dict[str, list[Json]], settings: GravitationalWaves) -> list[str]:
    for key in ("total_generated", "analysis_time"):
        if getattr(settings, key):
            raise InputError(f"`gw.{key}`: each of several injection files has its own. Remove it.")
    for file, pieces in sets.items():
        if not (pieces and pieces[-1]["generated"] and pieces[-1]["years"]):
            raise InputError(
                f"{file}: it must give `total_generated` and `analysis_time`, which weigh it "
                "against the other injections. Add them."
            )
    spans = {file: runs.spans_of(pieces) for file, pieces in sets.items()}
    for one, other in combinations(sets, 2):
        if spans[one].keys() & spans[other].keys() & runs.RUNS.keys():
            raise InputError(
                f"{one} and {other} cover the same observing run, which would count twice. Use "
                "one set for each run, or the release's mixture of them."
            )
        digests = [[piece["digest"] for piece in sets[file]] for file in (one, other)]
        if digests[0] == digests[1]:
            raise InputError(f"{one} and {other} hold the same injections. Keep one.")
        if len({tuple(p["columns"]) for p in (*sets[one], *sets[other]) if p["size"]}) > 1:
            raise InputError(f"{one} and {other} have different columns. Give both the same.")
    if len({bool(own) for own in spans.values()}) > 1:
        undated = next(file for file, own in spans.items() if not own)
        raise InputError(f"{undated}: it records no times, unlike the others. Add `gps_time`.")
    apart = "The injection files are taken to cover different times, as they record none."
    return [] if any(spans.values()) else [apart]


def _joined(sets: dict[str, list[Json]]) -> Iterator[Item]:
    """The sensitive volumes add: VT = Σₖ Tₖ Σᵢ wᵢ / Nₖ. So each draw density is scaled by Nₖ/Tₖ."""
    totals = {
        key: sum(pieces[-1][key] for pieces in sets.values()) for key in ("generated", "years")
    }
    for number, pieces in enumerate(sets.values()):
        of_draws, of_time = (pieces[-1][key] / total for key, total in totals.items())
        for piece in pieces:
            samples = load(piece["path"])
            facts = {key: piece[key] for key in ("extent", "runs", "used", "labels")}
            by_run = {run: count * of_time / of_draws for run, count in piece["by_run"].items()}
            facts |= {"set": number, "by_run": by_run}
            yield samples | {"prior": samples["prior"] * of_draws / of_time}, facts | totals
