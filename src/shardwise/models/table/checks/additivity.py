"""Decide, before any sampling, how a model's likelihood adds over shards, or refuse it.

The traced program says which sites the rows reach and where rows meet (`roles`). What it leaves
open, such as a mean or a term that is there once per call, is settled by evaluating the model on
some rows, together and apart (`probes`). The posterior is audited on all rows (`audit`).
"""

import inspect
import math
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace

import numpy as np

from shardwise.core.space import Space
from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.io.tables.binding import unwrapped
from shardwise.io.tables.sample import RowSample
from shardwise.io.tables.scan import Scan
from shardwise.models import loading
from shardwise.models.table import structure
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.checks import booleans, labels, reach, roles, sizes
from shardwise.models.table.checks.probes import Probe
from shardwise.models.table.program import Layout, Program
from shardwise.models.table.rows import FILLER_ROWS, RowDensity
from shardwise.models.table.structure import Structure, Traced
from shardwise.program import digests
from shardwise.program.dependence.marks import ROWS
from shardwise.program.fingerprint import Fingerprint
from shardwise.types import Json

_LARGEST_ARRAY = 2**23
_REMEDIES = (
    "Sharding needs rows that are independent given the parameters. If the model centres or "
    "scales a column, do that in the table or pass the whole table's figures as constants "
    "(`arguments: {NAME: {value: ...}}`). If it links neighbouring rows, add the lagged values as "
    "columns, or keep linked rows together with `group_by`. If one `factor` holds both prior and "
    "data terms, split it in two."
)


class NotASumError(InputError):
    """The model has to be traced on its whole table. Its first sentence says why."""


@dataclass(frozen=True)
class Examined:
    density: RowDensity
    structure: Structure
    space: Space
    seconds_per_row: float
    notes: list[str]
    warnings: list[str]
    rows_at_once: int
    """How many rows the model can be given in modest memory."""
    key: str
    """Changes if anything that the model reads does."""
    points: np.ndarray
    """At which the density is finite."""
    fingerprints: Json
    unpadded: list[int]


def examine(
    model: BoundModel,
    traced: Traced,
    scan: Scan,
    pieces: Iterable[np.ndarray],
    centring: Callable[[Layout], Json],
    *,
    group: int | None,
    datasets: np.ndarray | None,
) -> Examined:
    """`group` is the column whose groups stay whole. `datasets` are the sizes of independent fits.

    `traced` is on the `trial_rows`. `pieces` are all rows, and are read if the model calls NumPy.
    """
    each = datasets is not None
    trial, may_link = trial_rows(scan, group, most=0), each or group is not None
    few, small = _trace_on_few(model, scan, trial, may_link=may_link, each=each)
    _check_latents(model, traced, small, trial)
    notes = labels.check_use(model, traced, trial)
    booleans.check_use(model, traced, trial)

    at_once = _rows_at_once(small, len(few), traced, len(trial))
    others, on_table = [small.digests], Fingerprint()
    for other in _traces_elsewhere(model, scan, pieces, at_once):
        _require_same_latents(model, traced, other, scan.sample)
        others.append(other.digests)
        if model.concrete:
            on_table.add(other.named)
    by_row = None
    if not model.concrete and len(few) == ROWS:
        varies = ~(np.ptp(scan.sample, axis=0) == 0)  # as a column with missing cells does
        by_row = roles.row_marks(
            small, {name: varies[at] for name, at in model.binding.columns.items()}
        )
    found = roles.assign(model.file, traced, by_row, others)
    if not each:
        linked = found.linked if group is None else []
        _refuse(model, found.layout, found.priors_from_data + linked)

    found = replace(found, layout=replace(found.layout, centring=centring(found.layout)))
    program = Program(model.function, found.layout)
    draws = structure.prior_draws(program, model.arguments(few))
    rows = trial_rows(scan, group, at_once // 8)  # which are evaluated some hundred times
    # With `each`, impossible rows fail their own dataset only, so a few good rows will do here.
    good = [np.resize(part, few.shape) for part in np.array_split(trial, 5)] if each else []
    probe = Probe(model, program, [rows, *good], draws)
    probe.check_indices(traced)
    unsettled = found.mixed if len(probe.rows) < scan.file_rows.sum() else []
    if may_link:
        found = replace(found, linked=[*found.linked, *unsettled])
    density = _choose_density(probe, found, scan, few, group=group, each=each)
    if unsettled and not may_link:  # it added up on some rows, which says nothing of the others
        raise NotASumError(
            f"{model.file}: site '{unsettled[0]}' combines several rows. {_REMEDIES}"
        )
    starts = np.concatenate([probe.points[:2], draws[:2]])
    notes += reach.notes(probe.evaluate, traced.structure, starts, draws[2:])
    on_template = small if density.template is few else model.trace(density.template)
    fingerprints = {"template": Fingerprint([on_template.named]).to_json()}
    if model.concrete:
        fingerprints["table"] = on_table.to_json()
    return Examined(
        density,
        traced.structure,
        structure.space_of(draws, found.layout, traced.structure.improper),
        probe.seconds_per_row(),
        notes,
        probe.nan_warnings(),
        at_once,
        storage.digest(probe.fingerprint(), traced.digests, others),
        probe.points,
        fingerprints,
        [] if datasets is None else _unpadded_sizes(density, few[0], datasets),
    )


def _choose_density(
    probe: Probe, found: roles.Roles, scan: Scan, few: np.ndarray, *, group: int | None, each: bool
) -> RowDensity:
    model, layout = probe.model, found.layout
    if model.concrete:
        by_rows = RowDensity(probe.program, model.binding, scan.anchors, "anchored")
    else:
        by_rows = RowDensity(probe.program, model.binding, few, "padded")
    as_given = RowDensity(
        probe.program, model.binding, few, "concrete" if model.concrete else "plain"
    )
    if each and model.concrete and not _needs_every_level(model, layout.free, few):
        return as_given
    wrong = found.priors_from_data or found.linked or probe.not_adding(by_rows, None)
    if each:
        return as_given if wrong else by_rows
    if wrong and group is not None and not model.concrete:
        wrong = probe.not_adding(as_given, group)
        if not wrong:
            return as_given
    _refuse(model, layout, wrong)
    if probe.whole.keys() <= set(layout.prior):
        raise InputError(
            f"{model.file}: no observed site changes with the rows. Check each `obs=`."
        )
    return by_rows


def _refuse(model: BoundModel, layout: Layout, wrong: list[str]) -> None:
    if priors := [name for name in wrong if name in layout.free]:
        raise NotASumError(
            f"{model.file}: the prior of site '{priors[0]}' depends on the data or on the number "
            "of rows, so it would differ between shards. Pass the whole table's figures as "
            "constants (`arguments: {NAME: {value: ...}}`)."
        )
    if wrong:
        plate = ""
        if wrong[0] in layout.discrete:
            plate = " A discrete latent must have one value per row, inside a plate."
        raise NotASumError(
            f"{model.file}: the log-likelihood of site '{wrong[0]}' on a set of rows is not the "
            f"sum over its parts.{plate} {_REMEDIES}"
        )


def trial_rows(scan: Scan, group: int | None, most: int) -> np.ndarray:
    """The table, or about `most` of its rows, with every level and each column's extremes."""
    drawn = RowSample(scan.sample.shape[1], group, most)
    drawn.add(scan.sample)
    rows = drawn.rows()
    if len(rows) < scan.file_rows.sum():
        rows = np.concatenate([rows, scan.anchors])
    return np.resize(rows, (max(len(rows), ROWS + 2), rows.shape[1]))


def _trace_on_few(
    model: BoundModel, scan: Scan, trial: np.ndarray, *, may_link: bool, each: bool
) -> tuple[np.ndarray, Traced]:
    def attempt(size: int) -> tuple[np.ndarray, Traced]:
        rows = trial[np.linspace(0, len(trial) - 1, size).astype(int)]
        rows = np.concatenate([rows, scan.anchors]) if model.concrete else rows
        return rows, model.trace(rows)

    if may_link:  # a long lag needs more rows
        with suppress(Exception):
            return attempt(ROWS)
    advice = (
        "The model must run on any part of the table. An array with one value per row belongs in "
        "the table, as a column."
    )
    with loading.users_code(model.file, advice) if each else nullcontext():
        return attempt(len(trial) // 2 if may_link else ROWS)


def _check_latents(model: BoundModel, traced: Traced, other: Traced, rows: np.ndarray) -> None:
    _require_same_latents(model, traced, other, rows)
    if not traced.structure.observed:
        raise InputError(f"{model.file}: no site is observed. Give one `obs=` a column.")
    structure.check_size(model.file, traced.structure.layout)


def _require_same_latents(model: BoundModel, one: Traced, other: Traced, rows: np.ndarray) -> None:
    here, there = one.structure.layout, other.structure.layout
    unforeseen = [] if here.discrete else there.discrete
    for name in [*sorted(here.free.keys() ^ there.free.keys()), *unforeseen]:
        raise NotASumError(
            f"{model.file}: the latent site '{name}' exists for some rows and not for others, so "
            "the shards would not share it. Sample it whatever the data are."
        )
    for name in (name for name, shape in here.free.items() if there.free[name] != shape):
        given = model.binding.arguments(model.binding.data(rows[:1]))
        parameters = inspect.signature(unwrapped(model.function)).parameters
        unfilled = [n for n, one in parameters.items() if one.default is None and n not in given]
        hint = f" No column fills the argument(s) {', '.join(unfilled)}." if unfilled else ""
        raise NotASumError(
            f"{model.file}: the size of site '{name}' depends on the rows.{hint} If it is data, "
            "give it `obs=` a column."
        )


def _rows_at_once(small: Traced, few: int, traced: Traced, rows: int) -> int:
    """From how the largest array grows with the rows: a model that pairs them takes far fewer."""
    steps = [sum(1 for _ in digests.equations(one.jaxpr)) for one in (small, traced)]
    if steps[1] - steps[0] >= abs(rows - few) > 0:  # a Python loop over the rows
        return rows
    largest = [digests.largest_array(one.jaxpr) for one in (small, traced)]
    power = math.log(largest[1] / largest[0]) / math.log(rows / few) if rows > few else 1
    return int(rows * max(_LARGEST_ARRAY / largest[1], 1) ** (1 / max(math.ceil(power - 0.1), 1)))


def _traces_elsewhere(
    model: BoundModel, scan: Scan, pieces: Iterable[np.ndarray], at_once: int
) -> Iterable[Traced]:
    """At the table's own size, or on all its rows if the model sees their values."""
    if model.concrete:
        return model.traces_in_blocks(pieces, at_once, scan.anchors)
    size = max(min(int(scan.file_rows.sum()), at_once), ROWS + 1)
    return [model.trace_at_size(size)]


def _unpadded_sizes(density: RowDensity, row: np.ndarray, datasets: np.ndarray) -> list[int]:
    """`datasets` are their sizes. Only what the model does on `ROWS` rows is known to add up."""
    model, distinct = density.model, np.unique(datasets).tolist()
    if density.style == "padded":
        return sizes.noticed(
            model, row, distinct, lambda size: [ROWS, FILLER_ROWS, density.padded_length(size)]
        )
    added = len(density.template)
    if density.style == "anchored" and sizes.noticed(
        model, row, distinct, lambda size: [added, size + added]
    ):
        raise InputError(
            f"{model.file}: the model counts a column's levels with NumPy, and also depends on "
            "its number of rows. Pass the count as `{levels: NAME}` under `arguments`."
        )
    return []


def _needs_every_level(model: BoundModel, free: dict[str, list[int]], rows: np.ndarray) -> bool:
    """Whether a dataset that shows one level of each column would have other parameters."""
    lowest, integers = rows.copy(), model.binding.integers
    lowest[:, integers] = rows[:, integers].min(axis=0)
    with suppress(Exception):
        return model.trace(lowest).structure.layout.free != free
    return True
