"""Check a GPU's values against the CPU's, and time both. It needs the `cuda` extra, and no data.

python -m benchmarks.gpu [--platform cuda]

Each platform runs in a process of its own, on the same points and by the run's own code. The exit
status is 1 if a log-likelihood differs by more than 0.01 after one offset, or a gradient by 1%.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.common import ROOT, mock_catalogue, print_header, print_row

CASES = "population", "table"
POINTS = 256


def config_for(case, folder, events):
    from benchmarks import large

    if case == "population":
        return mock_catalogue(events, samples=1000)
    return large.write("logistic_1m", folder)


def measure(case, folder, points, events):
    import jax

    from shardwise import runtime
    from shardwise.io.config.loading import parse_config
    from shardwise.models.kinds import model_of
    from shardwise.pools.worker import LocalPool, Worker
    from shardwise.workflow.check import make_plan

    config = config_for(case, folder, events) | {"output": "out", "shards": 1}
    plan = make_plan(parse_config(config, folder, ""))
    with runtime.double_precision():
        model = model_of(plan)
        model.split()
        pool = LocalPool(Worker(model, 1))
        x = 0.3 * np.random.default_rng(0).normal(size=(points, plan.description.space.dimension))
        found = {"device": jax.devices()[0].device_kind}
        slopes = jax.tree.map(np.ones_like, pool.totals(x)[1])
        for name, call in {
            "values": lambda: pool.evaluate(x).values["log_likelihood"],
            "gradients": lambda: pool.gradients(x, slopes),
        }.items():
            call()
            began = time.perf_counter()
            found[name] = call()
            found[f"{name}_ms"] = 1000 * (time.perf_counter() - began) / points
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--platform", default="cuda")
    parser.add_argument("--points", type=int, default=POINTS)
    parser.add_argument("--events", type=int, default=100)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--into", type=Path, help=argparse.SUPPRESS)
    arguments, agrees = parser.parse_args(), True
    if arguments.into:
        sizes = arguments.points, arguments.events
        np.savez(arguments.into, **measure(arguments.cases[0], arguments.into.parent, *sizes))
        return 0
    times = [f"{kind}, ms: CPU, device" for kind in ("value", "gradient")]
    print_header("case", "device", "worst value", "worst gradient", *times)
    for case in arguments.cases:
        found = []
        for platform in (arguments.platform, "cpu"):
            with tempfile.TemporaryDirectory() as scratch:
                file = Path(scratch, "found.npz")
                words = ["-m", "benchmarks.gpu", "--cases", case, "--into", file]
                words += ["--points", str(arguments.points), "--events", str(arguments.events)]
                variables = os.environ | {"JAX_PLATFORMS": platform}
                if subprocess.run([sys.executable, *words], cwd=ROOT, env=variables).returncode:
                    return f"It failed on '{platform}'. Is there such a device, and its extra?"
                found.append(dict(np.load(file)))
        value, gradient = differences(*found)
        agrees &= bool(value < 0.01 and gradient < 0.01)
        cells = [f"{found[1][k]:.3g}, {found[0][k]:.3g}" for k in ("values_ms", "gradients_ms")]
        print_row(case, found[0]["device"], f"{value:.1e}", f"{gradient:.1e}", *cells)
    return int(not agrees)


def differences(device, cpu):
    """Of the points that the CPU finds possible. NaN if the device does not."""
    possible = np.isfinite(cpu["values"]) & np.isfinite(cpu["gradients"]).all(axis=1)
    values, gradients = (device[n][possible] - cpu[n][possible] for n in ("values", "gradients"))
    lengths = np.linalg.norm(cpu["gradients"][possible], axis=1)
    return np.abs(values - values.mean()).max(), (np.linalg.norm(gradients, axis=1) / lengths).max()


if __name__ == "__main__":
    sys.exit(main())
