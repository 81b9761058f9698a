"""CPU and wall time to a trusted result with a least ESS of 2,000, from a cold cache.

python -m benchmarks.speed [CASE ...] [--seeds N ...] [--release]

Every process counts, Snakemake's too. `--release` also runs 0.2.0, on the first seed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

from benchmarks import USER_ENVIRONMENT, scaling
from benchmarks.common import ROOT, print_header, print_row
from shardwise.workflow.starter import write_starter

CASES = {
    "starter": lambda folder: yaml.safe_load(write_starter(folder).read_text()),
    "gwtc3": lambda _: yaml.safe_load((ROOT / "config/gwtc3.yaml").read_text()),
    "gwtc4_model": lambda _: yaml.safe_load((ROOT / "config/gwtc4_model.yaml").read_text()),
    "1000_events": lambda _: scaling.config_for(1000, injections=scaling.INJECTIONS_TO_TRUST),
}
_WARM = ("JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE")


def timed(config, folder, seed, checkout, cores):
    variables = {k: v for k, v in USER_ENVIRONMENT.items() if k not in _WARM}
    (folder / "run.yaml").write_text(yaml.safe_dump(config | {"output": "out", "seed": seed}))
    began, before = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run(
        [sys.executable, "-m", "shardwise", "run", "run.yaml", "--cores", str(cores)],
        cwd=folder,
        env=variables | {"PYTHONPATH": str(checkout / "src")},
        capture_output=True,
        text=True,
    )
    assert done.returncode in (0, 3), done.stderr
    found = {"cpu": sum(os.times()[2:4]) - before, "wall": time.perf_counter() - began}
    found |= json.loads((folder / "out/summary.json").read_text())
    shown = ("cpu", "wall", "trusted", "rounds", "likelihood_evaluations", "ess", "least_ess")
    stages = {name: round(one, 1) for name, one in found["cpu_seconds_by_stage"].items()}
    print(seed, *map(found.get, shown), stages, found["reasons"], file=sys.stderr, flush=True)
    return found


def run(case, *given):
    with tempfile.TemporaryDirectory() as scratch:
        return timed(CASES[case](Path(scratch)), Path(scratch), *given)


def show(case, version, runs):
    cells = [
        f"{np.median(values):,.0f}" + f" ({max(values):,.0f})" * (len(runs) > 1)
        for key in ("cpu", "wall", "rounds", "likelihood_evaluations", "ess")
        if (values := [one[key] for one in runs])
    ]
    print_row(case, version, f"{sum(run['trusted'] for run in runs)} of {len(runs)}", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 106))
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--release", action="store_true")
    arguments = parser.parse_args()
    print_header("case", "version", "trusted", "CPU s", "wall s", "rounds", "evaluations", "ESS")
    with tempfile.TemporaryDirectory() as release:
        if arguments.release:
            archive = subprocess.check_output(["git", "archive", "5eb4cd6"], cwd=ROOT)
            subprocess.run(["tar", "-x"], input=archive, cwd=release, check=True)
            subprocess.run([sys.executable, "-m", "compileall", "-q", f"{release}/src"], check=True)
        for case in arguments.cases:
            show(case, "now", [run(case, seed, ROOT, arguments.cores) for seed in arguments.seeds])
            if arguments.release:
                show(case, "0.2.0", [run(case, arguments.seeds[0], Path(release), arguments.cores)])


if __name__ == "__main__":
    main()
