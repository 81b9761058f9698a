"""Draw populations from the prior, simulate a catalogue of each, and see where the truth ranks.

python -m benchmarks.gw_calibration [--catalogues N] [--keep FILE]

The cut is the default. The samples and injections are so few that a cut at a variance of 1 would
bite: the last column gives the bias under it. Finished fits are kept, and not run again.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

import shardwise
from benchmarks.common import print_header, print_row

# Narrower than the defaults, under most of which the injections would be far too few.
RANGES = {
    "alpha": (1, 4.5),
    "beta": (0, 3),
    "mmin": (3, 8),
    "mmax": (50, 95),
    "lam": (0, 0.2),
    "mpp": (25, 45),
    "sigpp": (2, 8),
    "delta_m": (1, 8),
    "mu_chi": (0.25, 0.5),
    "sigma_chi": (0.015, 0.035),  # both Beta shapes exceed 1 throughout
    "xi_spin": (0, 1),
    "sigma_spin": (0.5, 3),
    "lamb": (0, 4),
}


def simulated(index, scratch):
    rng = np.random.default_rng(index)
    truth = {name: rng.uniform(*bounds) for name, bounds in RANGES.items()}
    simulate = {"events": 30, "samples": 256, "injections": 10_000, "seed": index, "truth": truth}
    priors = {name: {"uniform": bounds} for name, bounds in RANGES.items()}
    return truth, {"gw": {"simulate": simulate}, "priors": priors}


def fitted(simulate, index):
    """The truth's ranks, and the means' distances from it."""
    with tempfile.TemporaryDirectory() as scratch:
        truth, config = simulate(index, scratch)
        config |= {"output": f"{scratch}/out", "shards": 1, "target_ess": 500, "products": False}
        result = shardwise.run(config, progress=False)
    draws = np.column_stack([result.posterior[name].values.ravel() for name in truth])
    off = (draws - list(truth.values())) / draws.std(axis=0)
    spared = off[result.draws["sample_stats"]["variance"].values.ravel() <= 1]
    return {
        "reasons": result.reasons,
        "error": max(result.summary["monte_carlo"]["error"].values()),
        "auto removes": result.summary["monte_carlo"]["cuts"]["max_variance"]["bite"],
        "1 removes": 1 - len(spared) / len(off),
        "ranks": np.mean(off < 0, axis=0).tolist(),
        "off": off.mean(axis=0).tolist(),
        "off under 1": spared.mean(axis=0).tolist() if len(spared) else None,
    }


def study(simulate, names, description, keep):
    """`simulate` gives a catalogue's true values and its config. Returns the exit status."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--catalogues", type=int, default=40)
    parser.add_argument("--keep", type=Path, default=Path(keep))
    arguments = parser.parse_args()
    arguments.keep.parent.mkdir(parents=True, exist_ok=True)
    with arguments.keep.open("a+") as file:
        file.seek(0)
        fits = [json.loads(line) for line in file]
        for index in range(len(fits), arguments.catalogues):
            fits.append(fitted(simulate, index))
            print(json.dumps(fits[-1]), file=file, flush=True)
    found = {key: [one[key] for one in fits if one[key] is not None] for key in fits[0]}
    ranks, off, under = (np.transpose(found[key]) for key in ("ranks", "off", "off under 1"))
    print_header(
        "parameter", "in the 50% interval", "in the 90% interval", "p of uniform ranks",
        "bias, sd", "bias under a cut at 1, sd",
    )  # fmt: skip
    chances = []
    for name, own, *both in zip(names, ranks, off, under, strict=True):
        inside = [f"{np.mean(np.abs(own - 0.5) < level / 2):.0%}" for level in (0.5, 0.9)]
        chances += [stats.kstest(own, "uniform").pvalue, stats.ttest_1samp(both[0], 0).pvalue]
        biases = [f"{one.mean():+.2f} ± {stats.sem(one):.2f}" for one in both]
        print_row(name, *inside, f"{chances[-2]:.2f}", *biases)
    inside = [f"{np.mean(np.abs(ranks - 0.5) < level / 2):.0%}" for level in (0.5, 0.9)]
    print_row("all", *inside, "", "", "")
    print(
        f"\n{found['reasons'].count([])} of {len(fits)} runs were trusted. All are counted. The "
        f"default cut removed at most {max(found['auto removes']):.1%}. A cut at 1 would remove "
        f"over a tenth in {np.sum(np.greater(found['1 removes'], 0.1))}, and all in "
        f"{len(fits) - under.shape[1]}, which the last column leaves out. The largest Monte Carlo "
        f"error was {np.median(found['error']):.2f} sd in the median fit."
    )
    return 0 if min(chances) > 0.01 / len(chances) else 1


if __name__ == "__main__":
    sys.exit(study(simulated, RANGES, __doc__, "results/gw_calibration.jsonl"))
