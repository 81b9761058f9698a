"""Give a model the effects of groups that its fit never saw, drawn from their own distribution."""

import functools
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import numpyro
from numpyro import handlers

from shardwise.errors import InputError, suggest
from shardwise.io.tables.new_rows import NewRows
from shardwise.models.sites import Site, is_latent
from shardwise.models.table.bound import BoundModel
from shardwise.types import Arrays, Json

_SEED, _FITTED = "seed of new groups", "fitted {}"


def open_fields(recipe: Json) -> dict[int, range]:
    """The columns that may name a new group, each with the values that the fit had."""
    return {
        one["field"]: range(int(one["last"]) - one["size"] + 1, int(one["last"]) + 1)
        for one in recipe.get("effects", {}).values()
        if one["field"] is not None and one["is_pooled"]
    }


def with_new_groups(
    model: BoundModel, recipe: Json, samples: Arrays, new: NewRows, seed: int
) -> tuple[BoundModel, Arrays]:
    """A new group has the same effects in every row. A latent of each row is always drawn anew."""
    effects, samples, known = recipe.get("effects", {}), dict(samples), open_fields(recipe)
    _require_predictable(recipe, samples, new)
    drawn: dict[str, bool] = {}
    for name, one in effects.items():
        if (at := one["field"]) is None:
            samples.pop(name, None)
        elif at in known and (more := int(new.ends[at][1]) - known[at][-1]) > 0:
            model = _grown(model, name, one, more, new)
            if is_stored := name in samples:
                samples[_FITTED.format(name)] = samples.pop(name)
            drawn[name] = is_stored
    if not drawn:
        return model, samples
    columns = " and ".join({repr(model.binding.fields[effects[n]["field"]][0]) for n in drawn})
    warnings.warn(
        f"{new.where}: {columns} has groups that the fit did not. Their effects are drawn from "
        "the distribution of all groups.",
        stacklevel=1,
    )
    count = len(next(iter(samples.values())))
    samples[_SEED] = np.random.default_rng([seed, 2**31]).integers(2**31, size=count)
    return replace(model, function=_drawing(model.function, drawn)), samples


def _require_predictable(recipe: Json, samples: Arrays, new: NewRows) -> None:
    effects, known = recipe.get("effects", {}), open_fields(recipe)
    unplaced = [name for name in recipe.get("local", []) if name not in effects]
    if unplaced or not recipe.get("is_by_row", True):
        why = f", as no column says which of '{unplaced[0]}' is a row's" if unplaced else ""
        raise InputError(
            f"The model ties the rows of its fit together{why}, so it says nothing of other rows. "
            "If it computes a mean or the like, pass that as a constant. Otherwise put the new "
            "rows in the table, with their outcome masked. Then fit again."
        )
    for name, at in ((n, one["field"]) for n, one in effects.items() if n not in samples):
        if at is not None and (at not in known or new.ends[at][0] <= known[at][-1]):
            raise InputError(
                f"{new.where}: some rows are of groups that the fit had, and the draws of '{name}' "
                "were too many to store. Fit again with a higher `effects.max_values`."
            )


def _grown(model: BoundModel, name: str, effect: Json, more: int, new: NewRows) -> BoundModel:
    """With the constant that gives the number of groups raised, if one does."""
    size, rows = effect["size"], np.concatenate([new.typical, new.typical])
    counts = [key for key, one in model.binding.constants.items() if one == size]
    for changed in [{}, *({key: size + more} for key in counts)]:
        other = model.with_binding(constants=model.binding.constants | changed)
        traced = other.attempt(rows)
        if traced and traced.structure.shapes[name][effect["axis"]] == size + more:
            return other
    column, is_coded, _ = model.binding.fields[effect["field"]]
    first = int(effect["last"]) + 1
    level = f"such level as {first + more - 1}."
    if is_coded:
        labels = model.binding.levels[column]
        level = f"level {labels[first]!r}. {suggest(labels[first], labels[:first])}"
    raise InputError(
        f"{new.where}, column '{column}': the fit had no {level} Correct or remove its rows. For a "
        f"new group, the size of '{name}' must be an argument, such as `{{levels: NAME}}`."
    )


def _drawing(function: Callable[..., Any], drawn: dict[str, bool]) -> Callable[..., Any]:
    """Its parameters bring each draw's seed, and the fitted effects of the sites that have any."""

    @functools.wraps(function)
    def model(**arguments: Any) -> Any:
        key = jax.random.key(numpyro.param(_SEED, 0))
        fitted = {name: numpyro.param(_FITTED.format(name)) for name in drawn if drawn[name]}

        def value(site: Site) -> Any:
            if not (is_latent(site) and (name := site["name"]) in drawn):
                return None
            own = jax.random.fold_in(key, list(drawn).index(name))
            every = site["fn"].sample(own, site["kwargs"].get("sample_shape") or ())
            if fitted.get(name) is None:
                return every
            return jax.lax.dynamic_update_slice(every, fitted[name], [0] * every.ndim)

        return handlers.substitute(function, substitute_fn=value)(**arguments)

    return model
