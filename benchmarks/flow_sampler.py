"""The flow sampler beside flowMC, on two cores against one, and with and without progress bars.

Needs `uv sync --group benchmarks`. Every measurement has a fresh process and no compilation cache.
"""

import argparse
import json
import os
import pty
import subprocess
import sys
import threading
import time
from contextlib import suppress

import numpy as np

from benchmarks.common import print_header, print_row
from shardwise import runtime


def start_for(name, chains, seed):
    rng = np.random.default_rng(seed)
    return rng.normal(0, 5, (chains, 10)) if name == "mixture" else rng.normal(size=(chains, 5))


def by_flowmc(log_density, name, seed):
    """With the settings of its dual-moon tutorial, and as many chains as ours for the mixture."""
    import jax
    from flowMC.resource_strategy_bundle.RQSpline_MALA import RQSpline_MALA_Bundle
    from flowMC.Sampler import Sampler

    start = start_for(name, 64 if name == "mixture" else 20, seed)
    (chains, dimension), keys = start.shape, jax.random.split(jax.random.key(seed))
    loops = {
        "n_local_steps": 100,
        "n_global_steps": 10,
        "n_training_loops": 20,
        "n_production_loops": 20,
    }
    training = {"n_epochs": 5, "learning_rate": 5e-3, "batch_size": 5000, "n_max_examples": 5000}
    bundle = RQSpline_MALA_Bundle(
        keys[0], chains, dimension, lambda x, _: log_density(x), **loops, **training
    )
    sampler = Sampler(
        n_dim=dimension,
        n_chains=chains,
        rng_key=keys[1],
        resource_strategy_bundles=bundle,
        checkpoint_interval=0,
    )
    sampler.sample(jax.numpy.asarray(start), {})
    return np.array(sampler.resources["positions_production"].data, float)


def by_shardwise(log_density, name, seed):
    import shardwise

    # As many kept steps per chain as flowMC's 20 loops of 110.
    start = start_for(name, 64, seed)
    return shardwise.sample(log_density, start, draws=2200, seed=seed, progress=False).draws


def race(sampler, name, seed):
    import arviz as az
    import numpyro  # noqa: F401
    import xarray as xr
    from scipy import stats

    from benchmarks import densities

    began = time.perf_counter()
    draws = {"flowMC": by_flowmc, "shardwise": by_shardwise}[sampler](
        getattr(densities, name), name, int(seed)
    )
    seconds, rng = time.perf_counter() - began, np.random.default_rng(0)
    if name == "mixture":
        which = rng.choice(3, 200_000, p=densities.SHARES)
        exact = rng.normal(densities.CENTRES[which], densities.WIDTHS[which, None])
    else:
        exact = densities.dual_moon_draws(rng, 100_000)
    distance = stats.ks_2samp(np.concatenate(draws), exact, method="asymp").statistic.max()
    ess = az.ess(xr.Dataset({"x": (("chain", "draw", "axis"), draws)}))["x"].min()
    return {"seconds": seconds, "ess": float(ess), "distance": distance}


def throughput(rows, bars):
    """Kept steps per second on a logistic regression, by the same calls that `sample` makes."""
    import jax

    from shardwise.api.sampling import pool_of
    from shardwise.inference.hmc import sampler
    from shardwise.inference.hmc.state import Settings
    from shardwise.inference.hmc.target import Target
    from shardwise.program.devices import Devices
    from shardwise.workflow.checkpoint import Checkpoint
    from shardwise.workflow.progress import Progress

    signed = np.random.default_rng(0).normal(0.1, 1, size=(int(rows), 10))

    def log_density(x):
        return jax.nn.log_sigmoid(signed @ x).sum() - x @ x / 2

    with runtime.double_precision():
        began, devices, points = time.perf_counter(), Devices(jax.devices()), np.zeros((64, 10))
        target = Target(pool_of(log_density, None, None, devices, points), len(points))
        given = target, Settings(1, 200, 32, jumps=True, devices=devices)
        state = sampler.start(target, points)
        state, _ = sampler.run(*given, state, 20, Checkpoint(None), Progress(None))
        found = {"warm_up": time.perf_counter() - began, False: [], True: []}
        for index in range(1, 21):  # in turns, so that a change in the machine's speed hits both
            shown, began = bars == "bars" and index % 2 == 0, time.perf_counter()
            with Progress(sys.stderr if shown else None) as progress:
                state, _ = sampler.run(*given, state, 20 + 60 * index, Checkpoint(None), progress)
            found[shown].append(time.perf_counter() - began)
    return {
        "warm_up": found["warm_up"],
        "plain": np.median(found[False]),
        "bars": np.median(found[True] or 0),
    }


def apart(cores, *words):
    """In a process with that many cores, whose standard error is a terminal."""
    ours, theirs = pty.openpty()

    def drain():
        with suppress(OSError):
            while os.read(ours, 2**16):
                pass

    threading.Thread(target=drain, daemon=True).start()
    command = [sys.executable, "-m", __spec__.name, "--child", str(cores), *map(str, words)]
    output = subprocess.check_output(command, stderr=theirs, text=True)
    os.close(theirs)
    return json.loads(output.splitlines()[-1])


def child(cores, task, *words):
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(cores)])
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    runtime.claim(int(cores))
    if "flowMC" in words:  # it uses one device, and XLA's own threads
        del os.environ["XLA_FLAGS"], os.environ["JAX_NUM_CPU_DEVICES"]
    print(json.dumps({"race": race, "throughput": throughput}[task](*words)))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["race", "cores"], help="race, cores")
    parser.add_argument("--cores", type=int, default=2, help="of each sampler in the race")
    parser.add_argument("--child", nargs="+", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        return child(*arguments.child)
    if "race" in arguments.parts:
        print_header("target", "sampler", "wall s", "least ESS", "ESS per s", "worst KS distance")
        for name in ("dual_moon", "mixture"):
            for sampler in ("flowMC", "shardwise"):
                seconds, ess, distance = apart(arguments.cores, "race", sampler, name, 1).values()
                print_row(
                    name,
                    sampler,
                    f"{seconds:.0f}",
                    f"{ess:,.0f}",
                    f"{ess / seconds:.1f}",
                    f"{distance:.4f}",
                )
    if "cores" in arguments.parts:
        one, two = apart(1, "throughput", 3000, "none"), apart(2, "throughput", 3000, "bars")
        print(f"\nTwo cores sample {one['plain'] / two['plain']:.2f} times as fast as one.")
        print(f"Compilation and warm-up take {one['warm_up']:.0f} s and {two['warm_up']:.0f} s.")
        print(f"Progress bars change the time by {two['bars'] / two['plain'] - 1:+.1%}.")


if __name__ == "__main__":
    main()
