"""CPU seconds to a least ESS of 2,000 on GWTC-3, for shardwise and for its peers.

All have the same data, model and priors, float32 samples and one core, and pay for start-up and
compilation. Needs `uv sync --group benchmarks`, and Linux.

On gwpopulation the peers would take hours, so those rows are extrapolated: each sampler is run on
our kernel, which gives the same posterior, and its calls are then charged at the time measured for
gwpopulation's own value or gradient. Each sampler's file says how it is set up and stopped.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import shardwise
from benchmarks import gwtc3, speed
from benchmarks.common import ROOT, data_folder, print_header, print_row
from benchmarks.peer_kernel import TARGET, reference

SAMPLERS = {"gwax": "gwax", "nautilus": "nautilus", "nessai": "bilby's nessai", "nuts": "NUTS"}
ROWS = ["shardwise", *SAMPLERS]
COLUMNS = {
    "seconds": (f"CPU s to a least ESS of {TARGET:,}", "{:,.0f}"),
    "ratio": ("ratio to shardwise", "{:,.1f}"),
    "values": ("values", "{:,.0f}"),
    "gradients": ("gradients", "{:,.0f}"),
    "own": ("sampler's own s", "{:,.0f}"),
    "least_ess": ("least ESS as run", "{:,.0f}"),
    "pareto_k": ("Pareto k", "{:.2f}"),
    "worst_median": ("worst median, sd", "{:.2f}"),
    "worst_width": ("worst 90% width", "{:.0%}"),
}


def time_gwpopulation():
    """One point at a time: `likelihood_speed` finds that batches gain it nothing."""
    import jax

    from benchmarks.likelihood_speed import peer, seconds_per_point

    jax.config.update("jax_enable_compilation_cache", False)
    points = {name: column.to_numpy()[:8] for name, column in reference().items()}
    functions = peer()
    found = {"start_up": time.process_time()}
    for kind, variants in functions.items():
        began = time.process_time()
        jax.block_until_ready(variants[None](jax.device_put({n: v[0] for n, v in points.items()})))
        found[f"{kind}_compilation"] = time.process_time() - began
        found[kind] = seconds_per_point(variants[None], points, None)
    return found


def write_for_gwkokab(path):
    import h5py
    import xarray as xr

    arrays = {f"point/{name}": value for name, value in reference().median().items()}
    with xr.open_dataset(data_folder() / "gw/gwtc3_69bbh_1000samples.nc") as catalogue:
        table = catalogue.to_dataarray()
        arrays |= {
            f"events/{name}": table.sel(param=name).values.astype(float)
            for name in table.param.values
        }
    with h5py.File(data_folder() / "gw/o1o2o3_found_injections.h5") as file:
        arrays |= {f"injections/{name}": values[()] for name, values in file.items()}
        np.savez(
            path, **arrays, generated=file["total_generated"][()], years=file["analysis_time"][()]
        )


def time_gwkokab(python):
    with tempfile.TemporaryDirectory() as scratch:
        write_for_gwkokab(f"{scratch}/data.npz")
        return last_line_of(python, ROOT / "benchmarks/peer_gwkokab.py", f"{scratch}/data.npz")


def last_line_of(*words):
    output = subprocess.run(list(map(str, words)), stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(output.stdout.splitlines()[-1])


def time_shardwise(seed):
    """The whole command, with a cold compilation cache."""
    config = yaml.safe_load(gwtc3.CONFIG.read_text()) | {"target_ess": TARGET}
    with tempfile.TemporaryDirectory() as scratch:
        found = speed.of_config(config, Path(scratch), seed)
        draws = shardwise.load(Path(scratch, "out")).posterior.to_dataframe()
    median, width = gwtc3.draw_errors(draws)
    return {key: found.get(key) for key in ("trusted", "least_ess", "pareto_k")} | {
        "seconds": found["cpu"],
        "values": found["likelihood_evaluations"],
        "worst_median": float(median),
        "worst_width": float(width),
    }


def own_rows(runs):
    """The median and the worst run. Falling short of the target is charged; overshooting is not
    refunded. Of an even number of runs, the median is the slower of the middle two."""
    scaled = [run | {"seconds": run["seconds"] * max(1, TARGET / run["least_ess"])} for run in runs]
    scaled.sort(key=lambda run: run["seconds"])
    untrusted = sum(not run["trusted"] for run in runs)
    among = f"of {len(runs)}" + (f" ({untrusted} UNTRUSTED)" if untrusted else "")
    return {
        f"shardwise, median {among}": scaled[len(runs) // 2],
        f"shardwise, worst {among}": scaled[-1],
    }


def peer_rows(name, run, theirs, gwkokab=None):
    """One sampler on each likelihood. Its `scale` takes the work that it did to the target."""
    scale = run.get("scale", 1)
    work = {key: scale * run[key] for key in ("values", "gradients", "own", "in_kernel")}
    used = [kind for kind in ("value", "gradient") if work[f"{kind}s"]]
    on_gwpopulation = theirs["start_up"] + sum(
        theirs[f"{kind}_compilation"] + work[f"{kind}s"] * theirs[kind] for kind in used
    )
    likelihoods = {
        "our kernel": run["kernel_start_up"] + work["in_kernel"],
        "gwpopulation": on_gwpopulation,
    }
    if gwkokab and used == ["gradient"]:
        likelihoods["GWKokab"] = gwkokab["start_up"] + work["gradients"] * gwkokab["gradient"]
    rows = {}
    for likelihood, seconds in likelihoods.items():
        label = f"{name} on {likelihood}"
        if likelihood != "our kernel" or scale != 1:
            label += " (extrapolated)"
        if scale == 1 and run["least_ess"] < TARGET:
            label += ", stopped short of the target"
        rows[label] = run | work | {"seconds": seconds + work["own"]}
    return rows


def table_of(found):
    rows = own_rows(found["shardwise"]) if "shardwise" in found else {}
    for key, name in SAMPLERS.items():
        if key in found:
            rows |= peer_rows(name, found[key], found["gwpopulation"], found.get("gwkokab"))
    table = pd.DataFrame(list(rows.values()), index=list(rows), columns=list(COLUMNS), dtype=float)
    if "shardwise" in found:
        table["ratio"] = table["seconds"] / table["seconds"].iloc[0]
    return table


def report(table, folder):
    from matplotlib.figure import Figure

    titles, forms = zip(*COLUMNS.values(), strict=True)
    print_header("", *titles)
    for name, row in table.iterrows():
        cells = zip(forms, row, strict=True)
        print_row(name, *("" if np.isnan(value) else form.format(value) for form, value in cells))
    table.set_axis(titles, axis=1).to_csv(folder / "peers.csv")
    figure = Figure(figsize=(8, 1 + 0.3 * len(table)), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel=titles[0])
    axes.bar_label(axes.barh(table.index[::-1], table["seconds"].iloc[::-1]), fmt=" {:,.0f}")
    axes.margins(x=0.15)
    figure.savefig(folder / "peers.png")


def run_part(arguments):
    if arguments.part == "gwpopulation":
        return time_gwpopulation()
    options = {"seconds": arguments.seconds} if arguments.part == "nuts" else {}
    return import_module(f"benchmarks.peer_{arguments.part}").run(arguments.peer_seed, **options)


def measurements(arguments):
    """Each in a process of its own, so that it pays for its imports and compilation."""
    samplers = [name for name in SAMPLERS if name in arguments.rows]
    if "shardwise" in arguments.rows:
        yield "shardwise", [time_shardwise(seed) for seed in arguments.seeds]
    for name in ["gwpopulation", *samplers] if samplers else []:
        options = ["--seconds", arguments.seconds, "--peer-seed", arguments.peer_seed]
        yield name, last_line_of(sys.executable, "-m", __spec__.name, "--part", name, *options)
    if arguments.gwkokab and "nuts" in samplers:
        yield "gwkokab", time_gwkokab(arguments.gwkokab)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("rows", nargs="*", choices=ROWS, help="all, if none is named")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3, 4, 5], help="of our runs")
    parser.add_argument("--peer-seed", type=int, default=1, help="of each peer's one run")
    parser.add_argument("--seconds", type=float, default=150, help="for which NUTS is timed")
    parser.add_argument("--gwkokab", metavar="PYTHON", help="of an environment that has GWKokab")
    parser.add_argument("--out", type=Path, default=ROOT / "results/peers")
    parser.add_argument("--part", choices=["gwpopulation", *SAMPLERS], help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.rows = arguments.rows or ROWS
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if arguments.part:
        print("\n" + json.dumps(run_part(arguments)))
        return
    data_folder()  # fails at once if it is not set
    arguments.out.mkdir(parents=True, exist_ok=True)
    found = {}
    for name, result in measurements(arguments):
        found[name] = result
        print(name, result, file=sys.stderr, flush=True)
        (arguments.out / "measured.json").write_text(json.dumps(found, indent=1))
    report(table_of(found), arguments.out)


if __name__ == "__main__":
    main()
