"""Switch off each of refinement's heuristics in turn, and measure what a trusted result then costs.

python -m benchmarks.ablation [--models NAME ...] [--variants NAME ...] [--seeds N ...]

A variant is a name below, or settings of `inference.tuning` such as `FLATTENING=1,DEPTH=5`.
Shards are sampled once for each model and seed, and only the rounds are timed.
"""

import argparse
import sys
import time
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np
import yaml

from benchmarks import accuracy, gwtc3
from benchmarks.common import ROOT, print_header, print_row
from shardwise import runtime
from shardwise.api import fits as api
from shardwise.inference import tuning
from shardwise.inference.importance import fits, sizing
from shardwise.models.kinds import model_of
from shardwise.numerics.copula import Copula
from shardwise.numerics.mixture import fit_components
from shardwise.pools.worker import LocalPool, Worker
from shardwise.workflow import check, execute, graph
from shardwise.workflow.stages import refine

FOLDER = ROOT / "results/ablation"
VARIANTS = {
    "all": "",
    "no surrogate": "FEWEST_KNOWN=1e9",
    "no flattening": "FLATTENING=1",
    "no exploring": "EXPLORING_STEPS=1",
    "no gradients": "GRADIENTS_BELOW=0,GRADIENTS_FROM_AXES=1e9",
    "large rounds": "DRAWS_PER_AXIS=500",
    "no chains": "PATIENCE=1e9,MOST_TRIES=1e9",
}
# Those that no number turns off: what to replace, and by what.
REPLACED = {
    "no copula": (
        Copula,
        "fit",
        lambda rng, x, count: fit_components(rng, x, np.full(len(x), 1 / len(x)), count),
    ),
    "no flow": (sizing.Budget, "affords_flow", lambda *_: False),
    "flow always": (sizing.Budget, "affords_flow", lambda *_: True),
    "no stacking": (fits, "stack", lambda _, found: (np.full(len(found), 1 / len(found)), 1.0)),
}
VARIANTS |= dict.fromkeys(REPLACED, "")


class Planned(Exception):
    pass


def plan_of(start, seed, name):
    """The plan of the analysis that `start` would run, with its shards sampled."""

    def stop(config, functions, *_):
        changes = {"seed": seed, "output": str(FOLDER / f"{name}-{seed}")}
        plan = check.make_plan(config.model_copy(update=changes), functions)
        for step in graph.steps(plan, queued=False):
            for job in step:
                if job.stage == "refine":
                    raise Planned(plan)
                if not job.is_done(plan):
                    execute.execute(plan, job)

    with patch.object(api, "_execute", stop):
        try:
            start()
        except Planned as planned:
            return planned.args[0]


def gw(**changes):
    config = yaml.safe_load(gwtc3.CONFIG.read_text())
    return partial(api.run, config | {"gw": config["gw"] | changes})


MODELS = {
    "gwtc3": gw(),
    "gwtc4": partial(api.run, ROOT / "config/gwtc4_model.yaml"),
    "spline": gw(mass="power_law_spline"),
    "multi_peak": gw(mass="multi_peak"),
    **{name: partial(row, 1) for name, row in accuracy.ROWS.items()},
}


class Memory:
    def __init__(self, shown):
        self.shown, self.seconds = shown, {}

    def keep(self, number, kind, compute, check=""):
        began, found = time.process_time(), compute()
        self.seconds[kind] = self.seconds.get(kind, 0) + time.process_time() - began
        return found

    def note(self, history, found):
        if self.shown:
            last = history[-1]
            print(
                f"  {last.size} draws, ESS {last.ess:.0f}; from {last.query.counts_from}: "
                f"{found.ess:.0f}, least {found.least_ess:.0f}, k {found.pareto_k:.2f}",
                [round(one, 1) for one in self.seconds.values()],
                [text[:22] for text in found.objections],
                list(last.query.shares)[:-3],
                file=sys.stderr,
            )


def rounds(plan, pool, variant, shown):
    changes = [one.split("=") for one in VARIANTS.get(variant, variant).split(",") if one]
    with ExitStack() as stack:
        for name, value in changes:
            number = float(value)
            stack.enter_context(patch.object(tuning, name, number if number % 1 else int(number)))
        if variant in REPLACED:
            stack.enter_context(patch.object(*REPLACED[variant]))
        began = time.process_time()
        finished = refine.run_rounds(plan, pool, Memory(shown))
    history, found = finished.history, finished.found
    chains = history[-1].query.chains
    draws = sum(one.size for one in history) + (chains.state.evaluations if chains else 0)
    return not found.objections, len(history), draws, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", default=["gwtc3", "gwtc4"], choices=MODELS)
    parser.add_argument("--variants", nargs="+", default=list(VARIANTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    parser.add_argument("--rounds", action="store_true", help="show each round")
    arguments = parser.parse_args()
    print_header("model", "variant", "passed", "rounds", "evaluations, by seed", "mean CPU s")
    for name in arguments.models:
        found = {variant: [] for variant in arguments.variants}
        for seed in arguments.seeds:
            plan = plan_of(MODELS[name], seed, name)
            with runtime.double_precision():
                pool = LocalPool(Worker(model_of(plan), plan.shards))
                for variant, results in found.items():
                    results.append(rounds(plan, pool, variant, arguments.rounds))
                    print(name, seed, variant, results[-1], file=sys.stderr, flush=True)
        for variant, results in found.items():
            passed, counts, draws, seconds = zip(*results, strict=True)
            print_row(
                name, variant, f"{sum(passed)} of {len(passed)}", f"{np.mean(counts):.1f}",
                "; ".join(f"{one:,}" for one in draws), f"{np.mean(seconds):.0f}",
            )  # fmt: skip


if __name__ == "__main__":
    main()
