"""Build a model class, such as gwpopulation's, so that its grids cover the priors."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from shardwise.errors import InputError, suggest
from shardwise.io.config import GravitationalWaves
from shardwise.models.gw.components.base import Range

_LOWER_EDGES = ("mmin", "mlow_1", "mlow_2", "mmin_1", "mmin_2")


def arguments(
    kind: type, given: Mapping[str, Any], settings: GravitationalWaves, bounds: Mapping[str, Range]
) -> dict[str, Any]:
    """The class's own range of masses is widened to the priors', and never narrowed."""
    signature = inspect.signature(kind).parameters
    takes_any = any(one.kind == one.VAR_KEYWORD for one in signature.values())
    for name in () if takes_any else given.keys() - signature.keys():
        hint = suggest(name, signature) if signature else "It takes none."
        raise InputError(f"`gw.arguments`: {kind.__name__} has no argument '{name}'. {hint}")
    defaults = _defaults(kind)
    offered: dict[str, Any] = {"z_max": settings.z_max, "cosmo_model": settings.cosmology}
    for name, widest in (("mmin", min), ("mmax", max)):
        ends = [*_ends(name, bounds).values()]
        if ends and isinstance(defaults.get(name), int | float):
            offered[name] = widest(defaults[name], *ends)
    return {name: value for name, value in offered.items() if name in defaults} | dict(given)


def check(function: Callable[..., Any], reference: str, bounds: Mapping[str, Range]) -> None:
    """Under JAX, gwpopulation cuts the density at the ends of its grid without a word."""
    for model in _objects(function):
        name = type(model).__name__
        for edge, sign in (("mmin", -1), ("mmax", 1)) if hasattr(model, "m1s") else ():
            own = getattr(model, edge, None)
            for parameter, end in _ends(edge, bounds).items():
                if own is not None and sign * (end - own) > 0:
                    raise InputError(
                        f"{reference}: the grid of its {name} ends at a mass of {own:g}, but the "
                        f"prior of `{parameter}` reaches {end:g}. Build it with {edge}={end:g}, or "
                        "narrow the prior."
                    )
        for parameter in getattr(model, "xkeys", ()):
            if parameter in bounds and bounds[parameter][0] < bounds[parameter][1]:
                raise InputError(
                    f"`priors.{parameter}`: {name} needs its nodes at fixed places. Give a number."
                )


def _defaults(kind: type) -> dict[str, Any]:
    """Of the constructor, and of those to which it passes `**kwargs` on."""
    found: dict[str, Any] = {}
    for base in (one for one in kind.__mro__[:-1] if "__init__" in vars(one)):
        own = inspect.signature(base).parameters
        found = {name: one.default for name, one in own.items()} | found
        if not any(one.kind == one.VAR_KEYWORD for one in own.values()):
            break
    return found


def _ends(edge: str, bounds: Mapping[str, Range]) -> dict[str, float]:
    names, side = (_LOWER_EDGES, 0) if edge == "mmin" else (("mmax",), 1)
    return {name: bounds[name][side] for name in names if name in bounds}


def _objects(function: Callable[..., Any]) -> list[Any]:
    """The model itself, or what a function that wraps one refers to."""
    if not inspect.isfunction(function):
        return [getattr(function, "__self__", getattr(function, "func", function))]
    found = inspect.getclosurevars(function)
    values = [*found.nonlocals.values(), *found.globals.values()]
    return [one for one in values if callable(one) and not inspect.isclass(one)]
