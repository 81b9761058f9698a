"""Switch off each of refinement's mechanisms in turn, and measure what a trusted result then costs.

python -m benchmarks.ablation [MECHANISM ...] [--models NAME ...] [--seeds N ...]

The seconds are those of the rounds alone, and leave out compilation where a run before has done it.
"""

import argparse
import sys
import tempfile
from contextlib import ExitStack
from functools import partial
from unittest.mock import patch

import numpy as np
import yaml

import shardwise
from benchmarks import hard_targets
from benchmarks.common import ROOT, print_header, print_row
from shardwise.inference import tuning
from shardwise.inference.choice import Choice
from shardwise.inference.importance import fits, sizing
from shardwise.numerics.copula import Copula
from shardwise.numerics.mixture import fit_components

IMPORTANCE = {"refinement": {"method": "importance"}}
ROUNDS = "propose", "evaluate", "mcmc", "reduce"


def table(target, seed, **settings):
    model, data, error = target(np.random.default_rng(seed))
    settings |= {"effects": {"method": "global"}, "loo": False}
    result = shardwise.fit(model, data, seed=seed, progress=False, **settings)
    return result, error and error(result)


def gw(name, seed, **settings):
    config = yaml.safe_load((ROOT / f"config/{name}.yaml").read_text())
    with tempfile.TemporaryDirectory() as folder:
        changes = {"seed": seed, "output": folder, "products": False}
        return shardwise.run(config | changes | settings, progress=False), None


def tuned(**numbers):
    return [(tuning, name, value) for name, value in numbers.items()]


def plain_mixture(rng, x, count):
    return fit_components(rng, x, np.full(len(x), 1 / len(x)), count)


def tables(targets):
    return {name: partial(table, one) for name, one in targets.items()}


CATALOGUES = {name: partial(gw, name) for name in ("gwtc3", "gwtc4_model")}
CURVED, MODES = tables(hard_targets.FOR_THE_FLOW), tables(hard_targets.FOR_REGIONS)
# The models that need it, their settings, and what is replaced to switch it off.
MECHANISMS = {
    "flow": (CURVED, IMPORTANCE, [(sizing.Budget, "affords_flow", lambda *_: False)]),
    "regions": (MODES, {}, tuned(MOST_REGIONS=0)),
    "switch": (
        tables(hard_targets.FOR_CHAINS),
        {"max_rounds": 6},
        [(Choice, "_stall", lambda *_: "")],
    ),
    "stacking": (
        CURVED,
        IMPORTANCE,
        [(fits, "stack", lambda _, found: (np.full(len(found), 1 / len(found)), 1.0))],
    ),
    "surrogate": (CATALOGUES, {}, tuned(FEWEST_KNOWN=10**9)),
    "copula": (CATALOGUES, {}, [(Copula, "fit", plain_mixture)]),
}


def measured(run, seed, settings, replaced):
    with ExitStack() as stack:
        for one in replaced:
            stack.enter_context(patch.object(*one))
        result, error = run(seed, **settings)
    summary = result.summary
    seconds = sum(summary["cpu_seconds_by_stage"].get(stage, 0) for stage in ROUNDS)
    rounds = [(one["draws"], round(one["ess"])) for one in summary.get("round_history", [])]
    print(seed, summary["method"], rounds, result.reasons[1:2], file=sys.stderr, flush=True)
    text = f"{summary['likelihood_evaluations']:,} in {seconds:.0f} s"
    text += "" if error is None else f", off by {abs(error):.2f}"
    return text if result.trusted else f"{text}, untrusted"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mechanisms", nargs="*", default=list(MECHANISMS))
    parser.add_argument("--models", nargs="+")
    parser.add_argument("--seeds", type=int, nargs="+", default=[111, 112])
    arguments = parser.parse_args()
    print_header("mechanism", "model", "evaluations with it, by seed", "without")
    for mechanism in arguments.mechanisms:
        models, settings, replaced = MECHANISMS[mechanism]
        for name in (name for name in models if name in (arguments.models or models)):
            cells = [
                "; ".join(measured(models[name], seed, settings, own) for seed in arguments.seeds)
                for own in ([], replaced)
            ]
            print_row(mechanism, name, *cells)


if __name__ == "__main__":
    main()
