"""Read and check a table and its NumPyro model before any job starts."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from shardwise import limits
from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.io.tables import deal
from shardwise.io.tables.binding import Binding, bind, expected_names
from shardwise.io.tables.cells import MissingCellError
from shardwise.io.tables.describe import describe as describe_arguments
from shardwise.io.tables.label_arrays import ReadAgainError
from shardwise.io.tables.new_rows import typical
from shardwise.io.tables.scan import Scan, scan
from shardwise.io.tables.table import Table
from shardwise.models import loading
from shardwise.models.analysis import Functions
from shardwise.models.description import Cost, Dependence, Description, Fits, resolve_shards
from shardwise.models.table import dimensions
from shardwise.models.table.checks import missing
from shardwise.models.table.checks.additivity import Examined, examine
from shardwise.models.table.facts import Facts
from shardwise.models.table.initial import unconstrained
from shardwise.models.table.predictions import fitted
from shardwise.models.table.rows import RowDensity, points_at_once
from shardwise.program import compiled
from shardwise.types import Json

_ROWS_NAMED = 200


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


def _require_masked(examined: Examined, found: Scan, places: list[int]) -> None:
    density, points = examined.density, examined.points[:2]
    for at in places:
        if not missing.are_masked(density, found.sample, points, at):
            name = density.binding.fields[at][0]
            raise InputError(
                f"it takes NaN in '{name}' for a number. If that is meant, set `missing: true` "
                "beside the column under `arguments`."
            )
    if np.isnan(found.sample).any() and not missing.has_gradients(density, found.sample, points[0]):
        raise InputError(
            "Missing cells make the model's gradient NaN. Replace them before any arithmetic, as "
            "`jnp.nan_to_num(x)` does, and mask those rows."
        )


def _describe(
    config: Config,
    function: Callable[..., Any],
    table: Table,
    binding: Binding,
    found: Scan,
    to_mask: list[int],
) -> Description:
    expected, files = expected_names(function, config), [str(path) for path in table.files]
    binding = found.complete(binding)

    each = config.mode == "each"
    rows = int(found.file_rows.sum())
    unit_rows = found.file_rows if each and not config.group_by else found.group_rows
    if each or config.group_by:
        units, word = len(unit_rows), "datasets" if each else f"groups in '{config.group_by}'"
    else:
        units, word = rows, "rows"
    shards = resolve_shards(config, units, word, files[0], 8 * rows * len(binding.fields))
    largest = max(-(-rows // shards), unit_rows.max() if word != "rows" else 0)
    datasets = _dataset_names(config, table.files, binding) if each else []

    with loading.users_code(loading.file_of(function)):
        group = binding.dealt_by if config.group_by else None
        pieces = (rows for _, rows in deal.pieces(table, binding))
        examined = examine(
            function, binding, found, pieces, group=group, datasets=unit_rows if each else None
        )
        _require_masked(examined, found, to_mask)
        layout, shapes = examined.density.program.layout, examined.structure.shapes
        stored = {name: shapes[name] for name in [*layout.free, *layout.derived]}
        named = dimensions.resolve(config, examined.density, stored, found.sample)
        observed = None if each else _observed(examined.density, table)
        starts = {
            key: unconstrained(examined.density, f"{key}.initial_values", section.initial_values)
            for key, section in (("sampling", config.sampling), ("refinement", config.refinement))
            if section.initial_values
        }
    density, space, binding = examined.density, examined.space, examined.density.binding

    sources = loading.source_files(config, "model")
    dealing = [config.mode, config.group_by, config.stratify_by]
    facts: Facts = {
        "binding": binding.to_json(),
        "expected": expected,
        "rows": rows,
        "rows_at_once": examined.rows_at_once,
        "unit_rows": unit_rows.tolist(),
        "layout": asdict(layout),
        "template": density.template.tolist(),
        "style": density.style,
        "fingerprints": examined.fingerprints,
        "anchors": found.anchors.tolist() if density.is_concrete else [],
    }
    values, code = largest * len(binding.fields), loading.source_text(function)
    model = [getattr(function, "__name__", ""), code, examined.key, binding.to_json()]
    sites = dict.fromkeys(layout.derived) | layout.free
    arguments = describe_arguments(binding, found, is_concrete=density.is_concrete)
    levels = {
        name: binding.levels[binding.fields[at][0]]
        for name, at in binding.columns.items()
        if isinstance(at, int) and binding.fields[at][1]
    }
    summary: Json = {"levels": levels, "arguments": arguments}
    if not each:
        summary["data_identity"] = {"rows": rows, "observed": observed}
        middling = typical(density.template, every_level=density.style == "anchored")
        summary["prediction"] = {
            **{key: dict(facts)[key] for key in ("binding", "expected", "style")},
            "parameters": list(layout.free),
            "typical": middling,
            "code": sources,
            "source": storage.digest(code),
            "fingerprint": fitted.fingerprint(density.model, middling),
        }
    return Description(
        headline=f"{rows:,} rows" + (f" in {units:,} {word}" if word != "rows" else ""),
        shards=shards,
        space=space,
        parameters={name: examined.structure.shapes[name] for name in layout.free},
        cost=Cost(
            values,
            8 * values,
            examined.seconds_per_row * largest,
            points_at_once(largest),
            density.subsample_rows(largest) > 0,
        ),
        sampler="hmc",
        sampling=_sampling(config, shards),
        files=dict.fromkeys([*files, *sources]),
        depends={
            "shards": Dependence(files, [binding.fields, dealing]),
            "fits" if each else "samples": Dependence(sources, model),
            "results": Dependence(values=[datasets, config.loo, asdict(named)]),
        },
        facts=facts,
        derived=layout.derived,
        improper=examined.structure.improper,
        fits=Fits(datasets, facts["unit_rows"], space, sites, unpadded=examined.unpadded)
        if each
        else None,
        has_gradients=True,
        starts=starts,
        arguments=arguments,
        notes=_notes(examined),
        warnings=examined.warnings,
        summary=summary,
        dimensions=named,
    )


def _observed(density: RowDensity, table: Table) -> str | None:
    """Names what the model observes in the first rows. Evidence of y is not that of log y."""
    binding, program = density.binding, density.program
    rows = next(deal.pieces(table, binding))[1][:_ROWS_NAMED]
    every = np.concatenate([rows, density.template]) if density.style == "anchored" else rows

    def values(x: Any) -> list[Any]:
        sites = program.trace(x, binding.arguments(binding.data(every))).items()
        return [
            site["value"]
            for name, site in sites
            if site.get("is_observed") and name not in program.layout.prior
        ]

    with suppress(Exception):  # rows that are linked may not run apart from the others
        found = map(
            np.atleast_1d, compiled.jit(values, briefly=True)(np.zeros(program.layout.dimension))
        )
        flat = np.concatenate(
            [(one[: len(rows)] if len(one) == len(every) else one).ravel() for one in found]
        )
        return (
            storage.digest([f"{one:.9g}" for one in np.sort(flat.astype(float))])
            if len(flat)
            else None
        )
    return None


def _sampling(config: Config, shards: int) -> Json:
    """Enough chains in all to find a handful of modes, each of them more than once."""
    if config.sampler == "nuts":
        chains = int(np.clip(-(-32 // shards), 4, 8))
        return {"chains": chains, "warmup": 300, "draws": 200, "max_tree_depth": 7}
    return {"chains": 16, "warmup": 150, "draws": 100, "max_tree_depth": 5}


def _dataset_names(config: Config, paths: list[Path], binding: Binding) -> list[str]:
    if config.group_by:
        return binding.levels[config.group_by]
    if len(paths) > limits.MAX_DATASETS:
        raise InputError(f"`data`: more than {limits.MAX_DATASETS:,} files. Split the analysis.")
    stems = [path.stem for path in paths]
    if len(set(stems)) == len(stems):
        return stems
    common = os.path.commonpath(paths)
    return [str(path.relative_to(common)) for path in paths]


def _notes(examined: Examined) -> list[str]:
    layout = examined.density.program.layout
    left_out = [n for n in examined.structure.shapes if n not in [*layout.free, *layout.derived]]
    notes = list(examined.notes)
    if left_out:
        notes.append(
            f"Deterministic sites that depend on rows are not stored: {', '.join(left_out)}."
        )
    if layout.discrete:
        notes.append(f"Discrete sites are summed out and not stored: {', '.join(layout.discrete)}.")
    return notes
