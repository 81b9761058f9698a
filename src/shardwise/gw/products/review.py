"""Assemble the products of a GW analysis."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import xarray as xr

from shardwise.gw import components
from shardwise.gw.density import GWDensity
from shardwise.gw.products import error, events, figures, predictive
from shardwise.gw.products.export import write_popsummary
from shardwise.gw.products.inspection import Inspection, gather
from shardwise.gw.products.shapes import shapes
from shardwise.model.draws import Draws
from shardwise.model.evaluation import Evaluation
from shardwise.model.outcome import Outcome, Section, Table, write_table
from shardwise.model.plan import Plan
from shardwise.storage import Arrays, Json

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
        "model_names": [name for _, name in components.named(settings)],
    }
    if len(final.chosen) == 0:
        return _without_draws(metadata, draws)

    values = {name: one[final.chosen] for name, one in final.values.items()}
    seen = gather(plan, density.population, final, answers)
    inspected = {name: one[seen.draws] for name, one in draws.items()}

    found = shapes(plan, evaluation, final, seen.catalogues)
    outcome = found.outcome
    _predictive(seen, outcome)
    outcome.extend(error.assess(settings, facts, final, seen, inspected))
    outcome.groups["events"] = events.describe(
        names, seen, inspected, values["selection"][seen.draws]
    )
    rows = events.table(outcome.groups["events"], list(seen.observed))
    outcome.sections.append(events.section(rows))
    # A parameter keeps its name, whatever else would have it.
    added = {"shardwise_" * (n in draws) + n: one for n, one in (found.rates | values).items()}
    outcome.files |= {
        "events.csv": partial(write_table, rows=rows),
        "popsummary.h5": lambda path: write_popsummary(
            path, metadata, draws | added, seen, found.curves, found.attributes
        ),
    }
    return outcome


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
    outcome.files["predictive.pdf"] = partial(figures.save, figure)


def _without_draws(metadata: Json, draws: Arrays) -> Outcome:
    blank = partial(figures.save, figures.blank("No draw had a likelihood above zero."))
    files: dict[str, Callable[[Path], None]] = {
        "events.csv": partial(
            write_table, rows=[["event"], *([name] for name in metadata["events"])]
        ),
        "popsummary.h5": lambda path: write_popsummary(path, metadata, draws, None, {}, {}),
    }
    return Outcome(
        files=files | dict.fromkeys(["distributions.pdf", "joint.pdf", "predictive.pdf"], blank)
    )
