"""The factors of the merger rate, by name. Their equations are in `shardwise.populations`."""

from shardwise.errors import InputError, suggest
from shardwise.io.config import GravitationalWaves, Prior
from shardwise.models.gw.components import correlations, flexible, mass, redshift, spin
from shardwise.models.gw.components.base import Component, Defaults, Domain, Maker
from shardwise.models.gw.components.custom import Custom
from shardwise.models.gw.components.function import Function

BUILT_IN: dict[str, dict[str, Maker]] = {
    "mass": mass.MODELS | flexible.MODELS,
    "spin": spin.MODELS | correlations.MODELS | flexible.MODELS,
    "redshift": redshift.MODELS | flexible.MODELS,
}
_SPIN_SETS = {
    "default": ["beta_magnitudes", "tilt_mixture"],
    "truncated_normal": ["normal_magnitudes", "tilt_mixture"],
    "none": [],
}
_GWTC4: tuple[list[str], Defaults] = (
    ["broken_power_law_two_peaks", "truncated_normal", "power_law"],
    {"mlow_2": Prior(uniform=(3, "mlow_1")), "mu_spin": (-1, 1)},
)
PRESETS: dict[str, tuple[list[str], Defaults]] = {
    "gwtc3": (["power_law_peak", "default", "power_law"], {}),
    "gwtc4": _GWTC4,
    "gwtc5": _GWTC4,
}
"""The LVK's default models: of mass, spin and redshift, with the priors that differ from ours."""


def named(settings: GravitationalWaves) -> list[tuple[str, str]]:
    """Each model, after the key that it stands under."""
    if not (whole := settings.population):
        return [(key, name) for key in BUILT_IN for name in settings.models(key)]
    if ":" in whole:
        return [("population", whole)]
    if whole not in PRESETS:
        raise _unknown("population", whole, list(PRESETS))
    return list(zip(BUILT_IN, PRESETS[whole][0], strict=True))


def chosen(settings: GravitationalWaves) -> list[Component]:
    parts: list[Component] = []
    for key, name in named(settings):
        sets = _SPIN_SETS if key == "spin" else {}
        if ":" in name:
            parts.append((Function if key == "population" else Custom)(settings, key, name))
        elif name in BUILT_IN[key] or name in sets:
            parts += [BUILT_IN[key][one](settings, key, one) for one in sets.get(name, [name])]
        else:
            raise _unknown(key, name, [*BUILT_IN[key], *sets])
    changed = PRESETS.get(settings.population or "", ([], {}))[1]
    for part in parts:
        part.priors = {name: changed.get(name, one) for name, one in part.priors.items()}
    _check_together(settings, parts)
    return parts


def _unknown(key: str, name: str, known: list[str]) -> InputError:
    return InputError(
        f"`gw.{key}`: there is no model '{name}'. {suggest(name, known)} Write your own as "
        "`file.py:function`."
    )


def _check_together(settings: GravitationalWaves, parts: list[Component]) -> None:
    labels = [label for part in parts for label in part.labels]
    for name in settings.arguments.keys() - set(labels):
        hint = suggest(name, labels) if labels else "Remove it."
        raise InputError(
            f"`gw.arguments`: '{name}' names no model that is a class or takes arguments. {hint}"
        )
    if settings.mass_density and not any(one.key == "mass" and one.source for one in parts):
        raise InputError("`gw.mass_density` is for a mass model of your own. Remove it.")
    described = [name for part in parts for name in part.describes]
    if twice := [name for name in described if described.count(name) > 1]:
        raise InputError(f"`gw.spin`: two of its models describe `{twice[0]}`. Keep one.")
    for part in (one for one in parts if one.name.endswith("_copula") and not one.source):
        key = "redshift" if "_z_" in part.name else "mass"
        if any(one.key == key and one.has_sites for one in parts):
            raise InputError(
                f"`gw.spin`: {part.name} needs a parametric `gw.{key}`. Choose one, or write the "
                "model as `gw.population`."
            )


__all__ = ["BUILT_IN", "PRESETS", "Component", "Custom", "Domain", "chosen", "named"]
