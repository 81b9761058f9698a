"""Which injections count as found."""

import re
from collections.abc import Iterable

import numpy as np

from shardwise.config import GravitationalWaves
from shardwise.errors import InputError
from shardwise.storage import Arrays
from shardwise.text import fold

SEMIANALYTIC_SNR = "semianalytic_observed_phase_maximized_snr_net"
FAR, _SNR = 1.0, 10.0
_OBSERVED_SNRS = ("observed_phase_maximized_snr_net", "observed_snr_net")
# Tables of found injections often keep one of these, so it is cut on only if the config asks.
_OTHER_SNRS = (
    "optimal_snr_net",
    "network_optimal_snr",
    "network_matched_filter_snr",
    "network_snr",
    "optimal_snr",
    "snr_net",
    "snr",
)
_LOOKS_LIKE = {"far_threshold": "false_?alarm", "snr_threshold": "snr"}


def reads(name: str, settings: GravitationalWaves) -> bool:
    return (
        bool(re.search(r"(^|_)i?far(_|$)", name))
        or name in ("name", "optimal_snr_net", SEMIANALYTIC_SNR, *_OBSERVED_SNRS)
        or (name in _OTHER_SNRS and settings.snr_threshold is not None)
    )


def passes(columns: Arrays, settings: GravitationalWaves) -> dict[str, np.ndarray]:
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


def refuse_unread(where: str, labels: Iterable[str], settings: GravitationalWaves) -> None:
    """Of a file to which no threshold applied: was one meant for a column of another name?"""
    for key, name in (("far_threshold", "far"), ("snr_threshold", "observed_snr_net")):
        alike = [label for label in labels if re.search(_LOOKS_LIKE[key], fold(label))]
        if alike and getattr(settings, key) is not None:
            raise InputError(
                f"{where}: `gw.{key}` is set, but it is unclear whether to cut on "
                f"{' or '.join(alike)}. Rename the column to `{name}`, or remove the key if all "
                "these injections were found."
            )


def notes(applied: set[str], found: int, settings: GravitationalWaves) -> list[str]:
    outcome = "" if applied else f" All {found:,} count as found."
    lacks = {"far_threshold": "no false-alarm rate", "snr_threshold": "no row judged by its SNR"}
    return [
        f"`gw.{key}` applies to nothing, as the injections have {what}.{outcome}"
        for key, what in lacks.items()
        if getattr(settings, key) is not None and key not in applied
    ]
