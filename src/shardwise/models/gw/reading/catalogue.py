"""Gather the events and injections that an analysis selects."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path

import numpy as np

from shardwise.errors import InputError, suggest
from shardwise.io import storage
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw import columns
from shardwise.models.gw.reading import (
    detection,
    event_formats,
    event_table,
    events,
    extra_columns,
    injection_sets,
    names,
    runs,
    stated_prior,
)
from shardwise.models.gw.reading.store import Item, Store, event_item
from shardwise.models.gw.simulation import detections, simulate
from shardwise.models.outcome import listing
from shardwise.types import Json


@dataclass
class Catalogue:
    """Items of the store's indexes. No samples are held."""

    events: list[Json] = field(default_factory=list)
    injections: list[Json] = field(default_factory=list)
    generated: float = 0.0
    """How many injections were drawn, found or not."""
    years: float | None = None
    hashes: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    reasons: list[str] = field(default_factory=list)
    """To distrust any result."""
    sources: list[str] = field(default_factory=list)
    """Of the injections, for messages."""

    @property
    def source(self) -> str:
        return ", ".join(self.sources)

    @property
    def injection_files(self) -> dict[str, list[Json]]:
        """The pieces of each that hold found injections."""
        files: dict[str, list[Json]] = {}
        for piece in (piece for piece in self.injections if piece["size"]):
            files.setdefault(self.sources[piece.get("set", 0)], []).append(piece)
        return files

    @property
    def found(self) -> int:
        return sum(piece["size"] for piece in self.injections)


def read_catalogue(
    settings: GravitationalWaves,
    needs: Sequence[str],
    store: Store,
    model: simulate.Model | None = None,
) -> Catalogue:
    """`model` is the one to simulate from, if it is not the default."""
    catalogue = Catalogue(sources=settings.injection_files or ["`gw.simulate`"])
    extra_columns.check_names(settings)
    if settings.simulate:  # whose events may be drawn from the injections
        _add_injections(catalogue, settings, store, needs, model)
        _add_simulated(catalogue, settings, store, model)
    _add_events(catalogue, settings, store)
    listed_events = catalogue.events
    _select(catalogue, settings)
    for event in catalogue.events:
        if "problem" in event:
            raise InputError(event["problem"])
        _require(f"{event['file']}, event {event['name']}", event, needs, "spin_prior")
    _refuse_duplicates(catalogue)
    for key, what in (("analysis", "Analyses read"), ("prior", "Sampling priors")):
        counts = Counter(event[key] for event in catalogue.events if event.get(key))
        if counts.keys() - {"the `prior` column"}:
            listed = "; ".join(f"{one} for {count} event(s)" for one, count in counts.items())
            catalogue.notes.append(f"{what}: {listed}.")
    catalogue.notes += stated_prior.unused_entries(listed_events, catalogue.events, settings)
    catalogue.notes += _unused_keys(catalogue.events, settings)
    if settings.simulate:
        return catalogue
    _add_injections(catalogue, settings, store, needs, model)
    notes, reasons = runs.check(
        catalogue.events, catalogue.injections, catalogue.source, settings.accept_other_runs
    )
    catalogue.notes += notes
    catalogue.reasons += reasons
    return catalogue


def _add_simulated(
    catalogue: Catalogue, settings: GravitationalWaves, store: Store, model: simulate.Model | None
) -> None:
    own = catalogue.injections if settings.injections else []
    options = {"events": simulate.options(settings, model), "of": [one["digest"] for one in own]}
    simulated = partial(detections.items, settings, model, own, catalogue.generated)
    items = store.entry(None, options, simulated)["items"]
    catalogue.events = [item | {"file": "`gw.simulate`"} for item in items]
    catalogue.years = items[0].get("years", catalogue.years)


def _add_events(catalogue: Catalogue, settings: GravitationalWaves, store: Store) -> None:
    options = settings.model_dump(
        include={"labels", "sampling_prior", "override_prior", "spin_prior", "cosmology", "columns"}
    )
    for file in settings.events or []:
        try:
            index = store.entry(Path(file), options, partial(_event_items, Path(file), settings))
        except InputError as error:
            # An event that is left out need not be readable: a neutron star's has other labels.
            name = events.name_from_path(Path(file))
            may_be_listed = settings.event_table and runs.event_time(name, {})
            if not (may_be_listed or _matches(name, settings.exclude)):
                raise
            index = {"items": [{"name": name, "problem": str(error)}]}
        else:
            catalogue.hashes[file] = index["hash"]
        catalogue.events += [item | {"file": file} for item in index["items"]]


def _event_items(path: Path, settings: GravitationalWaves) -> Iterator[Item]:
    for release in event_formats.read(path, settings.labels, list(settings.columns)):
        name = release.name or events.name_from_path(path)
        try:
            samples, facts = events.convert(release, name, path, settings)
        except InputError as error:  # it matters only if the event is selected
            yield None, {"name": name, "problem": str(error)}
        else:
            del samples[events.ROW]
            yield event_item(name, samples, **facts)


def _unused_keys(chosen: list[Json], settings: GravitationalWaves) -> list[str]:
    read = {event.get("analysis") for event in chosen}
    notes = []
    if unread := [label for label in settings.labels if label not in read]:
        notes.append(f"`gw.labels`: no event was read from {', '.join(unread)}.")
    if settings.spin_prior and not any(event.get("used") for event in chosen):
        notes.append("`gw.spin_prior` applies to no event: it is for those without tilts.")
    if settings.max_samples and settings.max_samples > max(event["size"] for event in chosen):
        notes.append("`gw.max_samples` applies to no event, as each has fewer samples.")
    return notes


def _matches(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)


def _select(catalogue: Catalogue, settings: GravitationalWaves) -> None:
    listed, count = event_table.read(settings), len(catalogue.events)
    known = [event["name"] for event in catalogue.events] + [n for one in listed for n in one.names]
    for key in ("include", "exclude"):
        for pattern in getattr(settings, key):
            if not any(_matches(name, [pattern]) for name in known):
                raise InputError(
                    f"`gw.{key}`: there is no event '{pattern}'. {suggest(pattern, known)}"
                )
    catalogue.events = [
        event
        for event in sorted(catalogue.events, key=lambda event: event["name"])
        if _matches(event["name"], settings.include or ["*"])
        and not _matches(event["name"], settings.exclude)
    ]
    if not catalogue.events:
        raise InputError("`gw.exclude` leaves no event. Remove some names from it.")
    if settings.event_table:
        catalogue.events, lacking, note = event_table.select(catalogue.events, listed, settings)
        catalogue.notes.append(note)
        catalogue.hashes[settings.event_table] = storage.file_hash(Path(settings.event_table))
        if not catalogue.events:
            raise InputError(f"{note} Check `gw.far_threshold` and `gw.min_mass`.")
        excluded = [n for n in known[:count] if _matches(n, settings.exclude)]
        absent = [
            one.names[0]
            for one in lacking
            if not any(_matches(name, settings.exclude) for name in one.names)
            and not any(event_table.is_at(name, one) for name in excluded)
        ]
        if absent and not settings.include:
            raise InputError(
                f"{settings.event_table}: {len(absent)} event(s) pass the selection and have no "
                f"file: {listing(absent, 20)}. The injections count such events as detected. Add "
                "their samples to `gw.events`, or list them in `gw.exclude`."
            )


def _refuse_duplicates(catalogue: Catalogue) -> None:
    by_name: dict[str, Json] = {}
    by_samples: dict[str, Json] = {}
    copies = []
    for event in catalogue.events:
        name, file = event["name"], event["file"]
        if (other := by_name.setdefault(name, event)) is not event:
            raise InputError(f"{file}: event {name} is also in {other['file']}. Keep one.")
        twin = by_samples.setdefault(event["likeness"], event)
        # GW150914 is GW150914_095045, but GW190521 is not GW190521_074359.
        short = by_name.get(name[:8]) if re.fullmatch(r"GW\d{6}_\d{6}", name) else None
        if short and np.all(
            np.abs(np.subtract(short["centre"], event["centre"])) < event["spread"]
        ):
            twin = short
        if twin["file"] != file:
            raise InputError(
                f"{file}: by its samples, event {name} is the same as {twin['name']} in "
                f"{twin['file']}. Keep one, or list one in `gw.exclude`."
            )
        if twin is not event and np.allclose(twin["centre"], event["centre"], rtol=1e-9):
            copies.append(f"{name} of {twin['name']}")
    if copies:
        catalogue.reasons.append(
            f"{len(copies)} event(s) are copies of others, and count twice: {listing(copies)}. "
            "List them in `gw.exclude`."
        )


def _add_injections(
    catalogue: Catalogue,
    settings: GravitationalWaves,
    store: Store,
    needs: Sequence[str],
    model: simulate.Model | None,
) -> None:
    catalogue.injections, hashes, notes = injection_sets.read(settings, store, model)
    catalogue.hashes |= hashes
    catalogue.notes += notes
    where = catalogue.source
    last = catalogue.injections[-1]
    for file, pieces in catalogue.injection_files.items():
        _require(file, pieces[0], needs, "injection_spin_prior")
    catalogue.generated = settings.total_generated or last["generated"] or 0.0
    catalogue.years = settings.analysis_time or last["years"]
    if catalogue.generated < catalogue.found:
        raise InputError(
            f"{where}: `total_generated` must say how many injections were drawn, at least "
            f"the {catalogue.found} found. Add it to the file, or set `gw.total_generated`."
        )
    for key, own in (("total_generated", last["generated"]), ("analysis_time", last["years"])):
        if own and (given := getattr(settings, key)) and abs(given / own - 1) > 1e-3:
            catalogue.notes.append(f"`gw.{key}`, {given:g}, replaces the injections' own {own:g}.")
    applied = {key for piece in catalogue.injections for key in piece["used"]}
    catalogue.notes += detection.notes(applied, catalogue.found, settings)


def _require(where: str, item: Json, needs: Sequence[str], key: str) -> None:
    """`key` is the setting that says how aligned or effective spins were drawn."""
    present, labels = set(item["columns"]), item.get("labels") or item["columns"]
    if present >= set(columns.SPINS):
        present |= set(columns.EFFECTIVE)
    if not (lacking := [name for name in needs if name not in present]):
        return
    name, held = lacking[0], names.known(labels).keys()
    has_effective = held & {"chi_eff", "spin_1z", "spin_2z"}
    if name in columns.EFFECTIVE and has_effective and "chi_eff" not in present:
        raise InputError(
            f"{where}: it has no precessing spins, so the prior of `chi_eff` is not known. Set "
            f"`gw.{key}` to how its spins were drawn: {columns.SPIN_PRIORS}, or `included` if a "
            f"`prior` column holds that. Its columns are {columns.listed(labels)}."
        )
    advice = "Add it."
    if has_effective:
        advice = f"Add it, or model `chi_eff` alone, as `gw.spin: chi_eff` does, with `gw.{key}`."
    elif not any(re.match("a_|cos_tilt|tilt|spin|chi_", one) for one in held):
        condition = ", if `prior` has no factor for spins" if "prior" in held else ""
        advice = f"Add the spins. Or leave them out with `gw.spin: none`{condition}."
    raise columns.missing(where, name, labels, advice)
