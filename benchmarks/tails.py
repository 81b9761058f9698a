"""How often a trusted run has a wrong 5% tail, and how often a right one is not trusted.

python -m benchmarks.tails [TARGET ...] [--seeds FIRST COUNT] [--unchecked] [--log FILE]

A run has the default settings. Its shards are sampled, merged and refined by the product's own
stages, and only the checking of the input and the writing of the results are left out. A tail is
wrong if its share of the draws is off by over 3.5 standard errors, at the run's least ESS.
"""

import argparse
import json
import tempfile
import time
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

import shardwise
from benchmarks.common import print_header, print_row
from benchmarks.retries import Forgetful
from benchmarks.tail_targets import HELD_OUT, LEVELS, TUNING
from shardwise import runtime
from shardwise.api import fits
from shardwise.inference import verdict
from shardwise.inference.checks import reach
from shardwise.models.kinds import model_of
from shardwise.pools.worker import LocalPool, Worker
from shardwise.workflow import check
from shardwise.workflow.stages import refine, sample, shard
from shardwise.workflow.stages.reuse import reused

TARGETS = TUNING | HELD_OUT
ALLOWED = 3.5
RUNS_PER_SAMPLE = 5
"""So many seeds refine the same shard draws, which cost more than all the rest."""


class Planned(Exception):
    pass


def sharded(target, folder):
    def stop(config, functions, *_):
        raise Planned(check.make_plan(config, functions))

    with patch.object(fits, "_execute", stop):
        try:
            shardwise.fit(target.model, target.data, output=folder)
        except Planned as planned:
            shard.run(planned.args[0])
            return planned.args[0]


def runs(target, seeds):
    """A record for each seed. All share one set of shards, and the compiled programs."""
    quantiles = target.quantiles()
    with tempfile.TemporaryDirectory() as folder, runtime.double_precision():
        first = sharded(target, folder)
        pool = LocalPool(Worker(reused(first, "model", lambda: model_of(first)), first.shards))
        sampled = None
        for seed in seeds:
            began = time.process_time()
            plan = replace(first, config=first.config.model_copy(update={"seed": seed}))
            if seed // RUNS_PER_SAMPLE != sampled:
                sampled = seed // RUNS_PER_SAMPLE
                own = first.config.model_copy(update={"seed": sampled})
                for index in range(plan.shards):
                    sample.run(replace(first, config=own), index)
            merged = refine.merged_shards(plan, pool, Forgetful())
            run = refine.run_rounds(plan, Forgetful(), merged, pool)
            reasons, points = run.found.objections + run.judged()[0], run.draws.posterior
            values = pool.density.prior.reports(points)
            below = [np.mean(values[name][:, None] < at, axis=0) for name, at in quantiles.items()]
            ess = min(run.found.ess, run.found.least_ess)
            yield {
                "seed": seed,
                "error": float(np.abs(below - LEVELS).max() / reach.tail_error(ess)),
                "reasons": reasons,
                "chains": bool(run.history[-1].query.chains),
                "found": [round(one.missed.share, 5) for one in run.history if one.missed],
                "draws": sum(one.size for one in run.history),
                "seconds": round(time.process_time() - began, 1),
            }


def counts(records):
    wrong = np.array([one["error"] > ALLOWED for one in records])
    trusted = np.array([not one["reasons"] for one in records])
    return (
        len(records), sum(trusted & wrong), sum(~trusted & ~wrong), sum(~trusted & wrong),
        f"{max((one['error'] for one in records if not one['reasons']), default=0):.1f}",
        f"{np.median([one['draws'] for one in records]):,.0f}",
    )  # fmt: skip


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", default=list(HELD_OUT), help=", ".join(TARGETS))
    parser.add_argument("--seeds", type=int, nargs=2, default=[1000, 25])
    parser.add_argument("--unchecked", action="store_true", help="ignore what Markov steps find")
    parser.add_argument("--log", type=Path, help="keep each run here, and repeat none")
    given = parser.parse_args()
    seeds = range(given.seeds[0], sum(given.seeds))
    lines = given.log.read_text().splitlines() if given.log and given.log.exists() else []
    known, every = list(map(json.loads, lines)), []
    print_header(
        "target", "runs", "trusted, wrong", "untrusted, right", "untrusted, wrong",
        "largest trusted error", "median draws",
    )  # fmt: skip
    with ExitStack() as stack:
        if given.unchecked:
            stack.enter_context(patch.object(verdict, "MAX_MISSED", np.inf))
        for name in given.targets:
            records = [one for one in known if one["target"] == name and one["seed"] in seeds]
            left = sorted(set(seeds) - {one["seed"] for one in records})
            for record in runs(TARGETS[name](), left) if left else ():
                records.append(record)
                if given.log:
                    with given.log.open("a") as file:
                        print(json.dumps({"target": name} | record), file=file)
            print_row(name, *counts(records))
            every += records
    print_row("all", *counts(every))


if __name__ == "__main__":
    main()
