"""Read and check a table and its NumPyro model before any job starts."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from shardwise import limits
from shardwise.errors import InputError, ShardwiseError
from shardwise.io.config import Config
from shardwise.io.tables import deal
from shardwise.io.tables.binding import Binding, bind, expected_names
from shardwise.io.tables.cells import MissingCellError
from shardwise.io.tables.label_arrays import ReadAgainError
from shardwise.io.tables.scan import Scan, scan
from shardwise.io.tables.table import Table
from shardwise.models import loading
from shardwise.models.analysis import Functions
from shardwise.models.description import Cost, Description, Fits
from shardwise.models.table import dimensions, structure
from shardwise.models.table.checks import missing
from shardwise.models.table.checks.additivity import Examined, NotASumError, examine
from shardwise.models.table.described import Checked, centring_of, description
from shardwise.models.table.program import Layout
from shardwise.models.table.rows import points_at_once
from shardwise.models.table.survey import Survey
from shardwise.models.table.whole import describe as whole


def describe(config: Config, functions: Functions) -> Description:
    function = loading.load_function(config, "model", functions)
    table = Table(config.data or [], expected_names(function, config), totals=config.check_totals)
    labels: dict[str, list[str] | None] = {}
    while True:
        try:
            return _read(config, function, table, bind(function, config, table, labels))
        except ReadAgainError as again:
            if labels | again.columns == labels:
                raise
            labels |= again.columns


def _read(
    config: Config, function: Callable[..., Any], table: Table, binding: Binding
) -> Description:
    try:
        found = scan(table, binding, whole_groups=bool(config.group_by))
    except MissingCellError as error:
        return _with_missing_cells(config, function, table, binding, error)
    return _describe(config, function, table, binding, found, [])


def _with_missing_cells(
    config: Config, function: Callable[..., Any], table: Table, binding: Binding, error: InputError
) -> Description:
    """Only for a model that is seen to mask them."""
    every = binding.with_gaps(range(len(binding.fields)))
    found = scan(table, every, whole_groups=bool(config.group_by))
    gaps = np.flatnonzero(np.isnan(found.sample).any(axis=0)).tolist()
    unstated = [at for at in gaps if not binding.fields[at][2].get("missing")]
    try:
        return _describe(config, function, table, binding.with_gaps(gaps), found, unstated)
    except ReadAgainError:
        raise
    except InputError as other:
        hint = "A model that masks it gets it as NaN, but with that this one fails:"
        raise InputError(f"{error} {hint} {other}") from None


def _describe(
    config: Config,
    function: Callable[..., Any],
    table: Table,
    binding: Binding,
    found: Scan,
    to_mask: list[int],
) -> Description:
    """By rows if the model is a sum over those and has no local sites, and else as a whole."""
    with loading.users_code(loading.file_of(function)):
        survey = Survey(config, function, table, found.complete(binding), found)
        if config.mode == "each":
            if len(_unit_rows(survey)) > limits.MAX_DATASETS:
                raise InputError(
                    f"`data`: more than {limits.MAX_DATASETS:,} datasets, which is the limit of "
                    "`mode: each`. Split the analysis, or fit the groups in one model."
                )
            return _by_rows(survey, _examined(survey), to_mask)
        if survey.seems_to_have_local and survey.local:
            return whole.describe(survey, None, to_mask)
        try:
            examined = _examined(survey)
        except NotASumError as why:
            return whole.describe(survey, why, to_mask)
        survey.require_as_asked()
        return _by_rows(survey, examined, to_mask)


def _examined(survey: Survey) -> Examined:
    config, binding = survey.config, survey.model.binding
    advice = "An array with one value per row belongs in the table, as a column."
    lead = f"{survey.model.file}: it does not run on a part of the table"
    if not survey.runs_on_part:
        raise NotASumError(f"{lead}. {advice}")

    def centring(layout: Layout) -> Any:
        search, rows = survey.search_on_trial, survey.scan.sample
        if config.mode == "each" or not search:
            return {}
        rows = np.concatenate([rows, survey.scan.anchors]) if len(rows) < survey.count else rows
        return centring_of(survey, search.whole, layout, rows)

    try:
        return examine(
            survey.model,
            survey.traced,
            survey.scan,
            (rows for _, rows in deal.pieces(survey.table, binding)),
            centring,
            group=binding.dealt_by if config.group_by else None,
            datasets=_unit_rows(survey) if config.mode == "each" else None,
        )
    except (ShardwiseError, MemoryError):
        raise
    except Exception as error:
        if config.mode == "each":
            raise
        raise NotASumError(f"{lead} ({type(error).__name__}). {advice}") from error


def _unit_rows(survey: Survey) -> np.ndarray:
    is_by_file = survey.config.mode == "each" and not survey.config.group_by
    return survey.scan.file_rows if is_by_file else survey.scan.group_rows


def _by_rows(survey: Survey, examined: Examined, to_mask: list[int]) -> Description:
    config, density, rows, unit_rows = (
        survey.config,
        examined.density,
        survey.count,
        _unit_rows(survey),
    )
    binding, layout, each = density.binding, density.program.layout, config.mode == "each"
    gaps = missing.on_rows(density, survey.scan.sample, examined.points)
    missing.require_masked(gaps, density.model, to_mask)

    units, word = rows, "rows"
    if each or config.group_by:
        units, word = len(unit_rows), "datasets" if each else f"groups in '{config.group_by}'"
    size = 8 * rows * len(binding.fields)
    shards = survey.shards(units, word, size)
    largest = max(-(-rows // shards), unit_rows.max() if word != "rows" else 0)
    values, shapes = largest * len(binding.fields), examined.structure.shapes
    stored = {name: shapes[name] for name in [*layout.free, *layout.derived]}
    cost = Cost(
        values,
        8 * values,
        examined.seconds_per_row * largest,
        points_at_once(largest),
        density.is_subsampled(largest) and not each,
    )
    checked = Checked(
        density.model,
        layout,
        examined.structure,
        examined.space,
        examined.key,
        examined.fingerprints,
        dimensions.of_rows(config, density, stored, survey.scan.sample),
        examined.notes + structure.notes(layout, [name for name in shapes if name not in stored]),
        examined.warnings,
        shards,
        cost,
        density.style,
        density.template,
    )
    found = description(survey, checked, None if each else survey.search_on_trial)
    facts = found.facts | {
        "rows_at_once": examined.rows_at_once,
        "unit_rows": unit_rows.tolist(),
        "template": density.template.tolist(),
        "anchors": survey.scan.anchors.tolist() if density.is_concrete else [],
    }
    headline = found.headline + (f" in {units:,} {word}" if word != "rows" else "")
    found = replace(found, facts=facts, headline=headline)
    if not each:
        return found
    datasets, depends = _dataset_names(config, survey.table.files, binding), dict(found.depends)
    depends["fits"] = depends.pop("samples")
    depends["results"] = replace(depends["results"], values=[datasets, depends["results"].values])
    sites = dict.fromkeys(layout.derived) | layout.free
    fits = Fits(datasets, facts["unit_rows"], examined.space, sites, unpadded=examined.unpadded)
    return replace(found, depends=depends, fits=fits)


def _dataset_names(config: Config, paths: list[Path], binding: Binding) -> list[str]:
    if config.group_by:
        return binding.levels[config.group_by]
    stems = [path.stem for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    common = os.path.commonpath(paths)
    return [str(path.relative_to(common)) for path in paths]
