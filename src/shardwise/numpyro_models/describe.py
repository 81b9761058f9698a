"""Read and check a table and its NumPyro model before any job starts."""

import os
from dataclasses import asdict
from pathlib import Path

import numpy as np

from shardwise import limits
from shardwise.config import Config
from shardwise.errors import InputError
from shardwise.model import loading
from shardwise.model.description import Cost, Dependence, Description, Fits, resolve_shards
from shardwise.model.plan import Functions
from shardwise.numpyro_models.additivity import Examined, examine
from shardwise.numpyro_models.facts import Facts
from shardwise.numpyro_models.initial import unconstrained
from shardwise.numpyro_models.rows import points_at_once
from shardwise.storage import Json
from shardwise.tables import deal
from shardwise.tables.binding import Binding, bind, expected_names
from shardwise.tables.cells import near_twins
from shardwise.tables.describe import describe as describe_arguments
from shardwise.tables.scan import scan
from shardwise.tables.table import Table


def describe(config: Config, functions: Functions) -> Description:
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
        starts = {
            key: unconstrained(examined.density, f"{key}.initial_values", section.initial_values)
            for key, section in (("sampling", config.sampling), ("refinement", config.refinement))
            if section.initial_values
        }
    density, space, binding = examined.density, examined.space, examined.density.binding

    layout = density.program.layout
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
    }
    values, code = largest * len(binding.fields), loading.source_text(function)
    model = [getattr(function, "__name__", ""), code, examined.fingerprint, binding.to_json()]
    sites = dict.fromkeys(layout.derived) | layout.free
    arguments = describe_arguments(binding, found)
    levels = {
        name: binding.levels[binding.fields[at][0]]
        for name, at in binding.columns.items()
        if isinstance(at, int) and binding.fields[at][1]
    }
    return Description(
        headline=f"{rows:,} rows" + (f" in {units:,} {word}" if word != "rows" else ""),
        shards=shards,
        space=space,
        parameters={name: examined.structure.shapes[name] for name in layout.free},
        cost=Cost(values, 8 * values, examined.seconds_per_row * largest, points_at_once(largest)),
        sampler="hmc",
        sampling=_sampling(config, shards),
        files=dict.fromkeys([*files, *sources]),
        depends={
            "shards": Dependence(files, [binding.fields, dealing]),
            "fits" if each else "samples": Dependence(sources, model),
            "results": Dependence(values=datasets),
        },
        facts=facts,
        derived=layout.derived,
        improper=examined.structure.improper,
        fits=Fits(datasets, facts["unit_rows"], space, sites) if each else None,
        has_gradients=True,
        starts=starts,
        arguments=arguments,
        notes=_notes(examined),
        warnings=examined.warnings,
        summary={"levels": levels, "arguments": arguments},
    )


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
