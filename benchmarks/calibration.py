"""Simulation-based calibration (Talts et al. 2018) of the whole pipeline, and of its evidence.

python -m benchmarks.calibration [regression | integrated | sampled]

Each dataset is drawn from the model's prior. The rank of the true value among the draws must be
uniform, and the stated error must cover the evidence, where that has a closed form. The others
are a centred hierarchical logistic model whose scale is often near zero, by each route.
"""

import argparse
import multiprocessing
import sys
from functools import partial

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import special, stats

import shardwise
from benchmarks import models, truths
from benchmarks.common import print_header, print_row
from shardwise.models.outcome import scalar_columns

GROUPS, SCALE = 20, 0.5


def grouped(group, y):
    mean = numpyro.sample("mean", dist.Normal(0, 1))
    scale = numpyro.sample("scale", dist.HalfNormal(SCALE))
    effect = numpyro.sample("effect", dist.Normal(mean, scale).expand([GROUPS]))
    numpyro.sample("y", dist.Bernoulli(logits=effect[group]), obs=y)


def regression(seed):
    data, beta, variance = truths.conjugate_data(np.random.default_rng(seed), rows=40)
    result = shardwise.fit(models.conjugate, data, seed=seed, shards=4, progress=False)
    s, truth = result.summary, {"beta[0]": beta[0], "beta[1]": beta[1], "variance": variance}
    error = (s["log_evidence"] - truths.conjugate_answer(**data)[1]) / s["log_evidence_error"]
    return ranked(result, truth), error, result.trusted


def groups(method, seed):
    rng, group = np.random.default_rng(seed), np.arange(8 * GROUPS) % GROUPS
    effect = rng.normal(mean := rng.normal(), scale := abs(rng.normal(0, SCALE)), GROUPS)
    data = {"group": group, "y": rng.binomial(1, special.expit(effect[group]))}
    settings = {"shards": 2, "effects": {"method": method}, "loo": False, "products": False}
    result = shardwise.fit(grouped, data, seed=seed, target_ess=500, progress=False, **settings)
    truth = {"mean": mean, "scale": scale} | {f"effect[{at}]": effect[at] for at in (0, 1)}
    return ranked(result, truth), None, result.trusted


def ranked(result, truth):
    draws = scalar_columns(result.posterior)
    return {name: np.mean(draws[name] < value) for name, value in truth.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    trials = {"regression": regression, "integrated": partial(groups, "quadrature")}
    trials["sampled"] = partial(groups, "sample")
    parser.add_argument("model", nargs="?", choices=trials, default="regression")
    parser.add_argument("--datasets", type=int, default=200)
    parser.add_argument("--processes", type=int, default=2)
    arguments = parser.parse_args()
    count, trial = arguments.datasets, trials[arguments.model]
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
    for width in (1, 2) if trial is regression else ():
        inside, expected = int(np.sum(np.abs(errors) < width)), 2 * stats.norm.cdf(width) - 1
        chances.append(stats.binomtest(inside, count, expected).pvalue)
        cells = f"{inside / count:.1%}", f"{expected:.1%}", f"{chances[-1]:.2f}"
        print_row(f"evidence within {width} stated error(s)", *cells)
    return 0 if min(chances) > 0.002 else 1


if __name__ == "__main__":
    sys.exit(main())
