"""Initial values as a user gives them, by site and in its own units, as unconstrained ones."""

from typing import Any

import numpy as np
from numpyro.distributions.transforms import biject_to

from shardwise.errors import InputError, suggest
from shardwise.io.config import Config
from shardwise.models.sites import Site, shape_of
from shardwise.models.table.program import Program


def starts(config: Config, program: Program, arguments: dict[str, Any]) -> dict[str, Any]:
    sections = ("sampling", config.sampling), ("refinement", config.refinement)
    return {
        key: _unconstrained(program, arguments, f"{key}.initial_values", section.initial_values)
        for key, section in sections
        if section.initial_values
    }


def _unconstrained(
    program: Program, arguments: dict[str, Any], key: str, given: dict[str, Any]
) -> list[float | None]:
    """None along the axes of the other sites. One number stands for all of a site's elements."""
    for name in given.keys() - {*program.layout.free, *program.layout.local}:
        known = suggest(name, program.layout.free)
        raise InputError(f"`{key}`: the model has no parameter '{name}'. {known}")
    found: dict[str, np.ndarray] = {}

    def free_value(site: Site, free: tuple[int, ...]) -> np.ndarray:
        name, support = site["name"], site["fn"].support
        if name not in given:
            return np.zeros(free)
        shape = shape_of(site)
        try:
            value = np.broadcast_to(np.array(given[name], float), shape)
        except (ValueError, TypeError):
            raise InputError(
                f"`{key}`: give '{name}' a number, or numbers of shape {shape}."
            ) from None
        with np.errstate(all="ignore"):
            found[name] = np.array(biject_to(support).inv(value))
        if not (np.all(support(value)) and np.isfinite(found[name]).all()):
            raise InputError(f"`{key}`: give '{name}' a value inside its support, {support}.")
        return found[name]

    free = zip(program.layout.free, program.free_of(free_value, arguments), strict=True)
    return [x if name in found else None for name, one in free for x in np.ravel(one).tolist()]
