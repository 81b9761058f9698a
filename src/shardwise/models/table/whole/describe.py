"""Check a model that has local sites, or that is no sum over its rows, on the whole table."""

import inspect
import math
from dataclasses import replace
from typing import Any

import numpy as np

from shardwise import limits
from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.io.tables.binding import unwrapped
from shardwise.models.description import Cost, Description, Effort
from shardwise.models.table import dimensions, structure
from shardwise.models.table.checks import booleans, labels, missing, reach, roles
from shardwise.models.table.checks.probes import Probe
from shardwise.models.table.described import (
    CLIMBS,
    FEW_PARAMETERS,
    SHORT_CHAINS,
    Checked,
    centring_of,
    description,
)
from shardwise.models.table.facts import WholeFacts
from shardwise.models.table.program import Layout, Program
from shardwise.models.table.rows import points_at_once, subsample_rows
from shardwise.models.table.structure import Traced
from shardwise.models.table.survey import Local, Survey
from shardwise.models.table.whole.division import Division, Grouping, grouping
from shardwise.models.table.whole.traced import LOCAL, Whole
from shardwise.program import digests
from shardwise.program.fingerprint import Fingerprint
from shardwise.program.graph import DATA

_MOST_PROBED = 50_000
"""Rows. A larger table is not tried at many draws from the prior."""
_PASSES = {"quadrature": 16, "gaussian": 3, "sample": 2}
"""Through the rows, for one value of the likelihood."""
_COSTLY_ARRAY = 20_000


def describe(survey: Survey, why: InputError | None, to_mask: list[int]) -> Description:
    """`why` says what keeps the model from being a sum over its rows, if that was tried."""
    model, rows, local = survey.model, survey.rows, survey.local
    found = survey.on_all.structure
    _require_observed(survey)
    notes = labels.check_use(model, survey.traced, survey.trial)
    booleans.check_use(model, survey.traced, survey.trial)
    roles.refuse_discrete_priors(model.file, survey.on_all)
    whole = local.division.whole if local else survey.search.whole
    layout = _with_roles(whole, survey.on_all)
    structure.check_size(model.file, layout)
    whole.layout = layout = replace(layout, centring=centring_of(survey, whole, layout, rows))

    program, arguments = Program(model.function, layout), model.arguments(rows)
    draws = structure.prior_draws(program, arguments)
    probe = Probe(model, program, [rows], draws, at_once=16 if len(rows) <= _MOST_PROBED else 2)
    probe.check_indices(survey.on_all)
    missing.require_masked(missing.on_whole(model, program, rows, probe.points), model, to_mask)
    warnings = []
    if len(rows) <= _MOST_PROBED:
        starts = np.concatenate([probe.points[:2], draws[:2]])
        notes += reach.notes(probe.evaluate, replace(found, layout=layout), starts, draws[2:])
        warnings = probe.nan_warnings()

    groups = local.grouping if local else _groups_of_rows(whole)
    shards = _shards(survey, groups, why)
    own: WholeFacts = {
        "shapes": found.shapes,
        "axes": local.division.axes if local else {},
        "method": local.method if local else "plain" if groups else "one shard",
        "effects": groups.effects if groups else 0,
        "largest_array": digests.largest_array(survey.on_all.jaxpr),
    }
    stored = [*layout.free, *layout.local, *layout.derived, *layout.derived_local]
    shapes = {name: shape for name, shape in found.shapes.items() if name in stored}
    checked = Checked(
        model,
        layout,
        replace(found, shapes=shapes),
        structure.space_of(draws, layout, found.improper),
        storage.digest(survey.on_all.digests, own),
        {"table": Fingerprint([survey.on_all.named]).to_json()},
        dimensions.of_whole(survey, program, shapes),
        notes + _notes(survey, whole, groups, why),
        warnings,
        shards,
        _cost(survey, own, shards, probe.seconds_per_row()),
        "anchored" if model.concrete else "padded",
    )
    return _completed(description(survey, checked, survey.search), own, local, whole)


def _completed(
    found: Description, own: WholeFacts, local: Local | None, whole: Whole
) -> Description:
    """Here the shards hold what the model makes of the rows, and so depend on it."""
    of_model, of_shards = found.depends["samples"], found.depends["shards"]
    depends = found.depends | {
        "shards": replace(of_shards, values=[of_shards.values, of_model.values])
    }
    layout, is_sampled = whole.layout, own["method"] == "sample"
    is_costly = own["largest_array"] > _COSTLY_ARRAY and layout.dimension <= FEW_PARAMETERS
    climbs = not found.space.is_large and (
        own["method"] == "quadrature" or (own["method"] == "one shard" and is_costly)
    )
    found.summary["prediction"] |= {"local": list(layout.local), "is_whole": True}
    found.summary["prediction"]["is_by_row"] = own["method"] != "one shard" and not whole.mixes_rows
    return replace(
        found,
        kind="whole",
        facts=found.facts | {"whole": own},
        depends=depends,
        headline=found.headline + (f" in {local.grouping.count:,} groups" if local else ""),
        sampler="laplace" if climbs else "hmc" if is_sampled else found.sampler,
        sampling=found.sampling | (CLIMBS if climbs else SHORT_CHAINS if is_sampled else {}),
        has_short_chains=is_sampled or (found.has_short_chains and not climbs),
        refiner="chains" if is_sampled else found.refiner,
        sampled_effects=list(layout.local) if is_sampled else [],
        effort=Effort(most_seconds=None) if is_sampled else found.effort,
    )


def _require_observed(survey: Survey) -> None:
    """A column that the table lacks would leave its site a latent variable for each row."""
    model, found = survey.model, survey.on_all.structure
    given = model.binding.arguments(model.binding.data(survey.rows[:1]))
    parameters = inspect.signature(unwrapped(model.function)).parameters
    unfilled = [n for n, one in parameters.items() if one.default is None and n not in given]
    by_row = [name for name in found.layout.free if survey.count in found.shapes[name]]
    unused = survey.search.whole.unused(by_row) if unfilled else []
    for name in (name for name in by_row if name in unfilled or name in unused):
        raise InputError(
            f"{model.file}: site '{name}' has one value per row, and is not observed. No column "
            f"fills the argument(s) {', '.join(unfilled)}. If it is data, give it `obs=` a column."
        )
    if not found.observed:
        raise InputError(f"{model.file}: no site is observed. Give one `obs=` a column.")


def _with_roles(whole: Whole, traced: Traced) -> Layout:
    shapes, observed = traced.structure.shapes, traced.structure.observed
    layout, is_opaque = whole.layout, whole.model.concrete or bool(whole.layout.discrete)
    steady = (
        []
        if is_opaque
        else [n for n in observed if not whole.densities[n].depends & (DATA | LOCAL)]
    )
    if steady == observed:
        raise InputError(
            f"{whole.model.file}: no observed site changes with the rows. Check each `obs=`."
        )
    # What a discrete latent enters is summed over with it, and has no one value.
    drawn = roles.entered_by_discrete(traced)
    computed = [n for n in shapes if n not in [*layout.free, *layout.local, *drawn]]
    by_row = [name for name in computed if whole.rows in shapes[name]]
    by_row = [name for name in by_row if whole.model.concrete or whole.values[name].depends & DATA]
    kept = [name for name in computed if name not in by_row]
    return replace(
        layout,
        prior=[*layout.free, *steady],
        derived=[name for name in kept if not whole.values[name].depends & LOCAL],
        derived_local=[name for name in kept if whole.values[name].depends & LOCAL],
    )


def _groups_of_rows(whole: Whole) -> Grouping | None:
    """None unless the likelihood adds over rows once the whole table's statistics are known."""
    division = Division(whole, {})
    if not division.terms or division.cut(dict.fromkeys(division.spaces.lengths, 2)).needs_all_rows:
        return None
    return grouping(whole, division.spaces, {})


def _shards(survey: Survey, groups: Grouping | None, why: InputError | None) -> int:
    config, file = survey.config, str(survey.table.files[0])
    if not survey.local:
        survey.require_as_asked()
    if groups:
        if groups.count > limits.MAX_LEVELS and survey.local:
            raise InputError(
                f"{file}: the model has effects for {groups.count:,} groups, and the limit is "
                f"{limits.MAX_LEVELS:,}. Use coarser groups."
            )
        units = "groups" if survey.local else "rows"
        return survey.shards(groups.count, units, survey.rows.nbytes)
    if (config.shards or 1) > 1:
        raise InputError(f"{why} With `shards: auto` or 1, the model runs as it is, in one shard.")
    return 1


def _cost(survey: Survey, own: WholeFacts, shards: int, seconds_per_row: float) -> Cost:
    local, rows = survey.local, -(-survey.count // shards)
    passes = 1
    if local:
        is_exact = local.method == "quadrature" and local.division.is_gaussian
        passes = _PASSES["gaussian" if is_exact else local.method]
        passes *= 1 if local.method == "sample" or is_exact else own["effects"] ** 3
    values = max(rows * survey.rows.shape[1], own["largest_array"] // shards)
    dimension = (local.division.whole if local else survey.search.whole).layout.dimension
    return Cost(
        passes * values,
        12 * values
        + (
            16 * 8 * own["effects"] * local.grouping.count / shards
            if local and local.method == "sample"
            else 0
        ),
        passes * seconds_per_row * rows,
        16 if own["method"] != "one shard" else points_at_once(rows),
        own["method"] != "one shard" and rows >= 2 * subsample_rows(dimension),
    )


def _notes(survey: Survey, whole: Whole, groups: Grouping | None, why: Any) -> list[str]:
    layout, local, notes = whole.layout, survey.local, []
    if local:
        names, size = ", ".join(map(repr, layout.local)), sum(map(math.prod, layout.local.values()))
        how = "integrated out" if local.method == "quadrature" else "sampled"
        notes.append(
            f"The {size:,} effects in {names} are {how} on the shards, group by group. That leaves "
            f"{layout.dimension:,} global parameter(s)."
        )
    elif groups:
        notes.append("What the model computes from several rows is taken from the whole table.")
    else:
        cause = str(why).partition(": ")[2].partition(". ")[0].rstrip(".")
        notes.append(f"The model runs in one shard, as it is no sum over rows: {cause}.")
    for key in (key for key in ("group_by", "stratify_by") if getattr(survey.config, key)):
        notes.append(f"`{key}` has no effect here: the model itself says which rows stay together.")
    kept = [*layout.free, *layout.local, *layout.derived, *layout.derived_local]
    return notes + structure.notes(layout, [n for n in whole.shapes if n not in kept])
