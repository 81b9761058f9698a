"""The self-contained HTML report."""

import base64
from itertools import groupby
from typing import Any

import jinja2
import yaml
from matplotlib.figure import Figure

from shardwise.models.outcome import scalar_columns
from shardwise.products import figures
from shardwise.products.corner import MOST_FIGURES
from shardwise.products.stored import Stored

_MOST_ROWS, _OF_LONG_SITE = 300, 10


def render(result: Stored, corners: dict[str, Figure], drawn: dict[str, Figure]) -> str:
    summary, groups, images, listed = result.summary, result.groups, {}, []
    if summary.get("parameters"):
        columns = scalar_columns(groups["posterior"])
        labels = dict(zip(columns, summary["parameters"], strict=True))
        refined = {labels[name]: one for name, one in columns.items()}
        merged = {labels[name]: one for name, one in scalar_columns(groups["consensus"]).items()}
        if len(refined) > _MOST_ROWS:
            by_site = groupby(refined, lambda name: name.partition("[")[0])
            sites = sorted((list(names)[:_OF_LONG_SITE] for _, names in by_site), key=len)
            refined = {name: refined[name] for names in sites for name in names}
        listed = [(name, summary["parameters"][name]) for name in refined]
        images["consensus"] = figures.consensus(
            {name: one for name, one in refined.items() if name in merged}, merged
        )
    if history := summary.get("round_history"):
        images["rounds"] = figures.ess_by_round(history, summary["config"]["target_ess"])
    fits = []
    if "diagnostics" in groups:
        table = groups["diagnostics"].to_dataframe().reset_index()
        worst_first = table.sort_values("status", kind="stable")  # failed, not converged, ok
        fits = worst_first.head(_MOST_ROWS).to_dict("records")

    return fill(
        "report.html.j2",
        summary=summary,
        images=images,
        sections=result.sections,
        drawn=drawn,
        fits=fits,
        parameters=listed,
        errors=summary.get("monte_carlo", {}).get("error"),
        corners=corners,
        most_corners=MOST_FIGURES,
        config=yaml.safe_dump(summary["config"], sort_keys=False, allow_unicode=True),
    )


def fill(template: str, **values: Any) -> str:
    loader = jinja2.PackageLoader(__package__, "templates")
    environment = jinja2.Environment(
        loader=loader, autoescape=True, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters["number"] = _number
    environment.filters["png"] = figures.png
    environment.filters["address"] = lambda png: (
        f"data:image/png;base64,{base64.b64encode(png).decode()}"
    )
    return environment.get_template(template).render(**values)


def _number(value: float | str | None, spec: str = ".4g") -> str:
    return "–" if value is None else value if isinstance(value, str) else format(value, spec)
