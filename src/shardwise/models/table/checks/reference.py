"""The function and table as the audit sees them: labels as text, and rows as pandas reads them."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from shardwise.io import storage
from shardwise.io.tables.spill import spill
from shardwise.io.tables.table import Table
from shardwise.io.tables.whole import whole_pieces
from shardwise.models.analysis import Analysis
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.checks import forms
from shardwise.models.table.rows import RowDensity

_MOST_CELLS = 2**23


class Reference:
    """A node that cannot see the input falls back on the shards, and `is_independent` says so."""

    def __init__(self, analysis: Analysis, density: RowDensity) -> None:
        self.analysis, self.density, self.facts = analysis, density, analysis.description.facts
        self._files = analysis.description.files_of("shards")
        self._at_once = min(self.facts["rows_at_once"], _MOST_CELLS // len(density.binding.fields))
        self.is_independent = all(Path(name).exists() for name in self._files)
        if self.is_independent:
            analysis.require_unchanged("shards")

    def model_for(self, rows: np.ndarray) -> BoundModel:
        model = self.density.model
        return model if model.concrete else forms.with_text(model, rows)

    def whole(self) -> np.ndarray | None:
        """All the rows, if the model can be given them at once."""
        if self.facts["rows"] > self._at_once or not self.is_independent:
            return None
        return np.concatenate(list(self._pieces(self._at_once)))[:, :-1]

    def blocks(self) -> Iterator[Any]:
        """All the rows as shards that cut across the run's. Groups stay whole if they must."""
        size = min(int(0.6 * self.facts["rows"] / self.analysis.shards) + 1, self._at_once)
        pieces: Iterator[np.ndarray] = (rows[:, :-1] for rows in self._pieces(size))
        if self.density.style == "plain":
            pieces = self._by_group(pieces, -(-self.facts["rows"] // size))
        return (self.density.load({"rows": rows}, {"most_rows": size}) for rows in pieces)

    def datasets(self, wanted: Collection[int]) -> dict[int, np.ndarray]:
        """The rows of some datasets of `mode: each`."""
        at = self.density.binding.dealt_by
        at = -1 if at is None else at
        kept = [rows[np.isin(rows[:, at], list(wanted))] for rows in self._pieces(self._at_once)]
        rows = np.concatenate(kept)
        return {dataset: rows[rows[:, at] == dataset, :-1] for dataset in wanted}

    def _pieces(self, size: int) -> Iterator[np.ndarray]:
        """With a last column for each row's file."""
        if self.is_independent:
            table = Table(self._files, self.facts["expected"])
            for columns in whole_pieces(table, self.density.binding, size):
                yield np.column_stack(list(columns.values())).astype(float, copy=False)
            return
        for shard in range(self.analysis.shards):
            rows = storage.load(self.analysis.shard_file(shard))[0]["rows"]
            rows = rows if self.analysis.has_fits else np.pad(rows, ((0, 0), (0, 1)))
            yield from (rows[start : start + size] for start in range(0, len(rows), size))

    def _by_group(self, pieces: Iterator[np.ndarray], count: int) -> Iterator[np.ndarray]:
        at = self.density.binding.dealt_by
        dealt = (({"rows": rows}, rows[:, at].astype(int) % count) for rows in pieces)
        with spill(dealt, count, self.analysis.folder("shards")) as blocks:
            for block in (one["rows"] for one in blocks if one["rows"].shape[0]):
                yield np.fromfile(block.path, "<f8").reshape(block.shape)
