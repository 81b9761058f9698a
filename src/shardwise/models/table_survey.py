"""Read and check a table and its NumPyro model before any job starts."""

import os
from dataclasses import asdict
from pathlib import Path

import numpy as np

from shardwise import limits
from shardwise.errors import InputError
from shardwise.models import loading
from shardwise.models.additivity import Examined, examine
from shardwise.models.base import resolve_shards
from shardwise.plan import Functions
from shardwise.settings import Config
from shardwise.storage import Json
from shardwise.tables import deal
from shardwise.tables.binding import Binding, bind, expected_names
from shardwise.tables.cells import near_twins
from shardwise.tables.describe import describe
from shardwise.tables.scan import scan
from shardwise.tables.table import Table


def survey(config: Config, functions: Functions) -> Json:
    function = loading.load_function(config, "model", functions)
    expected = expected_names(function, config)
    table = Table(config.data or [], expected)
    files = [str(path) for path in table.files]
    binding = bind(function, config, table)
    found = scan(table, binding, whole_groups=bool(config.group_by))
    binding = binding.completed(found)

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
        examined = examine(function, binding, found, pieces, group=group, each=each)
    density, prior, binding = examined.density, examined.prior, examined.density.binding

    if config.refinement.method == "flow" and not each and density.style != "padded":
        raise InputError(
            f"{loading.file_of(function)}: this model is compiled for each shard on its own, as it "
            "calls NumPy on the data or links rows. `refinement: {method: flow}` needs one program "
            "for all shards. Remove that setting."
        )
    layout = density.program.layout
    sources = loading.source_files(config, "model")
    dealing = [config.mode, config.group_by, config.stratify_by]
    return prior | {
        "shards": shards,
        "dimension": layout.dimension,
        "parameters": {name: examined.structure.shapes[name] for name in layout.free},
        "axes": layout.axes,
        "derived": layout.derived,
        "improper": examined.structure.improper,
        "sampling": default_sampling(shards),
        "starts_per_chain": 1,
        "gradients": True,
        "shard_values": largest * len(binding.fields),
        "shard_bytes": 8 * largest * len(binding.fields),
        "description": f"{rows:,} rows" + (f" in {units:,} {word}" if word != "rows" else ""),
        "notes": _notes(examined),
        "warnings": examined.warnings,
        "arguments": describe(binding, found),
        "files": [*files, *sources],
        "datasets": datasets,
        "levels": {
            name: binding.levels[binding.fields[at][0]]
            for name, at in binding.columns.items()
            if isinstance(at, int) and binding.fields[at][1]
        },
        "table": {
            "binding": binding.to_json(),
            "expected": expected,
            "rows": rows,
            "rows_at_once": examined.rows_at_once,
            "unit_rows": unit_rows,
            "layout": asdict(layout),
            "template": density.template,
            "style": density.style,
        }
        | prior,
        "depends": {
            "shards": {"files": files, "fields": binding.fields, "dealing": dealing},
            "fits" if each else "samples": {
                "files": sources,
                "model": [getattr(function, "__name__", ""), loading.source_text(function)],
                "fingerprint": examined.fingerprint,
                "binding": binding.to_json(),
            },
        },
    }


def default_sampling(shards: int) -> Json:
    """Enough chains in all to find a handful of modes, each of them more than once."""
    chains = int(np.clip(-(-32 // shards), 4, 8))
    return {"chains": chains, "warmup": 300, "draws": 200, "max_tree_depth": 7}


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
    notes = [
        f"In column '{column}', {' and '.join(map(repr, twins))} count as different categories. "
        "If they are one, spell them alike."
        for column, labels in examined.density.binding.levels.items()
        if (twins := near_twins(labels))
    ]
    if left_out:
        notes.append(
            f"Deterministic sites that depend on rows are not stored: {', '.join(left_out)}."
        )
    if layout.discrete:
        notes.append(f"Discrete sites are summed out and not stored: {', '.join(layout.discrete)}.")
    return notes
