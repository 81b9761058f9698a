"""Draw populations from the prior, simulate a catalogue of each, and see where the truth ranks.

All other settings are the defaults: four shards, and a cut at a variance of 1. The injections are
enough for that cut to spare nearly all truths. One that it removed would rank at an end.
"""

import argparse
import multiprocessing
import sys
import tempfile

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


def ranks(index):
    rng = np.random.default_rng(index)
    truth = {name: rng.uniform(*bounds) for name, bounds in RANGES.items()}
    simulate = {"events": 15, "samples": 256, "injections": 20_000, "seed": index, "truth": truth}
    with tempfile.TemporaryDirectory() as scratch:
        config = {
            "output": scratch,
            "gw": {"simulate": simulate},
            "priors": {name: {"uniform": bounds} for name, bounds in RANGES.items()},
        }
        result = shardwise.run(config, progress=False)
    print(index, result, result.summary["cpu_seconds_by_stage"], file=sys.stderr)
    return result.trusted, [float((result.posterior[name] < truth[name]).mean()) for name in RANGES]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catalogues", type=int, default=50)
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    with multiprocessing.get_context("spawn").Pool(arguments.processes) as pool:
        results = list(pool.imap(ranks, range(arguments.catalogues)))
    trusted, found = map(np.array, zip(*results, strict=True))
    print_header("parameter", "in the 50% interval", "in the 90% interval", "p of uniform ranks")
    for name, own in [*zip(RANGES, found.T, strict=True), ("all", found.ravel())]:
        inside = [f"{np.mean(np.abs(own - 0.5) < level / 2):.0%}" for level in (0.5, 0.9)]
        print_row(name, *inside, f"{stats.kstest(own, 'uniform').pvalue:.2f}")
    print(f"\n{trusted.sum()} of {len(trusted)} runs were trusted. All are counted.")
    worst = min(stats.kstest(own, "uniform").pvalue for own in found.T)
    return 0 if worst > 0.01 / len(RANGES) else 1


if __name__ == "__main__":
    sys.exit(main())
