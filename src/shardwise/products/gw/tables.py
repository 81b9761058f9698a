"""The tables of a population paper: the parameters with their priors, and the events."""

from pathlib import Path
from typing import Any

import numpy as np

from shardwise.models.outcome import describe
from shardwise.products.latex import as_latex, interval, write_latex
from shardwise.products.spreadsheet import write_table
from shardwise.products.stored import Stored
from shardwise.types import Json

_FIGURES = ["mean", "sd", "q05", "median", "q95"]
_MOST_IN_LATEX = 200


def fixed_values(result: Stored) -> dict[str, float]:
    priors = result.summary.get("priors", {})
    return {name: prior["fixed"] for name, prior in priors.items() if "fixed" in prior}


def write_parameters(result: Stored, path: Path) -> None:
    errors, ends = _errors(result), result.details.get("prior_intervals", {})
    rows = [["parameter", "prior", "prior_q05", "prior_q95", *_FIGURES, "monte_carlo_error"]]
    for name, figures in _parameters(result).items():
        prior = [_prior(result, name), *ends.get(name, ["", ""])]
        rows.append([name, *prior, *(figures[key] for key in _FIGURES), errors.get(name, "")])
    for name, figures in result.summary.get("derived", {}).items():
        own = f"shardwise_{name}" if name in result.summary["parameters"] else name
        rows.append([own, "", "", "", *(figures[key] for key in _FIGURES), ""])
    write_table(path, rows)


def write_parameters_latex(result: Stored, path: Path) -> None:
    errors, symbols, rows = _errors(result), result.labels, []
    for name, figures in _parameters(result).items():
        label = f"${symbols[name]}$" if name in symbols else as_latex(name)
        error = "" if errors.get(name) is None else f"{errors[name]:.2f}"
        if name in result.summary.get("monte_carlo", {}).get("hard_edges", []):
            error += " (edge)"
        rows.append([label, as_latex(_prior(result, name)), interval(figures), error])
    if (left := len(rows) - _MOST_IN_LATEX) > 0:
        rows[_MOST_IN_LATEX:] = [[f"and {left:,} more", "", "", ""]]
    # At a reference redshift of zero, the two rates have one label.
    derived = {
        label: [label, "", interval(result.summary["derived"][name]), ""]
        for name, label in result.details.get("derived_labels", {}).items()
    }
    header = ["Parameter", "Prior", r"Median and 90\% interval", "Monte Carlo error [sd]"]
    if result.caveats:
        header[2] += r"$^\dagger$"
    write_latex(path, header, [rows, list(derived.values())], result.caveats)


def write_events(result: Stored, path: Path) -> None:
    cells: dict[str, Any] = {"event": result.details["popsummary"]["events"]}
    if events := result.groups.get("events"):
        shifts = events["leave_one_out_shift"].values
        most, is_known = np.abs(shifts).argmax(axis=1), np.isfinite(shifts).all(axis=1)
        largest = {
            "leave_one_out_shift": shifts[np.arange(len(most)), most],
            "most_moved_parameter": events["parameter"].values[most],
        }
        cells |= {name: np.where(is_known, one.astype(object), "") for name, one in largest.items()}
        cells["leave_one_out_pareto_k"] = events["leave_one_out_pareto_k"].values.tolist()
        cells["median_ess"] = np.median(events["ess"].values, axis=0).tolist()
        for part in events["membership"].T if "membership" in events else ():
            cells[f"probability_{part['subpopulation'].item()}"] = part.values.tolist()
        for name in result.groups["predicted"]:
            quantiles = np.percentile(events[name].values, [5, 50, 95], axis=0).tolist()
            cells |= {f"{name}_{q}": one for q, one in zip(_FIGURES[2:], quantiles, strict=True)}
    write_table(path, [list(cells), *map(list, zip(*cells.values(), strict=True))])


def _parameters(result: Stored) -> Json:
    fixed = {name: describe(np.array([one])) for name, one in fixed_values(result).items()}
    return {**result.summary.get("parameters", {}), **fixed}


def _errors(result: Stored) -> Json:
    """The parameters' Monte Carlo errors, in standard deviations."""
    return dict(result.summary.get("monte_carlo", {}).get("error", {}))


def _prior(result: Stored, name: str) -> str:
    if name not in result.summary.get("priors", {}):
        site = name.partition("[")[0]
        unknown = "" if site in result.details["deterministic"] else "in the model"
        return str(result.details.get("site_priors", {}).get(site, unknown))
    ((kind, terms),) = result.summary["priors"][name].items()
    if kind == "fixed":
        return "fixed"
    listed = ", ".join(term if isinstance(term, str) else f"{term:g}" for term in terms)
    return f"{kind.replace('_', ' ')}({listed})"
