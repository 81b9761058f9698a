"""What the Snakefile of `shardwise calibrate` calls. The command has checked the input."""

import math
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from shardwise.workflow import bundle, folder, graph, resources, status
from shardwise.workflow.batch import Batch
from shardwise.workflow.calibration.study import Study
from shardwise.workflow.drivers.rules import Rule
from shardwise.workflow.drivers.snakemake import Run, explained
from shardwise.workflow.plan import Plan


@dataclass(frozen=True)
class _Fits(Rule):
    def inputs(self, wildcards: Any, checkpoints: Any) -> list[str]:
        return []

    def wanted(self, wildcards: Any) -> list[str]:
        """The last file of each job that has a fit to do. On one machine, a core has one job."""
        plan, fits = self.plan, Study(self.plan).fits
        left = [index for index in range(fits) if not plan.calibration_file(index).exists()]
        size = resources.fits_per_job(plan)
        if processes := self._processes(self.stage):
            size = max(math.ceil(len(left) / processes), 1)
        parts = (left[at : at + size] for at in range(0, len(left), size))
        jobs = (graph.Job(self.stage, shards=range(part[0], part[-1] + 1)) for part in parts)
        return [self.folder.path(plan.done_file(job.name)) for job in jobs]

    def _cores(self, stage: str) -> int:
        return self.plan.config.cluster.cores or 1


class _Watcher(status.Watcher):
    def stages(self, plan: Plan) -> tuple[list[str], str]:
        fits = Study(plan).fits
        done = sum(plan.calibration_file(index).exists() for index in range(fits))
        return [], f"fits      {done:,}/{fits:,}"


class Calibration(Run):
    def __init__(self, workflow: Any) -> None:
        with explained():
            self.study = Study(plan := Plan.load(Path(os.environ[bundle.CONFIG_VARIABLE])))
            self.batch = Batch(plan.output, [plan])
            if workflow.is_main_process and not workflow.output_settings.dryrun:
                self._locks = [folder.lock(plan.output)]
                self.study.adopt()
        self._take_over(workflow)
        self.fits = _Fits(plan, "calibrate", "", self.folder, workflow)
        self.rules, self.watcher = [self.fits], _Watcher(self.batch, sys.stderr)

    def succeeded(self) -> None:
        from shardwise.workflow.calibration.verdict import conclude  # Matplotlib is slow to import

        self.watcher.stop()
        with explained():
            code, text = conclude(self.study)
        print(text, flush=True)
        if code:
            sys.exit(code)
