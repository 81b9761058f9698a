"""How far each variant of a batch moves each parameter, in its base's standard deviations."""

import math

from shardwise.models.outcome import Section, Table
from shardwise.types import Json

_COLUMNS = ["analysis", "of", "changes", "trusted", "parameter", "shift", "error", "width_ratio"]
_MOST_SHOWN = 300


def of_variants(members: dict[str, Json]) -> Json:
    """By the name of each variant, from the analyses' summaries."""
    found = {}
    for name, own in members.items():
        if not (variant := own.get("variant")):
            continue
        base, moves = members[variant["of"]], {}
        for parameter, old in base.get("parameters", {}).items():
            if not (old["sd"] and (new := own.get("parameters", {}).get(parameter))):
                continue
            ratio = new["sd"] / old["sd"]
            # As if the two shared no draws, so it is an upper bound.
            error = math.hypot(base["least_ess"] ** -0.5, ratio * own["least_ess"] ** -0.5)
            shift = (new["mean"] - old["mean"]) / old["sd"]
            moves[parameter] = {"shift": shift, "error": error, "width_ratio": ratio}
        found[name] = {
            "of": variant["of"],
            "changes": ", ".join(variant["changes"]),
            "trusted": own["trusted"] and base["trusted"],
            "parameters": moves,
        }
    return found


def table(variants: Json) -> Table:
    rows = [
        [name, one["of"], one["changes"], one["trusted"], parameter, *moves.values()]
        for name, one in variants.items()
        for parameter, moves in one["parameters"].items()
    ]
    return [_COLUMNS, *rows]


def section(variants: Json) -> Section:
    text = [
        "How far each variant moves each mean, in standard deviations of the analysis that it is a "
        "variant of. In brackets is the ratio of their widths. sensitivity.csv adds the errors."
    ]
    for name, one in variants.items():
        doubt = "" if one["trusted"] else " One of the two is not trusted."
        text.append(f"Beside {one['of']}, {name} changes {one['changes']}.{doubt}")
    each, form = (
        [one["parameters"] for one in variants.values()],
        "{shift:+.2f} (×{width_ratio:.2f})",
    )
    rows = [
        [name, *(form.format(**own[name]) if name in own else None for own in each)]
        for name in dict.fromkeys(name for own in each for name in own)
    ]
    return Section("Sensitivity", text, table=[["parameter", *variants], *rows[:_MOST_SHOWN]])
