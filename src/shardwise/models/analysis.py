"""A checked config, with the description of its model and the files of its shards.

Each stage writes to a folder named by a hash of everything that the stage depends on. A change
to the data, the model or a setting therefore leads to new folders, and stale files are never read.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from shardwise.errors import ShardwiseError
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.models.description import Description
from shardwise.types import Json

type Functions = dict[str, Callable[..., Any]]


def work_folder(output: Path) -> Path:
    return output / "work"


@dataclass(frozen=True)
class Analysis:
    config: Config
    kind: str
    description: Description
    keys: dict[str, str]
    provenance: Json
    functions: Functions = field(default_factory=dict)
    """Models passed to the Python API as objects. They are never stored."""
    is_brief: bool = False
    """Whether only the draws and their verdict are wanted, as in a calibration."""

    def rng(self, purpose: str, *indices: int) -> np.random.Generator:
        """Random numbers that depend on the seed, purpose and indices, and on nothing else."""
        path = (zlib.crc32(purpose.encode()), *indices)
        return np.random.default_rng(np.random.SeedSequence(self.config.seed, spawn_key=path))

    def is_unchanged(self, file: str) -> bool:
        return (
            Path(file).exists() and storage.file_hash(Path(file)) == self.provenance["files"][file]
        )

    def require_unchanged(self, *stages: str) -> None:
        """Keep work on an edited file from being stored under the key of the checked one."""
        for file in (file for stage in stages for file in self.description.files_of(stage)):
            if not self.is_unchanged(file):
                raise ShardwiseError(f"{file} changed during the run. Run the same command again.")

    @property
    def shards(self) -> int:
        return self.description.shards

    @property
    def is_variant(self) -> bool:
        """Whether it starts from the draws of another analysis of its batch."""
        return "variant" in self.description.summary

    @property
    def has_fits(self) -> bool:
        return self.config.mode == "each"

    @property
    def output(self) -> Path:
        return Path(self.config.output)

    @property
    def work(self) -> Path:
        return work_folder(self.output)

    def folder(self, stage: str) -> Path:
        return self.work / f"{stage}-{self.keys[stage]}"

    def shard_file(self, shard: int) -> Path:
        return self.folder("shards") / f"shard-{shard}.npz"

    @property
    def table_file(self) -> Path:
        """What all shards share, if the model was traced on the whole table."""
        return self.folder("shards") / "table.npz"

    @property
    def common_files(self) -> list[Path]:
        return [self.table_file] if self.description.kind == "whole" else []

    def effects_file(self, shard: int, step: int) -> Path:
        """The state of the effects that chains keep on a shard."""
        return self.folder("rounds") / "effects" / f"shard-{shard}-step-{step}.npz"

    def fits_file(self, shard: int) -> Path:
        return self.folder("fits") / f"fits-{shard}.npz"

    def likelihood_file(self, shard: int) -> Path:
        """What one shard's likelihood is computed from: data, or a population's fits."""
        return self.fits_file(shard) if self.has_fits else self.shard_file(shard)
