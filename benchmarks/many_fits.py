"""Time `mode: each` on many small ragged datasets beside a Python loop over NumPyro's MCMC.

Both run in this process on one core, in float64, with 4 chains of 500 + 1,000 iterations and
compilation counted. The loop reuses one MCMC object with `jit_model_args=True`, and its chains
run in turn. Even so NumPyro compiles for every fit, which is most of its time.
"""

import argparse
import os
import time

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer import MCMC, NUTS

import shardwise
from benchmarks.common import print_header, print_row


def line(x, y):
    a = numpyro.sample("a", dist.Normal(0, 2))
    b = numpyro.sample("b", dist.Normal(0, 2))
    numpyro.sample("y", dist.Normal(a + b * x, 1), obs=y)


def loop(datasets, limit):
    """Posterior means of as many datasets as fit in `limit` seconds, and the time of each."""
    mcmc = MCMC(
        NUTS(line), num_warmup=500, num_samples=1000, num_chains=4, chain_method="sequential",
        progress_bar=False, jit_model_args=True,
    )  # fmt: skip
    means, times = [], []
    for index, (x, y) in enumerate(datasets):
        start = time.process_time()
        mcmc.run(jax.random.key(index), x, y)
        means.append(float(mcmc.get_samples()["b"].mean()))
        times.append(time.process_time() - start)
        if sum(times) > limit:
            break
    return np.array(means), np.array(times)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--datasets", type=int, default=1000)
    parser.add_argument(
        "--patience", type=float, default=11, help="stop the loop at this multiple of our time"
    )
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_enable_x64", True)
    rng = np.random.default_rng(0)
    group = np.repeat(np.arange(arguments.datasets), rng.integers(5, 31, arguments.datasets))
    x = rng.normal(size=len(group))
    a, b = rng.normal(size=(2, arguments.datasets))
    y = rng.normal(a[group] + b[group] * x)

    start = time.process_time()
    data = {"group": group, "x": x, "y": y}
    result = shardwise.fit(line, data, mode="each", group_by="group", progress=False)
    ours = time.process_time() - start
    print(f"shardwise: {ours:.0f} s. Now the loop.", flush=True)
    datasets = [(x[group == index], y[group == index]) for index in range(arguments.datasets)]
    means, times = loop(datasets, arguments.patience * ours)

    draws = result.posterior["b"].isel(dataset=slice(len(means)))
    apart = np.abs(draws.mean(["chain", "draw"]) - means) / draws.std(["chain", "draw"])
    print_header("", "fits done", "CPU seconds")
    print_row(f"shardwise (trusted: {result.trusted})", arguments.datasets, f"{ours:.0f}")
    print_row("loop over MCMC", len(times), f"{times.sum():.0f}")
    at_least = "" if len(times) == arguments.datasets else "more than "
    print(f"\nSpeed-up: {at_least}{times.sum() / ours:.1f}×. Median per fit in the loop: ", end="")
    print(f"{np.median(times):.2f} s. Posterior means differ by at most {apart.max():.2f} sd.")


if __name__ == "__main__":
    main()
