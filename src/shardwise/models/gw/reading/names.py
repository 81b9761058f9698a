"""The names that release files give to the same quantities."""

import re
import zlib
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from shardwise.errors import InputError
from shardwise.io.tables.formats import opening
from shardwise.io.tables.table import Field, Table
from shardwise.io.text import fold
from shardwise.types import Arrays

EVENT = r"GW\d{6}(_\d{6})?|S\d{6}[a-z]+"
# Our name, and then others in order of preference. # stands for 1 and 2.
_SPELLINGS = [
    "mass_# m# mass#",
    "mass_#_source m#_source mass#_source srcmass#",
    "mass_#_detector m#_detector_frame_msun mass#_detector mass_#_det mass#_det m#_det",
    "mass_ratio q",
    "chirp_mass mc",
    "luminosity_distance luminosity_distance_mpc distance dist",
    "redshift z",
    "a_# a# spin# spin#_magnitude spin#_a",
    "cos_tilt_# costilt#",
    "tilt_# tilt# spin#_polar_angle spin#_polar",
    "spin_#x spin#x",
    "spin_#y spin#y",
    "spin_#z spin#z chi_# chi# s#z",
    "chi_eff chieff xeff",
    "chi_p chip",
    "weight weights mixture_weight",
    "log_weight log_w",
    "geocent_time time_geocenter gps_time tc",
    "prior",
]
_OURS = {
    spelling: (names[0], rank)
    for line in _SPELLINGS
    for names in (line.replace("#", index).split() for index in "12")
    for rank, spelling in enumerate(names)
}


def is_known(name: str) -> bool:
    return fold(name) in _OURS


def known(labels: Iterable[str], extra: Collection[str] = ()) -> dict[str, str]:
    """Our name for each quantity among a file's `labels`, with the label that holds it."""
    ours = _OURS | {fold(name): (name, 0) for name in extra}
    ranked = sorted((ours[fold(label)][::-1], label) for label in labels if fold(label) in ours)
    return {name: label for (_, name), label in reversed(ranked)}


def pick(source: Mapping[str, Any] | Any, labels: Iterable[str], extra: Collection[str]) -> Arrays:
    """The known columns of anything that can be indexed by label."""
    found = known(labels, extra)
    return {name: np.real(source[label][:]).astype(float) for name, label in found.items()}


@contextmanager
def reading(path: Path, expected: str) -> Iterator[None]:
    """As `opening`, with the ways in which gzip and h5py report a damaged file."""
    with opening(path, expected):
        try:
            yield
        except (EOFError, zlib.error, KeyError) as error:
            raise OSError(*error.args) from error
        except InputError as error:  # a table's keys are not open to a GW analysis
            advice = r", or under `arguments` .*|\. If every row is an observation.*"
            raise InputError(re.sub(advice, ".", str(error))) from None


def open_table(path: Path) -> Table:
    return Table([str(path)], list(_OURS))


def table_pieces(table: Table, labels: dict[str, str]) -> Iterable[Arrays]:
    fields = [Field(label, coded=False) for label in labels.values()]
    for _, rows in table.pieces(fields, {}):
        yield dict(zip(labels, rows.T, strict=True))


def text(value: Any) -> str:
    """HDF5 holds text as bytes or strings, often in an array of one."""
    item = np.ravel(value)[0] if np.size(value) else ""
    return item.decode(errors="replace") if isinstance(item, bytes) else str(item)
