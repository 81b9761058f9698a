"""The plan of a run: an analysis, which stages it has, and where each job's files go."""

from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Self

from pydantic import TypeAdapter

from shardwise.errors import OlderPlanError
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.models.analysis import Analysis, work_folder
from shardwise.models.description import Description
from shardwise.types import Json

RESULTS = "posterior.nc", "summary.json"
BATCH_RESULTS = "comparison.csv", "summary.json"


def batch_products(has_variants: bool) -> list[str]:
    return ["report.html", "sensitivity.csv"] if has_variants else ["report.html"]


def plan_file(output: Path) -> Path:
    return work_folder(output) / "plan.json"


def batch_file(output: Path) -> Path:
    """Names the analyses of a batch."""
    return work_folder(output) / "batch.json"


def manifest_file(output: Path) -> Path:
    """Says which plan the result files belong to. It arrives after them."""
    return work_folder(output) / "manifest.json"


def store_folder(output: Path) -> Path:
    """Converted input, which does not depend on the plan."""
    return work_folder(output) / "input"


@dataclass(frozen=True)
class Plan(Analysis):
    def to_json(self) -> Json:
        return {
            "config": self.config.model_dump(mode="json", exclude_none=True),
            "description": storage.plain(self.description),
            **{name: getattr(self, name) for name in ("kind", "keys", "provenance")},
        }

    @classmethod
    def from_json(cls, content: Json) -> Self:
        return cls(
            Config.model_validate(content["config"]),
            content["kind"],
            TypeAdapter(Description).validate_python(content["description"]),
            content["keys"],
            content["provenance"],
        )

    @classmethod
    def load(cls, output: Path) -> Self:
        """The plan stored in `output`, which may have been moved since."""
        content = storage.read_json(plan_file(output))
        if (release := content["provenance"]["versions"]["shardwise"]) != version("shardwise"):
            raise OlderPlanError(f"The run in {output} was started by shardwise {release}.")
        content["config"]["output"] = str(output.resolve())
        return cls.from_json(content)

    def save(self) -> None:
        storage.write_json(plan_file(self.output), self.to_json())

    @property
    def has_rounds(self) -> bool:
        return not self.has_fits or self.config.population is not None

    @property
    def has_samples(self) -> bool:
        is_near = self.base is not None and not self.description.summary["variant"]["is_wider"]
        return self.has_rounds and not self.config.start_from and not is_near

    @property
    def base(self) -> Path | None:
        """The folder of the analysis that this one is a variant of."""
        variant = self.description.summary.get("variant")
        return self.output.parent / variant["of"] if variant else None

    @property
    def shard_stages(self) -> list[str]:
        """Those that have a job for each shard, and come before refinement."""
        wanted = {"fit": self.has_fits, "sample": self.has_samples}
        return [stage for stage in wanted if wanted[stage]]

    @property
    def sampler(self) -> str:
        """Of the shards."""
        return self.description.sampler if self.config.sampler == "auto" else self.config.sampler

    @property
    def refines_by_chains(self) -> bool:
        """From the first round on."""
        method, described = self.config.refinement.method, self.description
        is_advised = method == "auto" and described.refiner == "chains"
        return method in ("hmc", "flow") or described.space.is_large or is_advised

    def samples_file(self, shard: int) -> Path:
        return self.folder("samples") / f"samples-{shard}.npz"

    def calibration_file(self, fit: int) -> Path:
        return self.folder("results") / f"fit-{fit}.npz"

    def round_folder(self, number: int, attempt: str = "") -> Path:
        """Round −1 is the merge."""
        return self.folder("rounds") / attempt / (f"round-{number}" if number >= 0 else "")

    @property
    def chains_checkpoint(self) -> Path:
        """Within a round."""
        return self.folder("rounds") / "chains.checkpoint"

    def round_note(self, number: int) -> Path:
        """A few numbers, for the terminal."""
        return self.folder("results") / f"round-{number}.json"

    def done_file(self, job: str) -> Path:
        return self.folder("results") / "done" / f"{job}.json"

    def request_file(self, wave: int) -> Path:
        return self.folder("results") / f"wave-{wave}" / "request.npz"

    def answer_file(self, wave: int, shard: int) -> Path:
        return self.folder("results") / f"wave-{wave}" / f"answer-{shard}.npz"

    def log_file(self, stage: str, *indices: int | str) -> Path:
        return self.output / "logs" / ("-".join([stage, *map(str, indices)]) + ".log")

    def progress_file(self, stage: str, *indices: int) -> Path:
        return self.log_file(stage, *indices).with_suffix(".progress")

    @property
    def result_files(self) -> list[Path]:
        return [self.output / name for name in RESULTS]

    @property
    def manifest_file(self) -> Path:
        return manifest_file(self.output)

    def staged(self, result: Path) -> Path:
        """Where a result file, or the manifest, waits until all are complete."""
        return self.folder("results") / result.name
