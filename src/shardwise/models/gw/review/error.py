"""The Monte Carlo error of each estimate, and the verdict on it."""

import math

import numpy as np

from shardwise.core.draws import Draws
from shardwise.models.gw.facts import Facts
from shardwise.models.gw.likelihood.catalogue import CatalogueLikelihood
from shardwise.models.gw.review import further, hard_edges, information
from shardwise.models.gw.review.influence import SOURCES, scores
from shardwise.models.gw.review.inspection import Inspection
from shardwise.models.outcome import Outcome, Section, Table, listing
from shardwise.types import Arrays, Json

MAX_ERROR = 0.4
"""In standard deviations. With that much, a 90% interval holds the truth 87% of the time."""
_FEWEST_INJECTIONS = 10
"""Effective ones. Fewer cannot show their own scatter."""
_MAX_KERNEL_ERROR = 0.05
_SHOWN = 30
_FEWER = (
    "A model with fewer narrow features needs fewer, and so does one that states a cut, "
    "`gw.max_variance`."
)
_QUANTITIES = {
    "variance": "variance of the log-likelihood",
    "least_event_ess": "least ESS of any event",
    "injection_ess": "ESS of the injections",
}


def assess(
    facts: Facts,
    likelihood: CatalogueLikelihood,
    final: Draws,
    seen: Inspection,
    parameters: Arrays,
) -> Outcome:
    values = {name: final.pick(one) for name, one in final.values.items()}
    at_edges = hard_edges.find(facts, likelihood, final.posterior, parameters)
    variance, events = values["variance"][seen.weighed], len(facts["events"])
    of_selection = 1 / values["injection_ess"][seen.weighed] - 1 / facts["generated"]
    of_events = variance - events**2 * of_selection
    of_selection *= likelihood.expected(values["selection"][seen.weighed]) ** 2
    own = scores({name: one[seen.weighed] for name, one in parameters.items()})
    _, which, counts = np.unique(own, axis=0, return_inverse=True, return_counts=True)
    scatter, bias = seen.errors.of_means(own, of_selection, counts[which])
    of_catalogues = scores({name: one[seen.catalogues] for name, one in parameters.items()})
    if seen.remainder is not None:  # the plain estimator's logarithm is low by half its variance
        bias["events"] += _shifts(of_events / 2, own) + _shifts(seen.remainder, of_catalogues)
    parts = {f"from_{name}": np.hypot(scatter[name], bias[name]) for name in SOURCES}
    levels = np.zeros(0)
    if likelihood.population.observed:
        points = final.posterior[seen.catalogues]
        scatter["integrals"], levels = further.errors(likelihood.population, points, of_catalogues)
        parts["from_integrals"] = scatter["integrals"]
    parts["bias"] = bias["events"] + bias["injections"]
    parts = {"error": np.linalg.norm([*scatter.values(), parts["bias"]], axis=0)} | parts
    if likelihood.is_corrected:
        parts["correction"] = _shifts(values["bias_correction"][seen.weighed], own)
    errors = {key: dict(zip(parameters, one.tolist(), strict=True)) for key, one in parts.items()}

    shared = seen.errors.shared["events"] + seen.errors.shared["injections"]
    variance = of_events + events**2 * of_selection
    corrected = of_events / 2 if likelihood.is_corrected else 0.0
    lost = information.lost(variance, of_selection, shared, events, corrected)
    spread = {name: np.percentile(values[name], [5, 50, 95]) for name in _QUANTITIES}
    sketch = np.append(seen.errors.sketch, levels)
    summary = {
        "log_evidence_monte_carlo_error": math.hypot(lost.pop("log_evidence_error"), *levels),
        "monte_carlo": errors
        | {"hard_edges": at_edges}
        | {"quantiles": spread, "information_lost": lost, "evidence_sketch": sketch},
    }
    worst = [list(parameters)[at] for at in np.argsort(-parts["error"], kind="stable")]
    finding = _finding(facts, seen, errors, worst[0])
    reasons = [] if errors["error"][worst[0]] <= MAX_ERROR else [finding]
    reasons += _lone(facts, seen) + _kernel(facts, seen)
    if (usual := spread["injection_ess"][1]) < _FEWEST_INJECTIONS:
        reasons.append(
            f"There are too few injections inside the population: {usual:.1f} effective ones, so "
            "the Monte Carlo error cannot be told. The posterior may lie in a false peak. Use "
            "more injections, or keep the population's widths away from zero with their priors."
        )
    text = (
        "How far each mean is likely to lie from the one that unlimited injections and event "
        "samples would give, in standard deviations of the posterior. It includes the bias."
    )
    if likelihood.is_corrected:
        most = max(parameters, key=lambda name: abs(errors["correction"][name]))
        text += (
            " That is what may be left of it, as the likelihood is corrected. The correction has "
            f"moved '{most}' the most, by {errors['correction'][most]:+.2f}."
        )
    if at_edges:
        text += (
            f" It can be overstated for what moves an edge or a steep tail: {listing(at_edges)}."
        )
    table: Table = [["parameter", *(key.replace("_", " ") for key in errors)]]
    table += [[name, *(round(one[name], 2) for one in errors.values())] for name in worst[:_SHOWN]]
    cost = (
        "The likelihood's Monte Carlo error costs {bits:.2g} bits of information: {precision:.2g} "
        "by noise and {accuracy:.2g} by bias.".format(**lost)
    )
    sizes: Table = [["over the posterior", "5%", "median", "95%"]]
    sizes += [[label, *spread[name]] for name, label in _QUANTITIES.items()]
    sections = [
        Section("Monte Carlo error", [text, finding], table=table),
        Section("The likelihood's sums", [cost], table=sizes),
    ]
    return Outcome(summary=summary, reasons=reasons, sections=sections)


def _shifts(change: np.ndarray, standard: np.ndarray) -> np.ndarray:
    """Of the means, by a change of the log-likelihood. It is exact for a normal posterior."""
    return np.asarray(change @ standard / len(change))


def _finding(facts: Facts, seen: Inspection, errors: Json, name: str) -> str:
    """The largest error, its cause, and what would bring all of them well below the limit."""
    own = {source: errors[f"from_{source}"][name] for source in SOURCES}
    text = (
        f"The Monte Carlo error of '{name}' is {errors['error'][name]:.2f} standard deviations "
        f"(limit {MAX_ERROR}): {own['injections']:.2f} from the injections and "
        f"{own['events']:.2f} from the event samples."
    )
    if (of_integrals := errors.get("from_integrals", {}).get(name, 0)) > MAX_ERROR / 2:
        text += (
            f" The observed sites' integrals add {of_integrals:.2f}: raise their `nodes`, or give "
            "a siren more samples."
        )
    if errors["error"][name] <= MAX_ERROR:
        return f"{text} No other is larger. Halving either part takes four times as many."
    if not facts["is_corrected"] and abs(errors["bias"][name]) > own["events"] / 2 > MAX_ERROR / 4:
        text += " Much of it is a bias, which `gw.correct_bias: true` would shrink."
    noisiest = [facts["events"][at]["name"] for at in np.argsort(-seen.errors.unsteadiness)[:5]]
    samples = int(np.median([event["size"] for event in facts["events"]]))
    amounts = {
        "injections": ("injections", facts["found"], "found ones"),
        "events": ("event samples", samples, f"per event, above all for {listing(noisiest)}"),
    }
    for source, (what, amount, unit) in amounts.items():
        # Aim at half the limit for each part, so that the next run is not a toss-up.
        largest = np.nan_to_num(max(errors[f"from_{source}"].values()), nan=np.inf)
        factor = math.ceil(min(2 * largest / MAX_ERROR, 100) ** 2)
        if factor > 1:
            text += (
                f" There are too few {what}: use about {factor:,} times as many, "
                f"{factor * amount:,} {unit}."
            )
    return f"{text} {_FEWER}"


def _lone(facts: Facts, seen: Inspection) -> list[str]:
    names = [facts["events"][at]["name"] for at in np.flatnonzero(seen.errors.is_lone)]
    if not names:
        return []
    return [
        f"There are too few event samples inside the population: a single one stands for "
        f"{listing(names)}, so the Monte Carlo error cannot be told. Use more samples, widen the "
        "population, or list the event in `gw.exclude`."
    ]


def _kernel(facts: Facts, seen: Inspection) -> list[str]:
    if seen.kernel_error <= _MAX_KERNEL_ERROR:
        return []
    is_single = facts["precision"] == "float32"
    fix = "Set `gw.precision: float64`." if is_single else "Check it for overflow."
    return [
        "At the posterior's draws, the log-likelihood differs from that of your code as "
        f"written by {seen.kernel_error:.2g} (limit {_MAX_KERNEL_ERROR}). {fix}"
    ]
