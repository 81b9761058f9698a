"""The priors and posteriors of a paper's table, with the quantities that follow from them."""

from collections.abc import Callable
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from shardwise.io.config import Prior
from shardwise.models.gw.review.distributions import Marginal
from shardwise.models.outcome import Section, Table, describe, write_table
from shardwise.products.latex import as_latex, interval, write_latex
from shardwise.types import Arrays, Json
from shardwise.workflow.plan import Plan

type Derived = dict[str, tuple[str, np.ndarray]]
"""By name: the LaTeX of a quantity, and its draws."""

_HEADER = ["parameter", "prior", "prior_q05", "prior_q95", "mean", "sd", "q05", "median", "q95"]
_RATE = r"[Gpc$^{-3}$\,yr$^{-1}$]"
_MOST_IN_LATEX = 200


def derived(masses: Marginal, rates: Arrays, reference: float, bins: list[float]) -> Derived:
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


def section(quantities: Derived) -> Section:
    rows = [[name, *np.percentile(one, [5, 50, 95])] for name, (_, one) in quantities.items()]
    text = (
        "Masses are in M☉, and rates in Gpc⁻³ yr⁻¹. All but `rate`, which is for z = 0, are for "
        "the reference redshift. parameters.csv and parameters.tex have these and the priors."
    )
    return Section("Derived quantities", [text], table=[["", "5%", "median", "95%"], *rows])


def files(
    plan: Plan,
    draws: Arrays,
    prior_draws: Arrays,
    quantities: Derived,
    errors: dict[str, float],
    at_edges: list[str],
    caveats: list[str],
) -> dict[str, Callable[[Path], None]]:
    """`errors` are the parameters' Monte Carlo errors, in standard deviations. See `hard_edges`."""
    described = plan.description
    priors = {name: Prior(**one) for name, one in described.facts["prior"]["priors"].items()}
    fixed = {name: np.array([one.fixed]) for name, one in priors.items() if one.fixed is not None}
    rows: Table = [[*_HEADER, "monte_carlo_error"]]
    cells: list[list[list[str]]] = [[], []]
    for name, values in (draws | fixed).items():
        figures, symbol = describe(values), described.symbols.get(name)
        is_derived = name.partition("[")[0] in described.derived
        prior = _prior(priors[name]) if name in priors else "" if is_derived else "in the model"
        ends = np.percentile(prior_draws[name], [5, 95]) if name in prior_draws else ["", ""]
        rows.append([name, prior, *ends, *_figures(figures), errors.get(name, "")])
        label = f"${symbol}$" if symbol else as_latex(name)
        error = f"{errors[name]:.2f}" if name in errors else ""
        if name in at_edges:
            error += " (edge)"
        cells[0].append([label, as_latex(prior), interval(figures), error])
    for name, (label, values) in quantities.items():
        figures = describe(values)
        rows.append(
            [f"shardwise_{name}" if name in draws else name, "", "", "", *_figures(figures), ""]
        )
        if name != "reference_rate" or label != quantities["rate"][0]:
            cells[1].append([label, "", interval(figures), ""])
    if (left := len(cells[0]) - _MOST_IN_LATEX) > 0:
        cells[0][_MOST_IN_LATEX:] = [[f"and {left:,} more", "", "", ""]]
    header = ["Parameter", "Prior", r"Median and 90\% interval", "Monte Carlo error [sd]"]
    if caveats:
        header[2] += r"$^\dagger$"
    return {
        "parameters.csv": partial(write_table, rows=rows),
        "parameters.tex": partial(write_latex, header=header, parts=cells, notes=caveats),
    }


def _figures(figures: Json) -> list[float]:
    return [float(figures[key]) for key in _HEADER[4:]]


def _prior(prior: Prior) -> str:
    (kind,) = prior.model_dump(exclude_none=True)
    terms = (term if isinstance(term, str) else f"{term:g}" for term in prior.terms)
    return "fixed" if kind == "fixed" else f"{kind.replace('_', ' ')}({', '.join(terms)})"
