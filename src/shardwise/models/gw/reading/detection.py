"""Which injections count as found."""

import re
from collections.abc import Sequence

import numpy as np

from shardwise.errors import InputError
from shardwise.io.config import GravitationalWaves
from shardwise.io.text import fold
from shardwise.types import Arrays, Json

SEMIANALYTIC_SNR = "semianalytic_observed_phase_maximized_snr_net"
FAR, _SNR = 1.0, 10.0
_OBSERVED_SNRS = ("observed_phase_maximized_snr_net", "observed_snr_net")
# No threshold is usual for these, so the config must give one.
_OTHER_SNRS = (
    "optimal_snr_net",
    "network_optimal_snr",
    "network_matched_filter_snr",
    "network_snr",
    "optimal_snr",
    "snr_net",
    "snr",
)
_FLAGS = {
    **dict.fromkeys(["found", "is_found", "was_found", "found_flag", "found_any", "recovered"], 1),
    **dict.fromkeys(["detected", "is_detected", "was_detected", "detection_flag"], 1),
    **dict.fromkeys(["missed", "is_missed"], 0),
}
"""With the value that a found injection has."""
_LOOKS_LIKE = {"far_threshold": "false_?alarm", "snr_threshold": "snr"}
_OF_DETECTION = (
    "snr|false_?alarm|found|detect(?!or)|missed|recover|trigger|"
    "(^|_)(rho|p_?astro|p_?det|stat|ranking|flag|selected|pass(ed|es)?)(_|$)"
)
_CUTS = {"far_threshold", "snr_threshold", "flag"}
_MOST_FOUND = 0.9


def reads(name: str, settings: GravitationalWaves) -> bool:
    return (
        bool(re.search(r"(^|_)i?far(_|$)", name))
        or name in ("name", "optimal_snr_net", SEMIANALYTIC_SNR, *_OBSERVED_SNRS, *_FLAGS)
        or (name in _OTHER_SNRS and settings.snr_threshold is not None)
    )


def judge(
    where: str, columns: Arrays, labels: Sequence[str], size: int, settings: GravitationalWaves
) -> tuple[np.ndarray, tuple[str, ...]]:
    """Which are found, and the thresholds that applied, with `flag` if one did."""
    passed, flag = _passes(columns, settings), _flag(where, columns)
    if not passed:
        _refuse_unread(where, labels, settings, is_settled=settings.all_found or flag is not None)
    is_asked = settings.far_threshold or settings.event_table or settings.snr_threshold is not None
    if flag is not None and not is_asked:
        passed = {}
    found = np.any(list(passed.values()) or [np.ones(size)], axis=0)
    return (found, (*passed,)) if flag is None else (found & flag, (*passed, "flag"))


def _flag(where: str, columns: Arrays) -> np.ndarray | None:
    flags = {name: columns[name] == value for name, value in _FLAGS.items() if name in columns}
    for name in flags:
        if len(odd := np.setdiff1d(columns[name], [0, 1])):
            raise InputError(
                f"{where}: `{name}` holds {odd[0]:g}. To say which injections were found, it must "
                "be 0 or 1, or true or false."
            )
    first, *others = [*flags.values()] or [None]
    if any(np.any(one != first) for one in others):
        raise InputError(
            f"{where}: {' and '.join(flags)} disagree on which injections were found. Keep one."
        )
    return first


def _passes(columns: Arrays, settings: GravitationalWaves) -> dict[str, np.ndarray]:
    """For each threshold that applies, by its key, the injections that pass it."""
    limit = settings.far_threshold or FAR
    loud = _SNR if settings.snr_threshold is None else settings.snr_threshold
    searches = [v > 1 / limit for n, v in columns.items() if "ifar" in n.split("_")]
    searches = searches or [
        (v >= 0) & (v < limit) for n, v in columns.items() if "far" in n.split("_")
    ]
    snrs = [] if searches else [columns[n] > loud for n in _OBSERVED_SNRS if n in columns][:1]
    if SEMIANALYTIC_SNR in columns:
        snrs.append(columns[SEMIANALYTIC_SNR] > loud)
    if "name" in columns and "optimal_snr_net" in columns:
        early = np.isin(np.char.lower(columns["name"]), [b"o1", b"o2"])
        if early.any() or not searches:
            snrs.append(early & (columns["optimal_snr_net"] > loud))
    others = [name for name in _OTHER_SNRS if name in columns]
    if not (searches or snrs) and settings.snr_threshold is not None and len(others) == 1:
        snrs.append(columns[others[0]] > loud)
    tests = {"far_threshold": searches, "snr_threshold": snrs}
    return {key: np.any(each, axis=0) for key, each in tests.items() if each}


def _refuse_unread(
    where: str, labels: Sequence[str], settings: GravitationalWaves, is_settled: bool
) -> None:
    """Of a file to which no threshold applied: has it a column that should have been cut on?"""
    for key, name in (("far_threshold", "far"), ("snr_threshold", "observed_snr_net")):
        alike = [label for label in labels if re.search(_LOOKS_LIKE[key], fold(label))]
        if alike and getattr(settings, key) is not None:
            raise InputError(
                f"{where}: `gw.{key}` is set, but it is unclear whether to cut on "
                f"{' or '.join(alike)}. Rename the column to `{name}`, or remove the key and set "
                "`gw.all_found: true` if all these injections were found."
            )
    unread = [label for label in labels if re.search(_OF_DETECTION, fold(label))]
    if unread and not is_settled:
        has_snr = any(fold(label) in _OTHER_SNRS for label in unread)
        remedy = "Set `gw.snr_threshold`" if has_snr else "Name a column `found`, `far` or `snr`"
        raise InputError(
            f"{where}: it has {', '.join(unread)}, on which nothing cuts, so it is unclear which "
            f"injections were found. {remedy} to cut them as the events were. If they were all "
            "found, set `gw.all_found: true`."
        )


def check(where: str, pieces: list[Json], generated: float, settings: GravitationalWaves) -> None:
    """Refuse a file that may not be cut as the events were, unless the config says that it is."""
    if settings.all_found:
        return
    found, used = sum(one["size"] for one in pieces), {k for one in pieces for k in one["used"]}
    if found > _MOST_FOUND * generated and not any(one["missed"] for one in pieces):
        raise InputError(
            f"{where}: {found:,} of the {generated:,.0f} injections drawn count as found, a "
            "detected fraction near 1. If it lists missed ones too, mark them in a column `found`. "
            "If not, `total_generated` must count them. If it is right, set `gw.all_found: true`."
        )
    is_cut = bool(used & _CUTS)
    for key, usual, matters in (
        ("far_threshold", FAR, settings.event_table or not is_cut),
        ("snr_threshold", _SNR, not is_cut),
    ):
        if matters and key not in used and getattr(settings, key) not in (None, 0, usual):
            raise InputError(
                f"{where}: it has no column that `gw.{key}` can cut on. Add one. If these "
                "injections were found at that very threshold, set `gw.all_found: true`."
            )


def notes(used: set[str], found: int, settings: GravitationalWaves) -> list[str]:
    is_cut = used & _CUTS
    outcome = "" if is_cut else f" All {found:,} count as found."
    lacks = {
        "far_threshold": f"no false-alarm rate.{outcome}",
        "snr_threshold": f"no row judged by its SNR.{outcome}",
        "injection_prior": "no `prior` column.",
        "injection_spin_prior": "magnitudes and tilts, or no spins.",
    }
    return [
        f"`gw.{key}` applies to nothing, as the injections have {what}"
        for key, what in lacks.items()
        if getattr(settings, key) is not None and key not in used
    ]
