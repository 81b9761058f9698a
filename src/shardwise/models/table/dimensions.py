"""Find names for the axes of a model's sites: the config's, its plates', and its categories'."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import jax
import numpy as np
from numpyro import handlers

from shardwise.errors import InputError, suggest
from shardwise.io.config import Config
from shardwise.models.dimensions import Dimensions
from shardwise.models.names import stored_name, unfit
from shardwise.models.table.program import Program
from shardwise.models.table.rows import RowDensity
from shardwise.models.table.survey import Survey
from shardwise.program import compiled

_RESERVED = ("chain", "draw", "sample", "dataset", "row")
_ROWS_TRIED = 16

type Axis = tuple[str, int]


def of_rows(
    config: Config, density: RowDensity, shapes: dict[str, list[int]], rows: np.ndarray
) -> Dimensions:
    """`shapes` are those of the stored sites, and `rows` a sample of the table."""

    def found() -> tuple[dict[Axis, str], dict[Axis, str]]:
        plates = _plates(density.program, density.template_arguments, shapes)
        return plates, _indexed(density, shapes, rows)

    return _resolved(config, density.binding.levels, shapes, found)


def of_whole(survey: Survey, program: Program, shapes: dict[str, list[int]]) -> Dimensions:
    model, search, binding = survey.model, survey.search, survey.model.binding

    def found() -> tuple[dict[Axis, str], dict[Axis, str]]:
        indexed = {
            (site, axis): binding.fields[binding.single[argument]][0]
            for site, (axis, argument) in search.indexed.items()
            if argument in binding.coded
        }
        indexed = {n: c for n, c in indexed.items() if shapes[n[0]][n[1]] == len(binding.levels[c])}
        if survey.local:  # a deterministic site has the labels of the effects that it is made of
            places = survey.local.division.reported
            columns = {places[site][1]: one for (site, _), one in indexed.items() if site in places}
            indexed |= {(n, at): columns[own] for n, (at, own) in places.items() if own in columns}
        others = {
            n: one
            for n, one in shapes.items()
            if n in program.layout.free and n not in search.indexed
        }
        style = "anchored" if model.concrete else "padded"
        by_rows = Program(model.function, survey.traced.structure.layout)
        indexed |= _indexed(
            RowDensity(by_rows, binding, survey.trial, style), others, survey.scan.sample
        )
        return _plates(program, model.arguments(survey.rows), shapes), indexed

    return _resolved(survey.config, binding.levels, shapes, found)


def _resolved(
    config: Config,
    levels: dict[str, list[str]],
    shapes: dict[str, list[int]],
    axes: Callable[[], tuple[dict[Axis, str], dict[Axis, str]]],
) -> Dimensions:
    """`axes` gives the plates that they lie in, and the columns that index them."""
    names, coords = dict[Axis, str](), dict[str, list[str]]()
    taken = {*_RESERVED, *map(stored_name, shapes)}
    if config.named_dims and any(shapes.values()):
        plates, indexed = axes()
        names = {axis: one for axis, one in plates.items() if one not in taken}
        for axis, column in indexed.items():
            own = stored_name(column)
            own = f"{own}_level" if own in taken else "level" if unfit(own) else own
            if coords.setdefault(names.setdefault(axis, own), levels[column]) != levels[column]:
                del names[axis]  # one plate, which two columns index
    names = _consistent(names, shapes, config)
    coords = {name: labels for name, labels in coords.items() if name in names.values()}
    dims = {
        site: _distinct([names.get((site, axis)) for axis in range(len(shape))])
        for site, shape in shapes.items()
    }
    for site, given in config.dims.items():
        if site not in shapes:
            raise InputError(f"`dims`: no site '{site}' is stored. {suggest(site, shapes)}")
        if len(given) != len(shapes[site]) or len(set(given)) < len(given):
            raise InputError(f"`dims.{site}`: give {len(shapes[site])} different name(s).")
        for name in given:
            if name in taken or "/" in name or unfit(name) or "_dim_" in name:
                raise InputError(f"`dims.{site}`: posterior.nc cannot use '{name}'. Change it.")
        dims[site] = [*given]
        coords |= {name: levels[name] for name in given if name in levels}
    dims = {site: own for site, own in dims.items() if any(own)}
    used = {name for own in dims.values() for name in own if name}
    for name in config.coords.keys() - used:
        hint = suggest(name, used) if used else "Name it under `dims`."
        raise InputError(f"`coords`: no site has a dimension '{name}'. {hint}")
    found = Dimensions(dims, {n: one for n, one in coords.items() if n in used} | config.coords)
    _require_sizes(found, shapes)
    return found


def _consistent(
    found: dict[Axis, str], shapes: dict[str, list[int]], config: Config
) -> dict[Axis, str]:
    """Without the names that would have two sizes. Only those that the user gives are refused."""
    given = {(site, at): name for site, own in config.dims.items() for at, name in enumerate(own)}
    sizes = defaultdict(set)
    for (site, at), name in (found | given).items():
        sizes[name].update(shapes.get(site, [])[at : at + 1])
    return {axis: n for axis, n in found.items() if len(sizes[n]) == 1 and "_dim_" not in n}


def _distinct(names: list[str | None]) -> list[str | None]:
    return [None if name in names[:at] else name for at, name in enumerate(names)]


def _require_sizes(found: Dimensions, shapes: dict[str, list[int]]) -> None:
    sizes = {name: len(labels) for name, labels in found.coords.items()}
    for name, labels in found.coords.items():
        if twice := [label for label, count in Counter(labels).items() if count > 1]:
            raise InputError(f"`coords.{name}`: '{twice[0]}' is there twice. Remove one.")
    for site, names in found.dims.items():
        for own, size in zip(names, shapes[site], strict=True):
            if own and sizes.setdefault(own, size) != size:
                raise InputError(
                    f"The dimension '{own}' has {sizes[own]:,} entries, but {size:,} in site "
                    f"'{site}'. Correct `dims` or `coords`."
                )


def _plates(program: Program, arguments: Any, shapes: dict[str, list[int]]) -> dict[Axis, str]:
    found: dict[Axis, str] = {}

    def read(x: jax.Array) -> None:
        trace = program.trace(x, arguments)
        for name, shape in shapes.items():
            site = trace[name]
            batch = len(shape) - (site["fn"].event_dim if site["type"] == "sample" else 0)
            for frame in site.get("cond_indep_stack", []):
                axis, own = batch + frame.dim, stored_name(frame.name)
                if axis >= 0 and shape[axis] == frame.size and not unfit(own):
                    found[name, axis] = own

    jax.eval_shape(read, np.zeros(program.layout.dimension))
    return found


def _indexed(
    density: RowDensity, shapes: dict[str, list[int]], rows: np.ndarray
) -> dict[Axis, str]:
    """Axes along which each row's likelihood depends on the element of its own category alone.

    Equal sizes would prove nothing: three coefficients are not three regions.
    """
    binding, rng = density.binding, np.random.default_rng(0)
    coded = {at: name for at, (name, is_coded, _) in enumerate(binding.fields) if is_coded}
    sizes = {len(binding.levels[name]) for name in coded.values()}
    sites = [name for name, shape in shapes.items() if sizes & set(shape)]
    tried = rng.permutation(rows)[:_ROWS_TRIED]
    reached = _reached(density, sites, tried) if sites else []
    found: dict[Axis, str] = {}
    for site, (at, column) in ((site, one) for site in sites for one in coded.items()):
        for axis in np.flatnonzero(np.equal(shapes[site], len(binding.levels[column]))).tolist():
            seen = [(np.nonzero(one[site])[axis], row[at]) for one, row in reached]
            codes = {code for places, code in seen if len(places)}
            if len(codes) > 1 and all(np.all(places == code) for places, code in seen):
                found.setdefault((site, axis), column)
    return found


def _reached(density: RowDensity, sites: list[str], rows: np.ndarray) -> list[Any]:
    """Each row, after which elements of each site its likelihood has a slope in."""
    layout, found = density.program.layout, []
    x = 0.3 * np.random.default_rng(0).standard_normal(layout.dimension)

    def slopes(x: jax.Array, shard: Any) -> dict[str, jax.Array]:
        values = density.prior.report(x)
        free = {name: values[name] for name in layout.free}

        def height(value: jax.Array, site: str) -> jax.Array:
            model = handlers.substitute(density.program.function, {site: value})
            own = RowDensity(
                Program(model, layout), density.binding, density.template, density.style
            )
            return own.log_likelihood(free | {site: value} if site in free else free, shard)

        floats = (site for site in sites if values[site].dtype.kind == "f")
        return {site: 0 * values[site] for site in sites} | {
            site: jax.grad(height)(values[site], site) for site in floats
        }

    of_row = compiled.jit(slopes, briefly=True)
    for row in rows:
        with suppress(Exception):  # a model that links rows may not run on one
            own = of_row(x, density.load({"rows": np.stack([row, row])}, {"most_rows": 2}))
            found.append(({site: np.abs(one) > 1e-9 for site, one in own.items()}, row))
    return found
