"""The tables of docs/config.md: `python -m shardwise.io.config.reference`."""

from typing import Literal, get_args, get_origin

from shardwise.io import config

_SECTIONS: dict[str, type[config.Section]] = {
    "Top level": config.Config,
    "`arguments.NAME` (one of the first seven keys; a bare name means `column`)": config.Argument,
    "`gw`": config.GravitationalWaves,
    "`gw.columns.NAME`": config.Column,
    "`gw.simulate`": config.Simulation,
    "`priors.NAME` (exactly one key)": config.Prior,
    "`sampling`": config.Sampling,
    "`refinement`": config.Refinement,
    "`cluster`": config.Cluster,
}


def reference_tables() -> str:
    lines = []
    for title, section in _SECTIONS.items():
        lines += [f"## {title}", "", "| key | default | meaning |", "|---|---|---|"]
        for key, field in section.model_fields.items():
            value = (
                field.default[0]
                if field.default and isinstance(field.default, list)
                else field.default
            )
            plain = isinstance(value, str | int | float)
            default = "required" if field.is_required() else f"`{value}`" if plain else ""
            meaning = field.description or ""
            choices = get_args(field.annotation) if get_origin(field.annotation) is Literal else ()
            if len(choices) > 1:
                meaning += f" One of {', '.join(f'`{choice}`' for choice in choices)}."
            lines.append(f"| `{key}` | {default} | {meaning} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference_tables(), end="")
