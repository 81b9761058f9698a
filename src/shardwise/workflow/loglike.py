"""The full log-likelihood at given parameter values, summed over shards."""

import csv
import re
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pandas as pd

from shardwise import runtime
from shardwise.core.density import Density, Shard, statistics
from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.io.tables.cells import as_text
from shardwise.io.tables.table import Field, Table
from shardwise.io.text import fold, spreadsheet_safe
from shardwise.models.kinds import model_of
from shardwise.models.outcome import element_names
from shardwise.numerics.statistics import merge
from shardwise.program.chunks import in_chunks
from shardwise.types import Arrays
from shardwise.workflow.plan import Plan


def log_likelihood(plan: Plan, parameters: Arrays) -> Arrays:
    """No cut is applied. The shards are made afresh, so a run's own folder is not touched."""
    with tempfile.TemporaryDirectory() as scratch, runtime.double_precision():
        plan = replace(plan, config=plan.config.model_copy(update={"output": scratch}))
        model = model_of(plan)
        model.split()
        likelihood = model.make_likelihood(exact=True)
        density, total = likelihood.density, dict[str, np.ndarray]()
        for index in range(plan.shards):
            shard = jax.device_put(likelihood.shard(*storage.load(plan.shard_file(index))))
            unsharded = [name for name, term in density.terms.items() if not term.is_sharded]
            at = partial(_statistics, density, shard | dict.fromkeys([] if index else unsharded))
            total = merge(total, in_chunks(at, parameters, density.points_at_once(shard)))
        with np.errstate(all="ignore"):
            values = density.log_likelihood(total)
        model.audit_log_likelihood(parameters, np.asarray(values["log_likelihood"]))
    return {name: values[name] for name in plan.description.loglike}


@jax.jit
def _statistics(density: Density, shard: Shard, parameters: Arrays) -> Arrays:
    return statistics(density.terms, density.prepare(parameters), shard)


def write_log_likelihood(plan: Plan, points: Path, out: Path) -> None:
    if plan.has_fits:
        raise InputError("`mode: each` has no joint likelihood. Remove `mode` to get one.")
    if not points.is_file():
        raise InputError(f"{points}: no such file. Give a table with one column per parameter.")
    if out.is_dir():
        raise InputError(f"{out} is a folder. Name a file to write.")
    shapes = {name: tuple(shape) for name, shape in plan.description.parameters.items()}
    table = Table(
        [str(points)], [re.sub(r"[*?[]", "?", name) + "*" for name in shapes], totals=False
    )
    parameters = _read_parameters(table, shapes)
    values = log_likelihood(plan, parameters)

    kept = [at for at, name in enumerate(table.first.names) if fold(name) not in values]
    cells = pd.concat(table.first.pieces(kept)).apply(as_text).to_numpy(object)
    with (
        storage.atomic(out, shared=True) as scratch,
        scratch.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow([*(spreadsheet_safe(table.first.names[at]) for at in kept), *values])
        for row, *added in zip(cells, *values.values(), strict=True):
            writer.writerow([*map(spreadsheet_safe, row), *map(float, added)])


def _read_parameters(table: Table, shapes: dict[str, tuple[int, ...]]) -> Arrays:
    columns = {}
    for name, shape in shapes.items():
        from_zero, from_one = (element_names(name, shape, first) for first in (0, 1))
        like_stan = not table.has(from_zero[0]) and table.has(from_one[-1])
        columns[name] = from_one if like_stan else from_zero
        for column in columns[name]:
            if not table.has(column):
                raise InputError(f"{table.files[0]}: add a column for the parameter '{column}'.")
    fields = [Field(column, False) for names in columns.values() for column in names]
    matrix = np.concatenate([rows for _, rows in table.pieces(fields, {})])
    blocks = np.split(matrix, np.cumsum([len(names) for names in columns.values()])[:-1], axis=1)
    return {n: block.reshape(-1, *shapes[n]) for n, block in zip(shapes, blocks, strict=True)}
