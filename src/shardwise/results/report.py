"""The self-contained HTML report."""

import base64
from importlib.resources import files

import jinja2
import xarray as xr
import yaml

from shardwise.results import figures
from shardwise.results.outcome import scalar_columns
from shardwise.storage import Json

_MOST_ROWS = 300


def render(summary: Json, groups: dict[str, xr.Dataset]) -> str:
    images = {}
    if summary.get("parameters"):
        refined, consensus = (scalar_columns(groups[name]) for name in ("posterior", "consensus"))
        images["corner"] = figures.corner(refined, consensus, summary.get("truth", {}))
    if history := summary.get("round_history"):
        images["rounds"] = figures.ess_by_round(history, summary["config"]["target_ess"])
    fits = []
    if "diagnostics" in groups:
        table = groups["diagnostics"].to_dataframe().reset_index()
        worst_first = table.sort_values("status", kind="stable")  # failed, not converged, ok
        fits = worst_first.head(_MOST_ROWS).to_dict("records")

    environment = jinja2.Environment(autoescape=True, trim_blocks=True, lstrip_blocks=True)
    environment.filters["number"] = lambda value, spec=".4g": (
        "–" if value is None else format(value, spec)
    )
    template = files(__package__).joinpath("report.html.j2").read_text("utf-8")
    return environment.from_string(template).render(
        summary=summary,
        images={name: base64.b64encode(png).decode() for name, png in images.items()},
        fits=fits,
        most_parameters=figures.MOST_PARAMETERS,
        config=yaml.safe_dump(summary["config"], sort_keys=False, allow_unicode=True),
    )
