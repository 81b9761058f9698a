"""Models with group effects: CPU time to a trusted result, beside NUTS, nutpie and glmmTMB.

python -m benchmarks.groups [CASE ...] [--peers NAME ...] [--seconds N] [--tasks N]
python -m benchmarks.groups --on-nodes | --memory

Ours is `shardwise run` with default settings and a cold cache, and every process counts. The real
tables are read as they are shipped. The last columns are the worst error of a mean, in standard
deviations, and of a standard deviation: against the reference, or for simulated tables of one
effect a group against Gauss-Hermite quadrature in NumPy and Laplace's method on that.

`--on-nodes` fits a million groups with text labels over the two nodes of the test cluster.
`--memory` checks and splits one and ten million groups of two rows.
"""

import argparse
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import shardwise
from benchmarks import group_models as m
from benchmarks import group_truths, harness, large, speed
from benchmarks.common import ROOT, print_header, print_row

REAL = "flights", "ratings", "infusions"
CASES = [
    "flights",
    "binary_100k",
    "binary_1m",
    "latent_counts",
    "ratings",
    "infusions",
    "infusions_10k",
]
FORMULAS = {
    "flights": ("late ~ hour + distance + (1 | group)", "binomial"),
    "binary_100k": ("y ~ x + (1 | group)", "binomial"),
    "latent_counts": ("y ~ x + (1 | row)", "poisson"),
    "ratings": ("rating ~ service + (1 | student) + (1 | lecturer)", "gaussian"),
}


def write(case, folder):
    """The config."""
    source = m.real_folder()
    if case in REAL:
        for name in ("models.py", f"{case}.csv.gz"):
            shutil.copy(source / name, folder)
        return yaml.safe_load((source / f"{case}.yaml").read_text())
    config = large.write(case, folder)
    return config | ({"model": f"{source}/models.py:infusions"} if "infusions" in case else {})


def answer(case, summary):
    """Each global parameter's mean and standard deviation, if they are known."""
    if case in REAL:
        return m.reference(case)
    if "infusions" in case:  # the values that it was simulated at, which lie about 1 sd off
        true, ours = m.reference("infusions"), summary["parameters"]
        return {name: (mean, ours[name]["sd"]) for name, (mean, _) in true.items()}
    names = "beta[0]", "beta[1]", "tau"
    start = [summary["parameters"][name]["mean"] for name in names]
    return dict(zip(names, group_truths.of_many_groups(large.CASES[case]()[1], start), strict=True))


def by_glmmtmb(case, truth):
    """Its seconds, and how far its estimates are off. It reports the logarithm of a scale."""
    if case not in FORMULAS:
        return ""
    with tempfile.TemporaryDirectory() as scratch:
        pd.DataFrame(large.CASES[case]()[1]).to_csv(table := f"{scratch}/rows.csv", index=False)
        words = ["Rscript", ROOT / "benchmarks/glmmtmb.R", table, *FORMULAS[case]]
        seconds, *lines = subprocess.check_output(words, text=True).splitlines()
    rows = [line.split() for line in lines]
    fixed, scales = ([float(x[1]) for x in rows if x[0] == kind] for kind in ("beta", "theta"))
    pairs = zip([*fixed, *np.exp(scales)], truth.values(), strict=False)
    return f"{float(seconds):.0f} ({max(abs(one - mean) / sd for one, (mean, sd) in pairs):.1f} sd)"


def worst_errors(summary, truth):
    ours = summary["parameters"]
    errors = [((ours[n]["mean"] - m) / sd, ours[n]["sd"] / sd - 1) for n, (m, sd) in truth.items()]
    worst = np.abs(errors).max(axis=0) if errors else None
    return [f"{worst[0]:.2f}", f"{worst[1]:.1%}"] if errors else []


def on_nodes(folder, seed):
    config, table = write("binary_1m", folder), folder / "rows.parquet"
    rows = pd.read_parquet(table)
    rows.assign(group="person-" + rows["group"].astype(str)).to_parquet(table, row_group_size=2**16)
    config["arguments"] = {"group": {"codes": "group"}, "groups": {"levels": "group"}}
    config |= {"output": "out", "seed": seed, "cluster": harness.TWO_NODES}
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    status, output = harness.on_slurm(
        folder, "start --profile slurm; finish; exit $status", seconds=None
    )
    assert status in (0, 3), output
    found = shardwise.load(folder / "out").summary
    speed.explain("binary_1m", seed, found | {"cpu": found["cpu_seconds"]})
    print_header("trusted", "nodes", "CPU s", "peak MB", "means", "sds")
    cells = [f"{found[key]:,.0f}" for key in ("cpu_seconds", "peak_memory_mb")]
    nodes = [task["node"] for task in found["tasks"]]
    print_row(found["trusted"], nodes, *cells, *worst_errors(found, answer("binary_1m", found)))


def memory(folder):
    print_header("groups", "CPU s", "peak MB")
    for groups in (10**6, 10**7):
        config = large.write_case(large.case_of(m.binary, m.binary_data, groups, 2), folder)
        (folder / "config.yaml").write_text(yaml.safe_dump(config | {"output": f"out-{groups}"}))
        process = harness.start("run", "config.yaml", "--until", "shard", cwd=folder)
        output = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
        assert status == 0, output
        print_row(f"{groups:,}", f"{sum(used[:2]):.0f}", f"{used.ru_maxrss / 1024:,.0f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=CASES, help=", ".join(CASES))
    parser.add_argument("--peers", nargs="*", default=["nuts", "nutpie", "glmmtmb"])
    parser.add_argument("--seconds", type=float, default=600, help="after which a sampler stops")
    parser.add_argument("--tasks", type=int, default=1, help="each with a core")
    parser.add_argument("--on-nodes", action="store_true")
    parser.add_argument("--memory", action="store_true")
    parser.add_argument("--seed", type=int, default=101)
    given = parser.parse_args()
    if given.on_nodes or given.memory:
        with tempfile.TemporaryDirectory() as scratch:
            on_nodes(Path(scratch), given.seed) if given.on_nodes else memory(Path(scratch))
        return
    cluster = {"cluster": {"tasks": given.tasks}} if given.tasks > 1 else {}
    print_header("case", "trusted", "CPU s", "wall s", "peak MB", *given.peers, "means", "sds")
    for case in given.cases:
        with tempfile.TemporaryDirectory() as scratch:
            config = write(case, Path(scratch)) | cluster
            found = speed.of_config(config, Path(scratch), given.seed, given.tasks)
        speed.explain(case, given.seed, found)
        truth = answer(case, found)
        cells = [f"{found[key]:,.0f}" for key in ("cpu", "wall", "peak_memory_mb")]
        for peer in given.peers:
            is_sampler = peer != "glmmtmb"
            cells.append(
                large.cell(large.by_peer(case, peer, given.seconds))
                if is_sampler
                else by_glmmtmb(case, truth)
            )
        errors = worst_errors(found, truth)[: 1 if case == "infusions_10k" else 2]  # no known sd
        print_row(case, found["trusted"], *cells, *errors)
    speed.judge_projections()


if __name__ == "__main__":
    main()
