"""Percentiles of the primary mass, and the rate in bins of it."""

from itertools import pairwise

import numpy as np

from shardwise.models.gw.review.distributions import Marginal
from shardwise.models.outcome import Section
from shardwise.types import Arrays

type Derived = dict[str, tuple[str, np.ndarray]]
"""By name: the LaTeX of a quantity, and its draws."""

_RATE = r"[Gpc$^{-3}$\,yr$^{-1}$]"


def quantities(masses: Marginal, rates: Arrays, reference: float, bins: list[float]) -> Derived:
    """At the reference redshift. `rates` are at the same draws as `masses`, if they are known."""
    below = np.pad(np.cumsum(masses.masses, axis=1), ((0, 0), (1, 0)))
    found = {
        f"mass_1_percentile_{share}": (
            rf"$m_{{1,\,{share}\%}}$ [$M_\odot$]",
            np.array([np.interp(share / 100, row, masses.edges) for row in below]),
        )
        for share in (1, 50, 99)
    }
    if rates:
        found["rate"] = f"$R(z=0)$ {_RATE}", rates["rate"]
        found["reference_rate"] = f"$R(z={reference:g})$ {_RATE}", rates["reference_rate"]
        shares = np.diff([np.interp(bins, masses.edges, row) for row in below], axis=1)
        for (low, high), share in zip(pairwise(bins), shares.T, strict=True):
            label = rf"$R(z={reference:g})$, $m_1$ from {low:g} to {high:g} $M_\odot$ {_RATE}"
            found[f"rate_mass_1_{low:g}_to_{high:g}"] = label, share * rates["reference_rate"]
    return found


def section(found: Derived) -> Section:
    rows = [[name, *np.percentile(one, [5, 50, 95])] for name, (_, one) in found.items()]
    text = (
        "Masses are in M☉, and rates in Gpc⁻³ yr⁻¹. All but `rate`, which is for z = 0, are for "
        "the reference redshift. parameters.csv and parameters.tex have these and the priors."
    )
    return Section("Derived quantities", [text], table=[["", "5%", "median", "95%"], *rows])
