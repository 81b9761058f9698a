"""What the workflow itself costs: memory to shard, and time to check and plan."""

import argparse
import itertools
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks import harness
from benchmarks.common import print_header, print_row
from shardwise.io import storage
from shardwise.workflow.plan import Plan

CHECKED_MODELS = """
import numpy as np
from numpyro import distributions as dist, sample

def with_jax(x, town, y, towns=3):
    effect = sample("effect", dist.Normal().expand([towns]))
    mean = effect[town] + sample("slope", dist.Normal()) * x
    sample("y", dist.Normal(mean, sample("sd", dist.HalfNormal())), obs=y)

def with_numpy(x, town, y):
    with_jax(x, town, y, len(np.unique(town)))
"""


def timed(*words, cwd):
    start = time.perf_counter()
    status, output = harness.command(*words, cwd=cwd)
    assert status in (0, 3), output
    return time.perf_counter() - start


def sharding(scratch):
    print_header("rows of CSV", "seconds to check", "seconds to shard", "peak MB to shard")
    block = pd.DataFrame(np.random.default_rng(0).normal(size=(100_000, 3)).round(6))
    text = block.to_csv(header=False, index=False)
    for rows in (1_000_000, 10_000_000):
        folder = harness.write_regression(scratch / str(rows), shards=4).parent
        with (folder / "rows.csv").open("w") as file:
            file.writelines(["y,X1,X2\n", *[text] * (rows // len(block))])
        checking = timed("run", "config.yaml", "--list-rules", cwd=folder)  # makes the plan only
        words = [sys.executable, "-m", "shardwise.workflow.job", folder / "out", "shard"]
        subprocess.run(words, check=True, capture_output=True)
        used = storage.load_meta(Plan.load(folder / "out").shard_file(3))
        print_row(
            f"{rows:,}",
            *(f"{x:.0f}" for x in (checking, used["cpu_seconds"], used["peak_memory_mb"])),
        )


def checking(scratch):
    rng, rows = np.random.default_rng(0), 3_000_000
    table = pd.DataFrame(rng.normal(size=(rows, 2)).round(6), columns=["x", "y"])
    table["town"] = rng.choice(["Bern", "Graz", "Oslo"], rows)
    table.to_csv(scratch / "rows.csv", index=False)
    table.to_parquet(scratch / "rows.parquet")
    (scratch / "model.py").write_text(CHECKED_MODELS)

    words = ["/usr/bin/time", "-f", "%U %S %M", "shardwise", "check", "config.yaml"]
    print_header("3 million rows", "model", "CPU s", "peak MB")
    for file, model in itertools.product(["rows.csv", "rows.parquet"], ["jax", "numpy"]):
        config = {"output": "out", "model": f"model.py:with_{model}", "data": file}
        (scratch / "config.yaml").write_text(yaml.safe_dump(config))
        done = subprocess.run(
            words, cwd=scratch, env=harness.ENVIRONMENT, capture_output=True, check=True
        )
        user, system, kilobytes = map(float, done.stderr.split()[-3:])
        print_row(file, model, f"{user + system:.1f}", f"{kilobytes / 1024:.0f}")


def planning(scratch):
    folder = harness.write_regression(scratch / "planning", shards=1000).parent
    pd.concat([pd.read_csv(folder / "rows.csv")] * 10).to_csv(folder / "rows.csv", index=False)
    seconds = timed("run", "config.yaml", "--profile", "slurm", "--dry-run", cwd=folder)
    print(f"A dry run of 1,000 shards, check included: {seconds:.1f} s")


def main():
    parts = {part.__name__: part for part in (planning, checking, sharding)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    with tempfile.TemporaryDirectory() as scratch:
        for name in parser.parse_args().parts:
            parts[name](Path(scratch))
            print()


if __name__ == "__main__":
    main()
