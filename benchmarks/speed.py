"""CPU seconds to a trusted result with all default products, from a cold cache.

python -m benchmarks.speed [CASE ...] [--seeds N ...] [--cores N]

The run is pinned to `--cores` cores, and every process counts. `second_fit` counts only a second
`shardwise.fit` of the starter's model, on other rows of the same shape, in the same process.
Each run's steps go to stderr, with what `check` projected. The exit status is 1 if a projected time
was off by over a factor of two, or a run used more memory than it asks for.
"""

import argparse
import compileall
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from benchmarks import USER_ENVIRONMENT, large_models
from benchmarks.common import ROOT, data_folder, print_header, print_row
from shardwise.workflow import resources
from shardwise.workflow.plan import Plan
from shardwise.workflow.starter import write_starter

MISPROJECTED = []
SECOND_FIT = """
import json, sys, time
import jax, pandas, shardwise
from model import model

rows, seed, events = pandas.read_csv("rows.csv"), int(sys.argv[1]), []
shardwise.fit(model, rows, seed=seed, progress=False)
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
cpu, wall = time.process_time(), time.perf_counter()
result = shardwise.fit(model, rows.assign(y=rows.y + 1), seed=seed, progress=False)
found = {"cpu": time.process_time() - cpu, "wall": time.perf_counter() - wall}
found["compilations"] = sum(name.endswith("backend_compile_duration") for name in events)
print(json.dumps(found | result.summary))
"""


def starter(folder):
    return yaml.safe_load(write_starter(folder).read_text())


def radon(folder):
    columns, constants = large_models.radon_data(data_folder())
    pd.DataFrame(columns).to_csv(folder / "rows.csv", index=False)
    shutil.copy(large_models.__file__, folder / "model.py")
    arguments = {name: {"value": value} for name, value in constants.items()}
    return {"model": "model.py:radon", "data": "rows.csv", "arguments": arguments}


CASES = {
    "starter": starter,
    "second_fit": starter,
    "radon": radon,
    "gwtc3": lambda _: yaml.safe_load((ROOT / "config/gwtc3.yaml").read_text()),
    "gwtc4_model": lambda _: yaml.safe_load((ROOT / "config/gwtc4_model.yaml").read_text()),
}


def of_config(config, folder, seed, cores=1, *, again=False):
    (folder / "run.yaml").write_text(yaml.safe_dump(config | {"output": "out", "seed": seed}))
    variables = {k: v for k, v in USER_ENVIRONMENT.items() if k != "JAX_COMPILATION_CACHE_DIR"}
    variables |= {"PYTHONPATH": str(ROOT / "src"), "XDG_CACHE_HOME": str(folder / "cache")}
    words = ["-m", "shardwise", "run", "run.yaml"]
    compileall.compile_dir(ROOT / "src", quiet=1)  # as an installed package is
    began, before = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run(
        [sys.executable, *(["-c", SECOND_FIT, str(seed)] if again else words)],
        cwd=folder,
        env=variables,
        capture_output=True,
        text=True,
        preexec_fn=lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-cores:]),
    )
    assert done.returncode in (0, 3), done.stderr
    if again:
        return json.loads(done.stdout)
    found = {"cpu": sum(os.times()[2:4]) - before, "wall": time.perf_counter() - began}
    found["compilations"] = len(list(folder.glob("**/compiled/*-cache")))
    plan = Plan.load(folder / "out")
    found["projected"] = resources.projected_seconds(plan)
    found["asked_mb"] = resources.request(plan, "refine").memory_mb
    return found | json.loads((folder / "out/summary.json").read_text())


def run(case, seed, cores):
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        found = of_config(CASES[case](folder), folder, seed, cores, again=case == "second_fit")
    explain(case, seed, found)
    return found


def explain(case, seed, found):
    stages = {name: round(one, 1) for name, one in found["cpu_seconds_by_stage"].items()}
    more = [found["reasons"], found.get("approximation", "")]
    if "projected" in found:
        ratio, peak = found["projected"] / found["cpu"], found["peak_memory_mb"]
        more.append(f"projected over true: {ratio:.2f}; {peak:.0f} of {found['asked_mb']} MB")
        if not (0.5 <= ratio <= 2 and peak <= found["asked_mb"]):
            MISPROJECTED.append(case)
    print(case, seed, f"{found['cpu']:.1f}", stages, *more, file=sys.stderr, flush=True)


def judge_projections():
    if MISPROJECTED:
        raise SystemExit(f"The projection missed its bounds for {', '.join(MISPROJECTED)}.")


def show(case, runs):
    cells = []
    for key in ("cpu", "wall", "compilations", "rounds", "likelihood_evaluations", "ess"):
        values, form = [one[key] for one in runs], ",.1f" if key in ("cpu", "wall") else ",.0f"
        worst = f" ({max(values):{form}})" if len(runs) > 1 else ""
        cells.append(f"{np.median(values):{form}}{worst}")
    print_row(case, f"{sum(run['trusted'] for run in runs)} of {len(runs)}", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seeds", type=int, nargs="+", default=range(101, 106))
    parser.add_argument("--cores", type=int, default=1)
    arguments = parser.parse_args()
    print_header(
        "case", "trusted", "CPU s", "wall s", "compilations", "rounds", "evaluations", "ESS"
    )
    for case in arguments.cases:
        show(case, [run(case, seed, arguments.cores) for seed in arguments.seeds])
    judge_projections()


if __name__ == "__main__":
    main()
