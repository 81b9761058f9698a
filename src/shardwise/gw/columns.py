"""The coordinates that every event and injection is converted to, and checks of their values."""

import numpy as np

from shardwise.errors import InputError
from shardwise.storage import Arrays

SPINS = ("a_1", "a_2", "cos_tilt_1", "cos_tilt_2")
COLUMNS = ("mass_1", "mass_ratio", "redshift", *SPINS, "prior")
"""Masses are in the source frame. `prior` is the sampling density in the other columns."""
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
    "a_1": (0, 1, "between 0 and 1"),
    "a_2": (0, 1, "between 0 and 1"),
    "cos_tilt_1": (-1, 1, "between -1 and 1"),
    "cos_tilt_2": (-1, 1, "between -1 and 1"),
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


def missing(where: str, name: str, present: object) -> InputError:
    hint = " Or set `gw.spin: none`." if name in SPINS else ""
    return InputError(f"{where}: `{name}` is missing; it has {present}. Add it.{hint}")
