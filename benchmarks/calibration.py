"""Simulation-based calibration (Talts et al. 2018) of the whole pipeline, and of its evidence.

Each dataset is drawn from the prior of a conjugate regression. The rank of the true value among
the draws must be uniform, and the stated error must cover the closed-form evidence.
"""

import argparse
import multiprocessing
import sys

import jax
import numpy as np
from scipy import stats

import shardwise
from benchmarks import models, truths
from benchmarks.common import print_header, print_row
from shardwise.model.outcome import scalar_columns


def trial(seed):
    data, beta, variance = truths.conjugate_data(np.random.default_rng(seed), rows=40)
    result = shardwise.fit(models.conjugate, data, seed=seed, shards=4, progress=False)
    draws, s = scalar_columns(result.posterior), result.summary
    truth = {"beta[0]": beta[0], "beta[1]": beta[1], "variance": variance}
    error = (s["log_evidence"] - truths.conjugate_answer(**data)[1]) / s["log_evidence_error"]
    jax.clear_caches()
    return (
        {name: np.mean(draws[name] < value) for name, value in truth.items()},
        error,
        s["trusted"],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=200)
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    count = arguments.datasets
    with multiprocessing.get_context("spawn").Pool(arguments.processes) as pool:
        ranks, errors, trusted = zip(*pool.imap(trial, range(count)), strict=True)
    print_header("quantity", "found", "expected", "p-value")
    print_row("trusted", sum(trusted), count, "")
    chances = []
    for name in ranks[0]:
        values = [one[name] for one in ranks]
        chances.append(stats.kstest(values, "uniform").pvalue)
        fifths = np.histogram(values, 5, (0, 1))[0].tolist()
        print_row(
            f"ranks of {name}, by fifths", fifths, f"{count / 5:g} each", f"{chances[-1]:.2f}"
        )
    for width in (1, 2):
        inside, expected = int(np.sum(np.abs(errors) < width)), 2 * stats.norm.cdf(width) - 1
        chances.append(stats.binomtest(inside, count, expected).pvalue)
        cells = f"{inside / count:.1%}", f"{expected:.1%}", f"{chances[-1]:.2f}"
        print_row(f"evidence within {width} stated error(s)", *cells)
    print_row("evidence: mean error, in stated errors", f"{np.mean(errors):+.2f}", 0, "")
    return 0 if min(chances) > 0.002 else 1


if __name__ == "__main__":
    sys.exit(main())
