"""Leave-one-out cross-validation as the results hold it, for any kind of observation."""

from typing import TYPE_CHECKING, Any

import numpy as np

from shardwise.models.outcome import Outcome, Section, Table
from shardwise.numerics.loo import largest_reliable_k
from shardwise.types import Arrays, Json

if TYPE_CHECKING:
    import xarray as xr

_SHOWN = 5


def outcome(unit: str, labels: Any, each: Arrays, draws: int) -> Outcome:
    """`each` is from `psis_loo`, for the observations that have these `labels`."""
    import xarray as xr

    elpd, shapes, limit = each["elpd"], each["pareto_k"], largest_reliable_k(draws)
    unreliable = int(np.sum(~(shapes <= limit)))
    summary = {
        **total(elpd),
        "p_loo": np.sum(each["lppd"] - elpd),
        "unit": unit,
        "observations": len(elpd),
        "draws": draws,
        "pareto_k_limit": limit,
        "unreliable": unreliable,
    }
    text = (
        "The expected log predictive density (elpd) of each {unit} given the others, summed "
        "over {observations:,}, is {elpd:,.1f} ± {error:,.1f}. The effective number of parameters "
        "is {p_loo:,.1f}. Where Pareto k is above {pareto_k_limit:.2f}, one {unit} has too much "
        "influence for this estimate: that is so for {unreliable:,}."
    ).format(**summary)
    worst = np.argsort(-shapes, kind="stable")[:_SHOWN]
    table: Table = [[unit, "Pareto k", "elpd"]]
    table += [[str(labels[at]), float(shapes[at]), float(elpd[at])] for at in worst]
    group = xr.Dataset({"elpd": (unit, elpd), "pareto_k": (unit, shapes)}, {unit: labels})
    warning = (
        f"The leave-one-out estimate is unreliable for {unreliable:,} {unit}(s), and likely too "
        "high. The group `loo` of posterior.nc says which. The posterior is not affected."
    )
    return Outcome(
        {"loo": group},
        {"loo": summary},
        warnings=[warning] if unreliable else [],
        sections=[Section("Leave-one-out", [text], table=table)],
    )


def total(elpd: np.ndarray) -> Json:
    """Of pointwise values, or of their differences between two models."""
    return {"elpd": float(elpd.sum()), "error": float(np.sqrt(len(elpd) * elpd.var()))}


def pointwise(name: str, unit: str, labels: Any, values: np.ndarray, chains: int) -> "xr.Dataset":
    """ArviZ's group `log_likelihood`, from (draw, observation)."""
    import xarray as xr

    shaped = values.reshape(chains, -1, values.shape[1])
    places = {"chain": np.arange(chains), "draw": np.arange(shaped.shape[1]), unit: labels}
    return xr.Dataset({name: (("chain", "draw", unit), shaped)}, places)


def not_stored() -> "xr.Dataset":
    """Without this group, ArviZ takes the total for one observation. It quotes these names."""
    import xarray as xr

    names = "shardwise did not store pointwise values", "see loo and notes in summary.json"
    return xr.Dataset(dict.fromkeys(names, np.nan))
