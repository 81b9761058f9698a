"""GWTC-3 by shardwise and by its peers: the same data, model, priors, float32 and one core.

Needs `uv sync --group benchmarks`. The peers would take hours, so their rows are extrapolated: each
sampler is run on our kernel, which gives the same posterior, and its likelihood calls are then
charged at the time measured for the peer's own. NUTS is given a start in the posterior and its
covariance, is timed for a while, and is charged no warm-up. All of that favours the peers.
"""

import argparse
import json
import logging
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import shardwise
from benchmarks import USER_ENVIRONMENT, gwtc3
from benchmarks.common import ROOT, data_folder, print_header, print_row
from benchmarks.likelihood_speed import peer, seconds_per_point, unsharded

TARGETS = (2000, 20_000)


def reference():
    return pd.read_csv(data_folder() / "gw/gwtc3_reference_draws.csv.gz")


def own_kernel():
    """The unsharded density, and its log-likelihood with the cut at one dict of parameters."""
    import jax

    jax.config.update("jax_enable_x64", True)
    jax.config.update("jax_enable_compilation_cache", False)
    density, shard = unsharded()

    def log_likelihood(point, shard):
        batch = {name: value[None] for name, value in point.items()}
        return density.full_log_likelihood(density.statistics(batch, shard))[0]

    return density, log_likelihood, shard


def nuts(scratch, seconds):
    import jax
    from numpyro.infer.hmc import hmc
    from scipy.stats import norm

    from shardwise.core.chain_checks import least_ess

    density, log_likelihood, shard = own_kernel()
    priors = density.population.priors
    low, high = np.transpose([priors.bounds[name] for name in priors.free])
    points = norm.ppf((reference()[priors.free].to_numpy() - low) / (high - low))

    def potential(shard):
        return lambda x: -density.log_prior(x) - log_likelihood(density.constrain(x), shard)

    start, once = hmc(potential_fn_gen=potential)
    options = {
        "step_size": 0.1,
        "adapt_mass_matrix": False,
        "dense_mass": True,
        "max_tree_depth": 6,
    }
    options |= {
        "inverse_mass_matrix": np.cov(points.T),
        "model_args": (shard,),
        "trajectory_length": None,
    }
    state = jax.jit(lambda x: start(x, 60, rng_key=jax.random.PRNGKey(0), **options))(points[0])
    step = jax.jit(lambda state, shard: once(state, model_args=(shard,)))
    state = jax.block_until_ready(step(step(state, shard), shard))
    start_up = time.process_time()
    for _ in range(58):
        state = step(state, shard)
    jax.block_until_ready(state)
    began, draws, gradients = time.process_time(), [], 0
    while time.process_time() - began < seconds:
        state = step(state, shard)
        draws.append(np.array(state.z))
        gradients += int(state.num_steps)
    spent = time.process_time() - began
    return {
        "start_up": start_up,
        "seconds": spent,
        "calls": gradients,
        "ess": least_ess(np.array([draws])),
    }


def nessai(scratch, _):
    import bilby
    import jax

    from shardwise.gw.constraints import beta_shapes

    logging.getLogger("bilby").setLevel(logging.ERROR)
    density, log_likelihood, shard = own_kernel()
    free = density.population.priors.free
    compiled = jax.jit(
        lambda values, shard: log_likelihood(dict(zip(free, values, strict=True)), shard)
    )
    compiled(reference()[free].to_numpy()[0], shard)
    used = {"calls": 0, "in_likelihood": 0.0}

    class StandIn(bilby.Likelihood):
        def log_likelihood(self, parameters):
            start = time.process_time()
            value = float(compiled(np.array([parameters[name] for name in free], float), shard))
            used["calls"] += 1
            used["in_likelihood"] += time.process_time() - start
            return value

    kinds = bilby.core.prior
    priors = {name: kinds.Uniform(*density.population.priors.bounds[name]) for name in free}
    priors |= dict.fromkeys(["alpha_chi", "beta_chi"], kinds.Constraint(1, np.inf))
    priors = kinds.PriorDict(priors, conversion_function=lambda p: dict(p) | beta_shapes(p))
    began = time.process_time()
    result = bilby.run_sampler(
        StandIn(),
        priors,
        sampler="nessai",
        nlive=500,
        outdir=str(scratch),
        seed=1,
        plot=False,
        save=False,
        nessai_plot=False,
    )
    nested = result.nested_samples
    return used | {
        "own_seconds": time.process_time() - began - used["in_likelihood"],
        "ess": gwtc3.least_weighted_ess(nested[free], nested["weights"].to_numpy()),
        "worst_median": gwtc3.draw_errors(result.posterior)[0],
    }


def gwpopulation(scratch, _):
    import jax

    jax.config.update("jax_enable_compilation_cache", False)
    points = {name: column.to_numpy()[:8] for name, column in reference().items()}
    functions, found = peer(), {}
    set_up = time.process_time()
    for kind, variants in functions.items():
        began = time.process_time()
        jax.block_until_ready(variants[None](jax.device_put({n: v[0] for n, v in points.items()})))
        found[f"{kind}_start_up"] = set_up + time.process_time() - began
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


def measured(*words):
    """What a process printed last, with its wall time and peak memory."""
    began = time.perf_counter()
    with subprocess.Popen(list(map(str, words)), stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, output
    return json.loads(output.splitlines()[-1]) | {
        "wall": time.perf_counter() - began,
        "mb": usage.ru_maxrss / 1024,
    }


def ours(scratch):
    """The whole workflow, Snakemake included. The higher target goes on from the lower."""
    config, rows, cpu, wall = yaml.safe_load((ROOT / "config/gwtc3.yaml").read_text()), [], 0, 0
    for target in TARGETS:
        (scratch / "config.yaml").write_text(
            yaml.safe_dump(config | {"output": "out", "target_ess": target})
        )
        began, before = time.perf_counter(), sum(os.times()[2:4])
        words = [sys.executable, "-m", "shardwise", "run", "config.yaml", "--cores", "1"]
        subprocess.run(words, cwd=scratch, env=USER_ENVIRONMENT, capture_output=True, check=True)
        cpu, wall = cpu + sum(os.times()[2:4]) - before, wall + time.perf_counter() - began
        result = shardwise.load(scratch / "out")
        error = gwtc3.draw_errors(result.posterior.to_dataframe())[0]
        ess, memory = gwtc3.least_ess_of(result), result.summary["peak_memory_mb"]
        rows.append([f"shardwise, target {target:,}", ess, cpu, wall, memory, error])
    return rows


def plot(rows, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 3), layout="constrained")
    axes = figure.add_subplot(xscale="log", xlabel="effective samples per CPU-second")
    bars = axes.barh([row[0] for row in rows[::-1]], [row[1] / row[2] for row in rows[::-1]])
    axes.bar_label(bars, fmt=" %.3g")
    axes.margins(x=0.15)
    figure.savefig(path)


def main():
    parts = {part.__name__: part for part in (nuts, nessai, gwpopulation)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gwkokab", metavar="PYTHON", help="of an environment that has GWKokab")
    parser.add_argument("--seconds", type=float, default=150, help="for which NUTS is timed")
    parser.add_argument("--out", type=Path, default=ROOT / "results/peers")
    parser.add_argument("--part", choices=parts, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        if arguments.part:
            print(json.dumps(parts[arguments.part](scratch, arguments.seconds)))
            return
        found = {}
        for name in parts:
            found[name] = measured(
                sys.executable, "-m", __spec__.name, "--part", name, "--seconds", arguments.seconds
            )
            print(name, found[name], file=sys.stderr, flush=True)
        chain, nested, theirs = found.values()
        gradients = {"gwpopulation": theirs | {"start_up": theirs["gradient_start_up"]}}
        if arguments.gwkokab:
            write_for_gwkokab(scratch / "data.npz")
            gradients["GWKokab"] = measured(
                arguments.gwkokab, ROOT / "benchmarks/peer_gwkokab.py", scratch / "data.npz"
            )
        rows = ours(scratch)

    seconds = theirs["value_start_up"] + nested["own_seconds"] + nested["calls"] * theirs["value"]
    rows.append(
        [
            "gwpopulation, bilby's nessai (extrapolated)",
            nested["ess"],
            seconds,
            seconds,
            theirs["mb"],
            nested["worst_median"],
        ]
    )
    calls = chain["calls"] * TARGETS[0] / chain["ess"]
    gradients["our kernel"] = chain | {"gradient": chain["seconds"] / chain["calls"]}
    for name, one in gradients.items():
        seconds = one["start_up"] + calls * one["gradient"]
        rows.append([f"{name}, NUTS (extrapolated)", TARGETS[0], seconds, seconds, one["mb"], None])
    header = ["", "ESS", "CPU s", "wall s", "peak MB", "worst median, sd", "ESS per CPU s"]
    print_header(*header)
    for name, ess, cpu, wall, mb, error in rows:
        print_row(
            name,
            *(f"{x:,.0f}" for x in (ess, cpu, wall, mb)),
            f"{error:.2f}" if error else "",
            f"{ess / cpu:.3g}",
        )
    arguments.out.mkdir(parents=True, exist_ok=True)
    pd.DataFrame([[*row, row[1] / row[2]] for row in rows], columns=header).to_csv(
        arguments.out / "peers.csv", index=False
    )
    (arguments.out / "measured.json").write_text(json.dumps(found | gradients, indent=1))
    plot(rows, arguments.out / "peers.png")


if __name__ == "__main__":
    main()
