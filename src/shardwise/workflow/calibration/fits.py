"""The job of a calibration: some fits, one after another, which share their compiled programs.

Each is checked, sampled, refined and judged by the stages of an ordinary run.
"""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr

from shardwise import runtime
from shardwise.errors import exit_refused, explain
from shardwise.io import storage
from shardwise.io.config import Cluster
from shardwise.models.dimensions import element_labels
from shardwise.models.kinds import mocks_of
from shardwise.models.mocks import Mocks
from shardwise.types import Arrays, Json
from shardwise.workflow import check, graph
from shardwise.workflow.calibration.study import Study
from shardwise.workflow.execute import execute
from shardwise.workflow.plan import Plan, store_folder

_MOST_ELEMENTS = 1000  # of one site


def run(plan: Plan, job: graph.Job) -> None:
    with runtime.double_precision(), exit_refused():
        mocks = mocks_of(plan)
        for index in (index for index in job.shards if not plan.calibration_file(index).exists()):
            began = time.process_time()
            try:
                with storage.scratch_folder() as scratch:
                    found = _fit(plan, mocks, index, scratch)
            except (OSError, MemoryError):
                raise
            except Exception as error:  # as a prior's far tail may cause. The verdict counts it.
                found = {"trusted": False, "reasons": [explain(error)[1]], "ranks": {}, "truth": {}}
            plan.require_unchanged("shards", "samples")
            storage.save(
                plan.calibration_file(index),
                {},
                found | {"cpu_seconds": time.process_time() - began},
            )


def _fit(plan: Plan, mocks: Mocks, index: int, scratch: Path) -> Json:
    rng = plan.rng("calibrate", index)
    mock = mocks.draw(rng, scratch)
    changed = {"output": str(scratch), "seed": int(rng.integers(2**53)), "cluster": Cluster()}
    config = mock.config.model_copy(update=changed | {"shards": plan.shards})
    stores = [store_folder(one) for one in (scratch, plan.output, Study(plan).output)]
    own = replace(check.make_plan(config, mock.functions, stores), is_brief=True)
    for step in graph.steps(own, queued=False, processes=1):
        for job in step:
            execute(own, job)
    posterior, summary = own.result_files
    found = storage.read_json(summary)
    with xr.open_dataset(posterior, group="posterior", engine="netcdf4") as draws:
        return {key: found[key] for key in ("trusted", "reasons")} | _ranks(draws, mock.truth)


def _ranks(posterior: xr.Dataset, truth: Arrays) -> Json:
    """The share of the draws below each true value. An element that cannot vary has none."""
    found: Json = {"ranks": {}, "truth": {}}
    for name, variable in posterior.items():
        if (site := variable.attrs.get("site", name)) not in truth:
            continue
        labels = element_labels(posterior[[name]])
        columns = variable.values.reshape(-1, len(labels)).T[:_MOST_ELEMENTS]
        for label, draws, true in zip(labels, columns, truth[site].ravel(), strict=False):
            if not np.allclose(draws, true, rtol=1e-12, atol=0):
                found["ranks"][label], found["truth"][label] = np.mean(draws < true), true
    return found
