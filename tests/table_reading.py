"""What a model with given argument names would receive from a table."""

import inspect
from dataclasses import dataclass

import numpy as np

from shardwise.io.config.loading import parse_config
from shardwise.io.tables import deal
from shardwise.io.tables.binding import Binding, bind, expected_names
from shardwise.io.tables.scan import Scan, scan
from shardwise.io.tables.table import Table
from shardwise.io.tables.whole import whole_columns


@dataclass
class Received:
    data: dict[str, np.ndarray]
    binding: Binding
    scan: Scan

    @property
    def lists(self):
        return {name: values.tolist() for name, values in self.data.items()}

    @property
    def kinds(self):
        return "".join(values.dtype.kind for values in self.data.values())


def receive(path, names="x y", **keys):
    """It also asserts that pandas reads the same rows."""

    def model(): ...

    kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
    model.__signature__ = inspect.Signature([inspect.Parameter(n, kind) for n in names.split()])
    content = {"output": "out", "model": "<python>", "data": str(path), **keys}
    config = parse_config(content, path.parent, "config")
    table = Table(config.data, expected_names(model, config), totals=config.check_totals)
    binding = bind(model, config, table)
    found = scan(table, binding, whole_groups=bool(config.group_by))
    binding = found.complete(binding)
    pieces = deal.pieces(table, binding)
    rows = np.concatenate([np.insert(one, one.shape[1], file, axis=1) for file, one in pieces])
    whole = np.column_stack(list(whole_columns(table, binding).values()))
    np.testing.assert_array_equal(rows, whole)
    return Received(binding.data(rows), binding, found)


def written(folder, content, name="rows.csv"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name
