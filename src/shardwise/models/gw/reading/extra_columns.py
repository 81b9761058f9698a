"""The columns of `gw.columns`, which must lie where their stated distributions do."""

import re

import numpy as np

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves, Prior
from shardwise.io.text import fold
from shardwise.models.gw import columns as checks
from shardwise.models.gw.reading import names
from shardwise.models.gw.reading.event_formats import Release
from shardwise.types import Arrays

_TAKEN = {"sizes", "name", "catalogue", "draw", "event", "detection", "parameter", "quantile"}
_TAKEN |= {"ess", "rate", "subpopulation"}


def check_names(settings: GravitationalWaves) -> None:
    for name in settings.columns:
        if names.is_known(name) or fold(name) in {*checks.RANGES, *_TAKEN}:
            raise InputError(f"`gw.columns`: '{name}' has a meaning already. Remove or rename it.")
        if not re.fullmatch(r"[A-Za-z]\w{0,63}", name, re.ASCII):
            raise InputError(f"`gw.columns`: write {name!r:.80} with letters, digits and _ alone.")


def of_event(where: str, release: Release, settings: GravitationalWaves, has_prior: bool) -> Arrays:
    return {
        name: _checked(
            where, name, release.columns, release.labels, has_prior, one.sampling_prior, one.ends
        )
        for name, one in settings.columns.items()
    }


def of_injections(
    where: str, columns: Arrays, labels: list[str], settings: GravitationalWaves
) -> Arrays:
    return {
        name: _checked(
            where, name, columns, labels, "prior" in columns, one.selection, (-np.inf, np.inf)
        )
        for name, one in settings.columns.items()
        if one.selection != "ignored"
    }


def heavier_first(where: str, extra: Arrays, swap: np.ndarray) -> Arrays:
    """A column that ends in 1 or 2 belongs to one body."""
    found = dict(extra)
    for name in (name for name in extra if name[-1] in "12" and swap.any()):
        other = name[:-1] + "21"[name[-1] == "2"]
        if other not in extra:
            raise InputError(
                f"{where}: some samples have the lighter body first, so `{name}` must be exchanged "
                f"with `{other}`. State that under `gw.columns` too."
            )
        found[name] = np.where(swap, extra[other], extra[name])
    return found


def _checked(
    where: str,
    name: str,
    columns: Arrays,
    labels: list[str],
    has_prior: bool,
    drawn: Prior | str,
    ends: tuple[float, float],
) -> np.ndarray:
    if name not in columns:
        raise checks.missing(where, name, labels)
    if drawn == "included" and not has_prior:
        raise InputError(
            f"{where}: `gw.columns.{name}` says `included`, but no `prior` column is read from "
            "this file. Write the distribution out."
        )
    values, (low, high) = (
        columns[name],
        drawn.ends(drawn.terms) if isinstance(drawn, Prior) else ends,
    )
    bad = np.flatnonzero(~(np.isfinite(values) & (values >= low) & (values <= high)))
    if len(bad):
        raise InputError(
            f"{where}: `{name}` is {values[bad[0]]:g} at sample {bad[0]} ({len(bad)} such in all), "
            f"outside the range {low:g} to {high:g} that `gw.columns.{name}` gives. Correct either."
        )
    return values
