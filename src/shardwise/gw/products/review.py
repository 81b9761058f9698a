"""Assemble the products of a GW analysis."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from shardwise.gw.density import GWDensity
from shardwise.gw.products import distributions, error, events, figures, predictive
from shardwise.gw.products.export import write_popsummary
from shardwise.gw.products.inspection import Inspection, gather
from shardwise.model.draws import Draws
from shardwise.model.evaluation import Evaluation
from shardwise.model.outcome import Outcome, Section, Table, as_chains, describe, write_table
from shardwise.model.plan import Plan
from shardwise.storage import FORMAT_VERSION, Arrays, Json

_POOR_FIT = 0.01


def review(
    plan: Plan,
    evaluation: Evaluation,
    final: Draws,
    draws: Arrays,
    answers: list[tuple[Arrays, Json]],
) -> Outcome:
    density = evaluation.density
    assert isinstance(density, GWDensity)
    facts, settings = plan.description.facts, density.settings
    names = [event["name"] for event in facts["events"]]
    metadata = {
        "events": names,
        "event_waveforms": [event["analysis"] for event in facts["events"]],
        "model_names": [
            name for key in ("mass", "spin", "redshift") for name in settings.models(key)
        ],
    }
    if len(final.chosen) == 0:
        return _without_draws(metadata, draws)

    values = {name: one[final.chosen] for name, one in final.values.items()}
    seen = gather(plan, final, answers)
    inspected = {name: one[seen.draws] for name, one in draws.items()}

    outcome = Outcome()
    curves, rates, attributes = _distributions(
        plan, density, evaluation.prepare, final, seen, outcome
    )
    _predictive(seen, outcome)
    outcome.extend(error.assess(settings, facts, final, seen, inspected))
    outcome.groups["events"] = events.describe(
        names, seen, inspected, values["selection"][seen.draws]
    )
    rows = events.table(outcome.groups["events"], list(seen.observed))
    outcome.sections.append(events.section(rows))
    if rates:
        outcome.groups["rates"] = as_chains(rates, final.chains)
    outcome.files |= {
        "events.csv": partial(write_table, rows=rows),
        "popsummary.h5": lambda path: write_popsummary(
            path, metadata, draws | rates | values, seen, curves, attributes
        ),
    }
    return outcome


def _distributions(
    plan: Plan,
    density: GWDensity,
    prepare: distributions.Prepare,
    final: Draws,
    seen: Inspection,
    outcome: Outcome,
) -> tuple[figures.Curves, Arrays, Json]:
    """Adds to `outcome`. Returns the curves to publish, the rates, and what the curves are."""
    facts, population = plan.description.facts, density.population
    points, selection = final.points[final.chosen], final.values["selection"][final.chosen]
    found = distributions.marginals(density, prepare, points[seen.catalogues])
    outcome.warnings += distributions.warnings(found, facts["extent"], population.has_custom)
    curves = {name: (one.centres, one.density) for name, one in found.items()}
    stored = {f"p_{name}": (("catalogue", name), one.density) for name, one in found.items()}
    attributes: Json = {name: {"quantity": "probability density"} for name in curves}
    text, rates = ["Medians, and bands that hold 90%."], {}

    reference = min(distributions.REFERENCE_REDSHIFT, density.settings.z_max)
    # With a log-uniform prior on the rate, the expected number of detections is Gamma(N).
    detections = plan.rng("rate").gamma(len(facts["events"]), size=len(selection))
    per_year = detections / selection / (facts["years"] or np.nan)
    grid = curves["redshift"][0]
    shape = distributions.rates(density, prepare, points, np.append([1e-6, reference], grid))
    if facts["years"] and shape is not None:
        at_two, evolution = np.hsplit(per_year[:, None] * shape, [2])
        evolution = evolution[seen.catalogues]
        rates = {"rate": at_two[:, 0], "reference_rate": at_two[:, 1]}
        stored["rate"], curves["redshift"] = (
            (("catalogue", "redshift"), evolution),
            (grid, evolution),
        )
        attributes["redshift"] = {"quantity": "rate per Gpc^3 per year"}
        for name in ("mass_1", "mass_ratio"):
            curves[name] = curves[name][0], curves[name][1] * at_two[seen.catalogues, 1:]
            attributes[name] = {
                "quantity": "rate density per Gpc^3 per year",
                "redshift": reference,
            }
        summary = {name: describe(one) for name, one in rates.items()}
        outcome.summary["rates"] = summary | {"reference_redshift": reference}
        text.append(
            "The merger rate at z = {z:g} is {median:.3g} Gpc⁻³ yr⁻¹ (90%: {q05:.3g} to "
            "{q95:.3g}). The mass distributions are for that redshift.".format(
                z=reference, **summary["reference_rate"]
            )
        )
    grids = {name: one.centres for name, one in found.items()}
    outcome.groups["distributions"] = xr.Dataset(stored, grids | {"catalogue": seen.catalogues})
    figure = figures.distributions(curves, bool(rates))
    outcome.sections.append(Section("The population", text, figure))
    outcome.files["distributions.pdf"] = partial(_save, figure)
    return curves, rates, attributes


def _predictive(seen: Inspection, outcome: Outcome) -> None:
    p_values = {n: predictive.p_value(one, seen.predicted[n]) for n, one in seen.observed.items()}
    outcome.summary["predictive_p_values"] = p_values
    outcome.warnings += [
        f"The detections' `{name}` is unlike what the fitted population predicts (p = {p:.3f}). "
        "Try another model, and check that the injections match the events' selection."
        for name, p in p_values.items()
        if p < _POOR_FIT
    ]
    variables = {name: (("catalogue", "detection"), one) for name, one in seen.predicted.items()}
    outcome.groups["predicted"] = xr.Dataset(variables, {"catalogue": seen.catalogues})
    text = "The events, reweighted to the population, beside as many predicted detections."
    figure = figures.predictive_check(seen)
    table: Table = [["", *p_values], ["p-value", *p_values.values()]]
    outcome.sections.append(Section("Predictive check", [text], figure, table))
    outcome.files["predictive.pdf"] = partial(_save, figure)


def _without_draws(metadata: Json, draws: Arrays) -> Outcome:
    blank = Figure()
    blank.text(0.5, 0.5, "No draw had a likelihood above zero.", ha="center")
    files: dict[str, Callable[[Path], None]] = {
        "events.csv": partial(
            write_table, rows=[["event"], *([name] for name in metadata["events"])]
        ),
        "popsummary.h5": lambda path: write_popsummary(path, metadata, draws, None, {}, {}),
    }
    return Outcome(
        files=files | dict.fromkeys(["distributions.pdf", "predictive.pdf"], partial(_save, blank))
    )


def _save(figure: Figure, path: Path) -> None:
    metadata = {"Keywords": f"format_version {FORMAT_VERSION}", "CreationDate": None}
    figure.savefig(path, format="pdf", metadata=metadata)
