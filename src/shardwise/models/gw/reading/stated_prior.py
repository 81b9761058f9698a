"""Reconcile `gw.sampling_prior` with what each file says."""

from fnmatch import fnmatchcase
from pathlib import Path

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.reading import recorded_prior
from shardwise.models.gw.reading.event_formats import Release
from shardwise.models.gw.reading.recorded_prior import UnclearError
from shardwise.models.gw.reading.sampling_prior import SamplingPrior
from shardwise.types import Json

DEFAULT = "default"


def choose(
    where: str, name: str, path: Path, release: Release, settings: GravitationalWaves
) -> tuple[SamplingPrior | None, str | None]:
    """The prior, or None for the `prior` column, and the entry of the setting that applied."""
    entries, has_column = _entries(settings), "prior" in release.columns
    if has_column and "luminosity_distance" not in release.columns:
        return None, None
    matching = (one for one in entries if one != DEFAULT and _matches(one, name, path))
    entry = next(matching, DEFAULT)
    stated = entries.get(entry)
    ours = SamplingPrior(stated, "config") if stated and stated != "column" else None
    overrides = any(_matches(one, name, path) for one in settings.override_prior)

    if not (stated and overrides) and not (stated == "column" and entry != DEFAULT):
        try:
            theirs = recorded_prior.recorded(release, path)
            if theirs and entry == DEFAULT:
                return theirs, None
            if ours and entry == DEFAULT:
                _compare_with_others(ours, release, path)
        except UnclearError as error:
            if entry == DEFAULT:
                raise InputError(
                    f"{where}: the sampling prior is unclear, because {error}. If it is one of "
                    f"ours, say which, as in `gw.sampling_prior: {{{name}: comoving}}`. If not, "
                    "save the samples with a `prior` column."
                ) from None
            theirs = None
        evidence = theirs or recorded_prior.by_name(path)
        if ours and evidence and ours.kind != evidence.kind:
            raise _contradiction(where, name, ours.kind, evidence.phrase)
        if theirs:
            return theirs, entry
    if stated is None and has_column:
        raise InputError(
            f"{where}: with a distance beside it, `prior` could be in several sets of coordinates. "
            "Set `gw.sampling_prior` to `column` if it is the density in source-frame `mass_1`, "
            "`mass_ratio` and `redshift`, or else to `euclidean` or `comoving`."
        )
    if ours is None and not has_column:
        raise InputError(
            f"{where}: `prior` is missing, and the file records no sampling prior. Add that "
            "column, or set `gw.sampling_prior` to `euclidean` or `comoving`. That of the OGC "
            "catalogues is `source_frame`."
        )
    return ours, entry


def unused_entries(
    events: list[Json], chosen: list[Json], settings: GravitationalWaves
) -> list[str]:
    """Notes on what applied to no event. A bare name that the files only contradict is refused."""
    given, used = settings.sampling_prior, {event.get("entry") for event in events}
    if isinstance(given, str) and DEFAULT not in used:
        for event in chosen:
            if event.get("kind") not in (None, given):
                where = f"{event['file']}, event {event['name']}"
                raise _contradiction(where, event["name"], given, event["prior"])
    notes = [
        f"`gw.sampling_prior`: `{kind if isinstance(given, str) else f'{entry}: {kind}'}` applies "
        "to no event."
        for entry, kind in _entries(settings).items()
        if entry not in used
    ]
    stated = [event for event in events if event.get("entry")]
    return notes + [
        f"`gw.override_prior`: '{pattern}' matches no event that `gw.sampling_prior` describes."
        for pattern in settings.override_prior
        if not any(_matches(pattern, event["name"], Path(event["file"])) for event in stated)
    ]


def _compare_with_others(ours: SamplingPrior, release: Release, path: Path) -> None:
    """An analysis need not share the others' prior, but a default is too weak to say so."""
    others = recorded_prior.of_others(release, path)
    if others and others.kind != ours.kind:
        raise UnclearError(
            f"{release.analysis} records none, the file's other analyses have a {others.kind} "
            f"one, and the config's default is {ours.kind}"
        )


def _contradiction(where: str, name: str, stated: str, found: str) -> InputError:
    return InputError(
        f"{where}: `gw.sampling_prior` says {stated}, which contradicts {found}. Correct or "
        f"remove the setting. If it is the file that is wrong, add `gw.override_prior: [{name}]`."
    )


def _entries(settings: GravitationalWaves) -> dict[str, str]:
    given = settings.sampling_prior or {}
    return {DEFAULT: given} if isinstance(given, str) else dict(given)


def _matches(pattern: str, name: str, path: Path) -> bool:
    return any(one == pattern or fnmatchcase(one, pattern) for one in (name, path.name))
