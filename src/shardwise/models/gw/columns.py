"""The coordinates that every event and injection is converted to, and checks of their values."""

from collections.abc import Sequence

import numpy as np

from shardwise.errors import InputError
from shardwise.models.outcome import listing
from shardwise.types import Arrays

SPINS = ("a_1", "a_2", "cos_tilt_1", "cos_tilt_2")
EFFECTIVE = ("chi_eff", "chi_p")
COLUMNS = ("mass_1", "mass_ratio", "redshift", *SPINS, *EFFECTIVE, "prior")
"""Masses are in the source frame. `prior` is the sampling density in the other columns.

Effective spins are stored only in place of the others, as `reading.spins` describes.
"""
SPIN_PRIORS = "`isotropic`, `uniform_aligned` or `uniform_chi_eff`"
RANGES: dict[str, tuple[float, float]] = {
    **dict.fromkeys(["mass_ratio", "a_1", "a_2"], (0.0, 1.0)),
    **dict.fromkeys(["cos_tilt_1", "cos_tilt_2", "chi_eff"], (-1.0, 1.0)),
    "chi_p": (0.0, 1.0),
}
"""Of those that a model may read, and that have ends of their own."""

_TINY = np.nextafter(0, 1)
_POSITIVE = (_TINY, np.inf, "above 0")
_RANGES = {
    "mass_ratio": (_TINY, 1, "above 0 and at most 1, with mass_1 the heavier"),
    **dict.fromkeys(["a_1", "a_2", "chi_p"], (0, 1, "between 0 and 1")),
    **dict.fromkeys(
        ["cos_tilt_1", "cos_tilt_2", "chi_eff", "spin_1z", "spin_2z"], (-1, 1, "between -1 and 1")
    ),
    "prior": (_TINY, np.inf, "above 0, as the density that the samples were drawn from"),
}


def check(where: str, samples: Arrays, rows: np.ndarray | None = None) -> Arrays:
    """Columns without a rule of their own must be positive. `rows` numbers the samples."""
    size = np.size(next(iter(samples.values())))
    for name, values in samples.items():
        if values.ndim != 1 or len(values) != size:
            raise InputError(f"{where}: `{name}` must hold one value per sample, as the others do.")
        low, high, rule = _RANGES.get(name, _POSITIVE)
        bad = np.flatnonzero(~(np.isfinite(values) & (values >= low) & (values <= high)))
        if len(bad):
            raise InputError(
                f"{where}: `{name}` is {values[bad[0]]:g} at sample "
                f"{bad[0] if rows is None else rows[bad[0]]} ({len(bad)} such in all). It must be "
                f"a number {rule}. Correct or remove those samples."
            )
    return samples


def listed(labels: Sequence[str]) -> str:
    return listing(list(labels), 40)


def missing(where: str, name: str, labels: Sequence[str], advice: str = "Add it.") -> InputError:
    """`labels` are the file's own columns."""
    return InputError(f"{where}: `{name}` is missing; it has {listed(labels)}. {advice}")
