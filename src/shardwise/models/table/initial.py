"""Initial values as a user gives them, by site and in its own units, as unconstrained ones."""

from typing import Any

import numpy as np
from numpyro.distributions.transforms import biject_to

from shardwise.errors import InputError, suggest
from shardwise.models.sites import Site, shape_of
from shardwise.models.table.program import run_with
from shardwise.models.table.rows import RowDensity


def unconstrained(density: RowDensity, key: str, given: dict[str, Any]) -> list[float | None]:
    """None along the axes of the other sites. One number stands for all of a site's elements."""
    program = density.program
    for name in given.keys() - program.layout.free.keys():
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

    run_with(program.function, density.template_arguments, free_value)
    free = [found.get(n, np.full(shape, None)) for n, shape in program.layout.free.items()]
    return [value for one in free for value in one.ravel().tolist()]
