"""Choose each parameter's prior from the defaults, the prior file and the config."""

from collections.abc import Mapping, Sequence
from graphlib import CycleError
from pathlib import Path

import numpy as np

from shardwise.errors import InputError, suggest
from shardwise.io.config import Config, Prior
from shardwise.models.gw import universe
from shardwise.models.gw.components import Component
from shardwise.models.gw.prior import constraints
from shardwise.models.gw.prior.prior_file import PriorFile, read_prior_file
from shardwise.models.gw.prior.priors import Priors
from shardwise.numerics.lattice import even_quantiles


def resolve(
    parts: Sequence[Component], config: Config, sites: Mapping[str, list[int]] | None = None
) -> tuple[Priors, list[str]]:
    """The components' defaults, overridden by the prior file and then by the config, with notes.

    `sites` are the shapes of those that NumPyro samples. A scalar one can be overridden too.
    """
    assert config.gw is not None
    sites = sites or {}
    scalars = [name for name, shape in sites.items() if not shape]
    taken = [name for part in parts for name in part.limits]
    known = [*taken, *scalars, *universe.LIMITS]
    path = config.gw.prior_file
    file = read_prior_file(Path(path), known, config.priors) if path else PriorFile()
    given = file.priors | config.priors
    defaults: dict[str, object] = {}
    for part in parts:
        own = part.defaults(set(given))
        defaults |= {name: one for name, one in own.items() if defaults.get(name) is None}
    cosmic = universe.parameters_among([*given, *sites, *defaults], taken)
    defaults |= {n: None for n in (*scalars, *cosmic) if n in given and n not in defaults}
    if "n" not in defaults and "n" in file.priors:
        del file.priors["n"]
        given, file.unused = file.priors | config.priors, [*file.unused, "n"]

    places = {n: f"`priors.{n}`" if n in config.priors else f"{path}, {n}" for n in given}
    for name, where in places.items():
        if sites.get(name):
            raise InputError(f"{where}: this is an array, whose prior is set where it is sampled.")
        if name not in defaults:
            hint = suggest(name, [*defaults, *scalars])
            raise InputError(f"{where}: the model has no parameter '{name}'. {hint}")
    if missing := [name for name, one in defaults.items() if one is None and name not in given]:
        raise InputError(
            f"`priors`: give {', '.join(missing)} a prior each. The parameters of your own "
            "components have no default."
        )
    each = {name: given.get(name) or _as_prior(one) for name, one in defaults.items()}
    rules = [*(rule for part in parts for rule in part.constraints), *config.constraints]
    names = list(constraints.with_derived(dict.fromkeys([*each, *scalars], np.float64(0.5))))
    for rule in rules:
        constraints.check(rule, names)
    for rule in file.constraints:
        try:
            constraints.check(rule, names)
        except InputError as error:
            raise InputError(f"{path}: {error} Or write it out under `constraints`.") from None

    priors = Priors(each, list(dict.fromkeys([*rules, *file.constraints])))
    if not priors.free and sites.keys() <= each.keys():
        raise InputError("`priors`: every parameter is fixed. Give at least one a range.")
    notes = _check_conditions(priors, places)
    for name, where in places.items():
        ranges = [part.limits[name] for part in parts if name in part.limits]
        for low, high in ranges + [universe.LIMITS[one] for one in cosmic if one == name]:
            if priors.bounds[name][0] < low or priors.bounds[name][1] > high:
                hint = " Use `truncated_normal`." if given[name].normal else ""
                raise InputError(f"{where}: keep it between {low} and {high}.{hint}")
    if file.unused:
        notes.append(f"The model has no {', '.join(file.unused)}, which the prior file lists.")
    if path and (unlisted := [name for name in priors.free if name not in given]):
        notes.append(
            f"The prior file lacks {', '.join(unlisted)}, which keep their default priors."
        )
    return priors, notes


def _check_conditions(priors: Priors, places: dict[str, str]) -> list[str]:
    """Each conditional prior must be a distribution at every value of its parents."""
    for name, prior in priors.each.items():
        for text in prior.expressions:
            try:
                parents = constraints.names_in(text)
            except ValueError:
                raise InputError(
                    f"{places[name]}: '{text[:80]}' is neither a number nor an expression of "
                    "parameters, numbers, + - * / **, min and max. Write it like `mmin + 5`."
                ) from None
            for parent in parents - priors.each.keys():
                hint = suggest(parent, priors.each)
                raise InputError(f"{places[name]}: the model has no parameter '{parent}'. {hint}")
    try:
        conditional = [name for name in priors.parents if priors.each[name].expressions]
    except CycleError as error:
        raise InputError(
            f"`priors`: the conditions go round in a circle: {' → '.join(error.args[1])}. Give one "
            "of these a prior of plain numbers."
        ) from None
    if not conditional:
        return []
    quantiles = even_quantiles(2**14, len(priors.free)).clip(1e-9, 1 - 1e-9)
    with np.errstate(all="ignore"):
        values = priors.at_quantiles(dict(zip(priors.free, quantiles.T, strict=True)))
        for name in conditional:
            terms = priors.terms(name, values)
            rules = {"its numbers must be finite": ~np.isfinite(sum(terms))}
            for rule, broken in (rules | priors.each[name].faults(terms)).items():
                if np.any(broken):
                    at = ", ".join(
                        f"{one} = {np.resize(values[one], len(quantiles))[np.argmax(broken)]:.4g}"
                        for one in sorted(priors.parents[name])
                    )
                    raise InputError(
                        f"{places[name]}: {rule}, which fails{f' at {at}' if at else ''}. Change "
                        "the priors so that it holds everywhere."
                    )
    return [
        f"The prior of `{name}` is conditional on {', '.join(sorted(priors.parents[name]))}: "
        f"{next(iter(priors.each[name].model_fields_set))} "
        f"({', '.join(map(str, priors.each[name].terms))})."
        for name in conditional
        if priors.parents[name]
    ]


def _as_prior(default: object) -> Prior:
    if isinstance(default, Prior):
        return default
    return Prior.model_validate({"uniform" if isinstance(default, tuple) else "fixed": default})
