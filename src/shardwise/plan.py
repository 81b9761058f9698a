"""The plan of a run: its checked config, what the check found, and where each file goes.

Each stage writes to a folder named by a hash of everything that the stage depends on. A change
to the data, the model or a setting therefore leads to new folders, and stale files are never read.
"""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np

from shardwise import storage
from shardwise.settings import Config
from shardwise.storage import Json

type Functions = dict[str, Callable[..., Any]]


def work_folder(output: Path) -> Path:
    return output / "work"


def plan_file(output: Path) -> Path:
    return work_folder(output) / "plan.json"


def receipt_file(output: Path) -> Path:
    """Says which plan the result files belong to. It is written after them."""
    return work_folder(output) / "receipt.json"


def store_folder(output: Path) -> Path:
    """Converted input, which does not depend on the plan."""
    return work_folder(output) / "input"


@dataclass(frozen=True)
class Plan:
    config: Config
    kind: str
    """Which model kind reads the survey: a key of `shardwise.models.KINDS`."""
    survey: Json
    """Facts about the whole data set and the model. See `Problem.survey`."""
    keys: dict[str, str]
    provenance: Json
    functions: Functions = field(default_factory=dict)
    """Models passed to the Python API as objects. They are never stored."""

    def to_json(self) -> Json:
        return {
            "config": self.config.model_dump(mode="json", exclude_none=True),
            "kind": self.kind,
            "survey": self.survey,
            "keys": self.keys,
            "provenance": self.provenance,
        }

    @classmethod
    def from_json(cls, content: Json) -> Self:
        config = Config.model_validate(content["config"])
        return cls(
            config, content["kind"], content["survey"], content["keys"], content["provenance"]
        )

    @classmethod
    def load(cls, output: Path) -> Self:
        """The plan stored in `output`, which may have been moved since."""
        content = storage.read_json(plan_file(output))
        content["config"]["output"] = str(output.resolve())
        return cls.from_json(content)

    def save(self) -> None:
        storage.write_json(plan_file(self.output), self.to_json())

    def rng(self, purpose: str, *indices: int) -> np.random.Generator:
        """Random numbers that depend on the seed, purpose and indices, and on nothing else."""
        path = (zlib.crc32(purpose.encode()), *indices)
        return np.random.default_rng(np.random.SeedSequence(self.config.seed, spawn_key=path))

    @property
    def shards(self) -> int:
        return int(self.survey["shards"])

    @property
    def has_fits(self) -> bool:
        return self.config.mode == "each"

    @property
    def has_rounds(self) -> bool:
        return not self.has_fits or self.config.population is not None

    @property
    def has_samples(self) -> bool:
        return self.has_rounds and not self.config.start_from

    @property
    def has_short_chains(self) -> bool:
        """Whether the shards' chains only outline the posterior, and are not meant to converge."""
        return "separation" in self.survey

    @property
    def refines_by_mcmc(self) -> bool:
        return self.config.refinement.method == "flow"

    @property
    def has_inspection(self) -> bool:
        return "products" in self.survey

    @property
    def output(self) -> Path:
        return Path(self.config.output)

    @property
    def work(self) -> Path:
        return work_folder(self.output)

    def folder(self, stage: str) -> Path:
        return self.work / f"{stage}-{self.keys[stage]}"

    # Indices may be text, so that Snakemake can pass its wildcards.

    def shard_file(self, shard: int | str) -> Path:
        return self.folder("shards") / f"shard-{shard}.npz"

    def fits_file(self, shard: int | str) -> Path:
        return self.folder("fits") / f"fits-{shard}.npz"

    def likelihood_file(self, shard: int | str) -> Path:
        """What one shard's likelihood is computed from: data, or a population's fits."""
        return self.fits_file(shard) if self.has_fits else self.shard_file(shard)

    def samples_file(self, shard: int | str) -> Path:
        return self.folder("samples") / f"samples-{shard}.npz"

    @property
    def consensus_file(self) -> Path:
        return self.folder("rounds") / "consensus.npz"

    def batch_file(self, round_: int | str) -> Path:
        return self.folder("rounds") / f"round-{round_}" / "batch.npz"

    def statistics_file(self, round_: int | str, shard: int | str) -> Path:
        return self.folder("rounds") / f"round-{round_}" / f"statistics-{shard}.npz"

    def weights_file(self, round_: int | str) -> Path:
        return self.folder("rounds") / f"round-{round_}" / "weights.npz"

    @property
    def chains_file(self) -> Path:
        return self.folder("results") / "chains.npz"

    def inspection_file(self, shard: int | str) -> Path:
        return self.folder("results") / f"inspection-{shard}.npz"

    def progress_file(self, stage: str, *indices: int) -> Path:
        return self.log_file(stage, *indices).with_suffix(".progress")

    def log_file(self, stage: str, *indices: int | str) -> Path:
        return self.output / "logs" / ("-".join([stage, *map(str, indices)]) + ".log")

    @property
    def result_files(self) -> list[Path]:
        names = ["posterior.nc", "summary.json", "report.html"]
        names += ["diagnostics.csv"] * self.has_fits + self.survey.get("products", [])
        return [self.output / name for name in names]

    @property
    def receipt_file(self) -> Path:
        return receipt_file(self.output)
