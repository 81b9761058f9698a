"""Choose each parameter's prior from the defaults, the prior file and the config."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from shardwise.errors import InputError, suggest
from shardwise.gw import constraints
from shardwise.gw.components import Component, Custom
from shardwise.gw.prior_file import PriorFile, read_prior_file
from shardwise.gw.priors import Priors
from shardwise.settings import Config, Prior


def resolve(parts: Sequence[Component], config: Config) -> tuple[Priors, list[str]]:
    """The components' defaults, overridden by the prior file and then by the config, with notes."""
    assert config.gw is not None
    known = {name: bounds for part in parts for name, bounds in part.limits.items()}
    path = config.gw.prior_file
    file = read_prior_file(Path(path), known) if path else PriorFile()
    given = file.priors | config.priors
    defaults: dict[str, object] = {}
    for part in parts:
        own = part.defaults(set(given)) if isinstance(part, Custom) else part.priors
        defaults |= {name: one for name, one in own.items() if defaults.get(name) is None}

    for name, prior in given.items():
        where = f"`priors.{name}`" if name in config.priors else f"{path}, {name}"
        if name not in defaults:
            raise InputError(
                f"{where}: the model has no parameter '{name}'. {suggest(name, defaults)}"
            )
        for low, high in (part.limits[name] for part in parts if name in part.limits):
            if prior.bounds[0] < low or prior.bounds[1] > high:
                hint = " Use `truncated_normal`." if prior.normal else ""
                raise InputError(f"{where}: keep it between {low} and {high}.{hint}")
    if missing := [name for name, one in defaults.items() if one is None and name not in given]:
        raise InputError(
            f"`priors`: give {', '.join(missing)} a prior each. The parameters of your own "
            "components have no default."
        )
    each = {name: given.get(name) or _as_prior(one) for name, one in defaults.items()}
    rules = [*(rule for part in parts for rule in part.constraints), *config.constraints]
    names = list(constraints.with_derived(dict.fromkeys(each, np.float64(0.5))))
    for rule in rules:
        constraints.check(rule, names)
    for rule in file.constraints:
        try:
            constraints.check(rule, names)
        except InputError as error:
            raise InputError(f"{path}: {error} Or write it out under `constraints`.") from None

    priors = Priors(each, list(dict.fromkeys([*rules, *file.constraints])))
    if not priors.free:
        raise InputError("`priors`: every parameter is fixed. Give at least one a range.")
    notes = []
    if file.unused:
        notes.append(f"The model has no {', '.join(file.unused)}, which the prior file lists.")
    if path and (unlisted := [name for name in priors.free if name not in given]):
        notes.append(
            f"The prior file lacks {', '.join(unlisted)}, which keep their default priors."
        )
    return priors, notes


def _as_prior(default: object) -> Prior:
    if isinstance(default, Prior):
        return default
    return Prior.model_validate({"uniform" if isinstance(default, tuple) else "fixed": default})
