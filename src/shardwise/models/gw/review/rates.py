"""The distributions and rates as the results hold them: groups and text."""

from dataclasses import replace

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from shardwise.core.draws import Draws
from shardwise.models.analysis import Analysis
from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood
from shardwise.models.gw.review import derived
from shardwise.models.gw.review.distributions import NEAR_ZERO, Distributions, Pair, middles
from shardwise.models.outcome import Outcome, Section, Table, as_chains, describe
from shardwise.types import Arrays, Json

_QUANTILES = [0.05, 0.5, 0.95]
_AS_RATES, _MASS_BINS = ("mass_1", "mass_2", "mass_ratio"), [5.0, 20.0, 50.0, 100.0]
_MOST_PUBLISHED, _OF_MANY_PUBLISHED = 5000, 1000
_LINES = (
    "Medians, means, and bands that hold 90%. Dotted lines enclose 90% of the prior's shapes, at "
    "the posterior's rate."
)
_SHADED = "No injection lies in a grey region, so the data say nothing of the rate there."


def shapes(
    analysis: Analysis,
    likelihood: CatalogueLikelihood,
    final: Draws,
    catalogues: np.ndarray,
    prior: np.ndarray,
) -> Outcome:
    """`prior` are points from it, if it has any."""
    facts, points = analysis.description.facts, final.posterior
    found = Distributions(likelihood, points[catalogues])
    published = catalogues if analysis.is_variant else _published(len(points), catalogues)
    reference = found.reference
    # All at once, so that the points of each integral are laid out once.
    every = found.at(np.vstack([points[published], prior]))
    listed, count = np.searchsorted(published, catalogues), len(published)
    marginals = {name: replace(m, density=m.density[listed]) for name, m in every.marginals.items()}
    curves = {name: one.density for name, one in every.marginals.items()}
    outcome = Outcome(reasons=every.reasons(listed))
    stored = {
        f"p_{name}": (("catalogue", name), _single(one.density)) for name, one in marginals.items()
    }
    attributes: Json = {name: {"quantity": "probability density"} for name in marginals}
    text, rates = [f"{_LINES} {_SHADED}"], {}

    if facts["years"]:
        selection = final.pick(final.values["selection"])
        # With a log-uniform prior on the rate, the expected number of detections is Gamma(N).
        detections = analysis.rng("rate").gamma(len(facts["events"]), size=len(selection))
        scale = (detections / selection / facts["years"])[:, None]
        if likelihood.settings.absolute_rate:
            scale = np.full_like(scale, np.exp(facts["log_offset"]))
        redshifts = np.maximum([0, reference], NEAR_ZERO)
        unscaled = every.rates(every.points, redshifts)
        at_two = unscaled[:count]
        if count < len(points):  # by fewer nodes, whose error is much the same at every draw
            at_two = found.rates(points, redshifts)
            at_two *= np.median(unscaled[:count] / at_two[published], axis=0)
        at_two = scale * at_two
        rates = {"rate": at_two[:, 0], "reference_rate": at_two[:, 1]}
        # The prior's shapes are given the posterior's rates.
        rate = at_two[np.append(published, np.resize(catalogues, len(prior))), 1:]
        curves |= {name: curves[name] * rate for name in _AS_RATES}
        with np.errstate(all="ignore"):
            curves["redshift"] = every.evolution * rate / unscaled[:, 1:]
        stored["rate"] = ("catalogue", "redshift"), _single(curves["redshift"][listed])
        attributes["redshift"] = {"quantity": "rate per Gpc^3 per year"}
        for name in _AS_RATES:
            attributes[name] = {
                "quantity": "rate density per Gpc^3 per year",
                "redshift": reference,
            }
        summary = {name: describe(one) for name, one in rates.items()}
        outcome.summary["rates"] = summary | {"reference_redshift": reference}
        outcome.groups["rates"] = as_chains(rates, final.chains)
        text.append(
            "The merger rate at z = {z:g} is {median:.3g} Gpc⁻³ yr⁻¹ (90%: {q05:.3g} to "
            "{q95:.3g}). The other distributions are for that redshift.".format(
                z=reference, **summary["reference_rate"]
            )
        )

    with np.errstate(all="ignore"):
        bands = {n: _band(one[count:]) for n, one in curves.items() if len(prior)}
    bins = found.population.settings.mass_bins or _MASS_BINS
    own_rates = {name: one[catalogues] for name, one in rates.items()}
    quantities = derived.quantities(marginals["mass_1"], own_rates, reference, bins)
    quantities |= {name: (quantities[name][0], one) for name, one in rates.items()}
    outcome.summary["derived"] = {name: describe(one) for name, (_, one) in quantities.items()}
    outcome.details = {
        "derived_labels": {name: label for name, (label, _) in quantities.items()},
        "prior_bands": bands,
        "extent": facts["extent"],
    }
    grids = {name: one.centres for name, one in marginals.items()}
    outcome.groups["curves"] = xr.Dataset(
        {
            f"over_{name}": (("draw", name), _single(one[:count]), attributes[name])
            for name, one in curves.items()
        },
        grids | {"draw": published},
    )
    grids["catalogue"] = catalogues
    outcome.groups["distributions"] = xr.Dataset(stored, grids)
    table = _subpopulations(found, grids, outcome) if found.subpopulations else None
    outcome.sections.append(Section("The population", text, "distributions", table))
    _pairs(found.pairs, catalogues, outcome)
    outcome.sections.append(derived.section(quantities))
    return outcome


def _band(curves: np.ndarray) -> np.ndarray:
    """Which holds 90% of those that are defined."""
    defined = curves[np.isfinite(curves).all(axis=1)]
    return np.percentile(defined if len(defined) else curves, [5, 95], axis=0)


@np.errstate(over="ignore", under="ignore")
def _single(values: ArrayLike) -> np.ndarray:
    return np.asarray(values, np.float32)


def _published(total: int, catalogues: np.ndarray) -> np.ndarray:
    """All draws, unless they are the many and correlated ones of long chains."""
    step = 1 if total <= _MOST_PUBLISHED else total // _OF_MANY_PUBLISHED
    return np.union1d(np.arange(0, total, step), catalogues)


def _subpopulations(found: Distributions, grids: Arrays, outcome: Outcome) -> Table:
    """Adds to `outcome`."""
    each = found.subpopulations
    columns = list(next(iter(each.values())))
    stored = {
        f"p_{name}": (
            ("subpopulation", "catalogue", name),
            _single([own[name].density for own in each.values()]),
        )
        for name in columns
    }
    at_reference = min(columns, key=lambda name: name == "redshift")
    shares = {label: own[at_reference].masses.sum(axis=1) for label, own in each.items()}
    outcome.groups["subpopulations"] = xr.Dataset(
        {**stored, "share": (("subpopulation", "catalogue"), list(shares.values()))},
        {name: grids[name] for name in (*columns, "catalogue")}
        | {"subpopulation": np.array(list(each), dtype=object)},
    )
    outcome.summary["subpopulations"] = {label: describe(one) for label, one in shares.items()}
    rows = [[label, *np.quantile(one, _QUANTILES)] for label, one in shares.items()]
    return [["share of the mergers", "5%", "median", "95%"], *rows]


def _pairs(pairs: list[Pair], catalogues: np.ndarray, outcome: Outcome) -> None:
    """Adds to `outcome`."""
    stored: Json = {}
    grids = {"catalogue": catalogues, "quantile": np.array(_QUANTILES)}
    for pair in pairs:
        (x, x_edges), (y, y_edges) = pair.edges.items()
        grids |= {x: middles(x_edges), y: middles(y_edges)}
        with np.errstate(all="ignore"):
            given = pair.masses / pair.masses.sum(axis=2, keepdims=True)
        mean = given @ grids[y]
        width = np.sqrt(np.maximum(given @ grids[y] ** 2 - mean**2, 0))
        joint = np.quantile(pair.masses, _QUANTILES, axis=0) / np.outer(
            *map(np.diff, pair.edges.values())
        )
        conditional = np.quantile(np.nan_to_num(given), _QUANTILES, axis=0) / np.diff(y_edges)
        stored |= {
            f"p_{x}_{y}": (("quantile", x, y), joint),
            f"p_{y}_given_{x}": (("quantile", x, y), conditional),
            f"mean_{y}_given_{x}": (("catalogue", x), mean),
            f"sd_{y}_given_{x}": (("catalogue", x), width),
        }
    if pairs:
        group = outcome.groups["joint"] = xr.Dataset(stored, grids)
        for name, edges in (one for pair in pairs for one in pair.edges.items()):
            group[name].attrs["edges"] = edges
        outcome.details["pairs"] = [list(pair.edges) for pair in pairs]
        text = (
            "The pairs that depend on each other most. Blue is their median density, over four "
            "decades. The line is the mean of the second given the first, with a band that holds "
            f"90%. {_SHADED}"
        )
        outcome.sections.append(Section("Pairs of columns", [text], "joint"))
