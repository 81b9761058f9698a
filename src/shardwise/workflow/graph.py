"""The jobs of a run, in order. Snakemake, Dask, the Python API, `status` and repairs all read this.

shard → [fit] → [sample] → refine → results → [compare] → [products]

With queued rounds, `propose` and `evaluate` take turns in place of `refine`.
`compare` and `products` are one job each, for all the analyses of a batch.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from shardwise.workflow.plan import Plan

LOCAL = ("shard", "results")
"""These only move data, and run where Snakemake does. All others may go to a queue."""
BY_SHARD = ("fit", "sample", "evaluate", "calibrate")
"""The last is the only job of `shardwise calibrate`, and its `shards` are whole fits."""
BY_WAVE = ("propose", "evaluate")


@dataclass(frozen=True)
class Job:
    stage: str
    wave: int = 0
    shards: range = range(0)

    @classmethod
    def parse(cls, name: str) -> Self:
        stage, *numbers = re.split("-|to", name)
        wave = int(numbers.pop(0)) if stage in BY_WAVE else 0
        return cls(
            stage, wave, range(int(numbers[0]), int(numbers[-1]) + 1) if numbers else range(0)
        )

    @property
    def name(self) -> str:
        """Such as `refine`, `sample-0to3`, or `evaluate-2-0` for wave 2 and shard 0."""
        ends = "to".join(map(str, dict.fromkeys([*self.shards[:1], *self.shards[-1:]])))
        wave = str(self.wave) if self.stage in BY_WAVE else ""
        return "-".join(filter(None, [self.stage, wave, ends]))

    def outputs(self, plan: Plan) -> list[Path]:
        match self.stage:
            case "shard":
                return [*map(plan.shard_file, range(plan.shards)), *plan.common_files]
            case "fit":
                return [plan.fits_file(shard) for shard in self.shards]
            case "sample":
                return [plan.samples_file(shard) for shard in self.shards]
            case "evaluate":
                return [plan.answer_file(self.wave, shard) for shard in self.shards]
            case "calibrate":
                return [plan.calibration_file(index) for index in self.shards]
            case "results":
                return [*plan.result_files, plan.manifest_file]
        return [plan.staged(plan.manifest_file)]

    def is_done(self, plan: Plan) -> bool:
        has_asked = self.stage == "propose" and plan.request_file(self.wave).exists()
        return has_asked or all(path.exists() for path in self.outputs(plan))

    def saved_at(self, plan: Plan) -> float:
        """When it last saved work that another attempt would go on from. Not while it runs."""
        if self.stage in BY_SHARD:
            saved = [
                one for path in self.outputs(plan) for one in path.parent.glob(f"{path.stem}.*")
            ]
        else:
            saved = [*plan.folder("rounds").rglob("*.npz"), plan.chains_checkpoint]
        return max((path.stat().st_mtime for path in saved if path.exists()), default=0.0)


def stages(plan: Plan, queued: bool) -> list[str]:
    refining = ["evaluate", "propose"] if queued and plan.has_rounds else ["refine"]
    return ["shard", *plan.shard_stages, *refining, "results"]


def jobs(plan: Plan, stage: str, processes: int | None = None) -> list[Job]:
    """Those of a stage as things stand. Each shard has its own, unless they share `processes`."""
    wave = _latest_wave(plan) if stage in BY_WAVE else 0
    if stage not in BY_SHARD:
        return [Job(stage, wave + (stage == "propose"))]
    count = min(processes or plan.shards, plan.shards) if wave >= 0 else 0
    ends = [plan.shards * index // max(count, 1) for index in range(count + 1)]
    return [Job(stage, wave, range(ends[at], ends[at + 1])) for at in range(count)]


def steps(plan: Plan, queued: bool, processes: int | None = None) -> Iterator[list[Job]]:
    """Sets of jobs that may run at once. The caller finishes each before it takes the next."""
    for stage in stages(plan, queued):
        while stage == "propose" and not plan.staged(plan.manifest_file).exists():
            yield jobs(plan, "evaluate", processes)
            yield jobs(plan, "propose")
        if stage not in BY_WAVE:
            yield jobs(plan, stage, processes)


def _latest_wave(plan: Plan) -> int:
    """Of those whose request has been written, or −1."""
    requests = plan.folder("results").glob(f"wave-*/{plan.request_file(0).name}")
    return max((int(path.parent.name.removeprefix("wave-")) for path in requests), default=-1)
