"""Assemble the results of a GW analysis."""

from dataclasses import replace

import numpy as np
import xarray as xr

from shardwise.core.draws import Draws
from shardwise.models import loo
from shardwise.models.analysis import Analysis
from shardwise.models.gw import components, symbols
from shardwise.models.gw.coverage import effect
from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood
from shardwise.models.gw.review import cuts, edges, error, events, membership, priors
from shardwise.models.gw.review.distributions import reference_redshift
from shardwise.models.gw.review.inspection import Inspection, gather
from shardwise.models.gw.review.rates import shapes
from shardwise.models.outcome import (
    Outcome,
    Section,
    Table,
    as_chains,
    log_prior_group,
    scalar_columns,
)
from shardwise.numerics import predictive
from shardwise.numerics.loo import psis_loo
from shardwise.types import Arrays, Json

_PRIOR_DRAWS, _PRIOR_CURVES = 2048, 256


def review(
    analysis: Analysis,
    likelihood: CatalogueLikelihood,
    final: Draws,
    draws: Arrays,
    answers: list[tuple[Arrays, Json]],
) -> Outcome:
    facts, settings = analysis.description.facts, likelihood.settings
    names = [event["name"] for event in facts["events"]]
    metadata = {
        "events": names,
        "event_waveforms": [event["analysis"] for event in facts["events"]],
        "model_names": [name for _, name in components.named(settings)],
        "reference_redshift": reference_redshift(settings),
    }
    details = {"popsummary": metadata, "deterministic": analysis.description.derived}
    if len(final.chosen) == 0:
        return Outcome(details=details)

    selection = final.pick(final.values["selection"])
    seen = gather(analysis, likelihood.population, final, answers)
    inspected = {name: one[seen.draws] for name, one in draws.items()}

    judged = Outcome(reasons=list(facts["reasons"]))
    judged.extend(effect.assess(facts, likelihood, final, draws))
    judged.extend(error.assess(facts, likelihood, final, seen, draws))
    judged.extend(cuts.assess(likelihood.detections.cuts, facts, final, seen, inspected))
    judged.summary["monte_carlo"]["cuts"] = judged.summary.pop("cuts")
    if analysis.is_brief:
        return judged

    prior = _from_prior(analysis, likelihood)
    outcome = shapes(analysis, likelihood, final, seen.catalogues, prior[:_PRIOR_CURVES])
    outcome.details |= details
    _predictive(seen, outcome)
    outcome.extend(judged)
    terms = priors.log_densities(likelihood.population.prior, final.posterior, draws)
    outcome.groups["log_prior"] = log_prior_group(terms, final.chains)
    probes = edges.probes(final.posterior[seen.draws])
    at_probes = likelihood.density.prior.log_densities(probes.points)
    detected = seen.probed["injection_sums"] / facts["generated"]
    at_probes = at_probes + likelihood.log_further(probes.points, detected)
    gains = edges.gains(seen.probed, at_probes, facts, likelihood.detections.cuts.excess)
    # An event's likelihood is its mean weight over the detected fraction.
    pointwise = seen.log_events + seen.levels - np.log(selection[seen.draws, None])
    each = psis_loo(pointwise.T)
    outcome.groups["events"] = events.describe(
        names, seen, inspected, pointwise, each["pareto_k"].copy(), probes, gains
    )
    outcome.sections.append(events.section(outcome.groups["events"]))
    if seen.membership is not None:
        parts = {"subpopulation": np.array(facts["subpopulations"], dtype=object)}
        outcome.groups["events"] = outcome.groups["events"].assign_coords(parts)
        outcome.groups["events"]["membership"] = ("event", "subpopulation"), seen.membership.T
        outcome.sections.append(membership.section(outcome.groups["events"]))
    # Beyond an edge, the weights would be unbounded.
    each["pareto_k"][outcome.groups["events"]["holds_an_edge"].values] = np.inf
    outcome.extend(_leave_one_out(names, pointwise, each, seen.draws, final))
    before = (
        scalar_columns(as_chains(likelihood.density.prior.reports(prior))) if len(prior) else {}
    )
    outcome.details["prior_intervals"] = {n: np.percentile(v, [5, 95]) for n, v in before.items()}
    spread = final.posterior[np.linspace(0, len(final.chosen) - 1, 16).astype(int)]
    outcome.details["site_priors"] = priors.descriptions(likelihood.population.prior, spread)
    named = analysis.description.symbols
    outcome.details["units"] = {name: one for name, one in symbols.UNITS.items() if name in named}
    return outcome


def _from_prior(analysis: Analysis, likelihood: CatalogueLikelihood) -> np.ndarray:
    if analysis.description.improper:
        return np.zeros((0, analysis.description.space.dimension))
    points = likelihood.population.prior.explored()[1]
    return points[analysis.rng("prior").choice(len(points), _PRIOR_DRAWS)]


def _leave_one_out(
    names: list[str], values: np.ndarray, each: Arrays, draws: np.ndarray, final: Draws
) -> Outcome:
    labels = np.array(names, dtype=object)
    outcome = loo.outcome("event", labels, each, len(values))
    outcome.sections = [replace(outcome.sections[0], table=None)]  # the events have their own
    is_whole = len(draws) == len(final.chosen)
    group = loo.pointwise("events", "event", labels, values, final.chains if is_whole else 1)
    # ArviZ matches groups by their coordinates.
    outcome.groups["log_likelihood"] = group if is_whole else group.assign_coords(draw=draws)
    return outcome


def _predictive(seen: Inspection, outcome: Outcome) -> None:
    p_values = {n: predictive.p_value(one, seen.predicted[n]) for n, one in seen.observed.items()}
    outcome.summary["predictive_p_values"] = p_values
    outcome.warnings += [
        f"The detections' `{name}` is unlike what the fitted population predicts (p = {p:.3f}). "
        "Try another model, and check that the injections match the events' selection."
        for name, p in p_values.items()
        if p < predictive.POOR_FIT
    ]
    variables = {name: (("catalogue", "detection"), one) for name, one in seen.predicted.items()}
    outcome.groups["predicted"] = xr.Dataset(variables, {"catalogue": seen.catalogues})
    text = "The events, reweighted to the population, beside as many predicted detections."
    table: Table = [["", *p_values], ["p-value", *p_values.values()]]
    outcome.sections.append(Section("Predictive check", [text], "predictive", table))
