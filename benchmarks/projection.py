"""The CPU time and memory that `check` projects, beside those of the run.

The times must be within a factor of two, and the run within the memory that it asks for.

python -m benchmarks.projection [CASE ...] [--seed N]
"""

import argparse
import sys
import tempfile
from functools import partial
from pathlib import Path

from benchmarks import large, populations, speed
from benchmarks.common import ROOT, data_folder, print_header, print_row
from shardwise.workflow import resources
from shardwise.workflow.plan import Plan


def posteriordb(name, folder):
    table = data_folder() / f"posteriordb/{name}.csv"
    arguments = {"X": {"columns": "X*"}} if name == "correlated_regression" else {}
    model = f"{ROOT}/benchmarks/models.py:{name}"
    return {"model": model, "data": str(table), "arguments": arguments}


CASES = (
    speed.CASES
    | {name: lambda _, name=name: populations.config_for(name) for name in populations.CASES}
    | {name: partial(large.write, name) for name in large.CASES}
    | {n: partial(posteriordb, n) for n in ("earnings", "gauss_mix", "correlated_regression")}
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seed", type=int, default=111)
    arguments, passed = parser.parse_args(), True
    print_header("case", "trusted", "projected CPU s", "CPU s", "ratio", "asked MB", "peak MB")
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            found = speed.timed(CASES[case](folder), folder, arguments.seed, ROOT, 1)
            plan = Plan.load(folder / "out")
        projected = resources.projected_seconds(plan)
        ratio = projected / found["cpu"]
        cells = f"{projected:,.0f}", f"{found['cpu']:,.0f}", f"{ratio:.2f}"
        asked, peak = resources.request(plan, "refine").memory_mb, round(found["peak_memory_mb"])
        print_row(case, found["trusted"], *cells, asked, peak)
        passed &= 0.5 <= ratio <= 2 and peak <= asked
    return int(not passed)


if __name__ == "__main__":
    sys.exit(main())
