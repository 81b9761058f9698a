"""Run config/gwtc3.yaml from scratch for several seeds, and compare with the exact posterior."""

import argparse
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd

import shardwise
from benchmarks import USER_ENVIRONMENT
from benchmarks.common import ROOT, data_folder, print_header, print_row

# The reference log-evidence, relative to the log-likelihood at the first published draw.
REFERENCE_LOG_EVIDENCE = -19.65


def errors(result, first_log_likelihood):
    """The worst median (in sd), the worst 90% width (relative), and the log-evidence."""
    reference = pd.read_csv(data_folder() / "gw/gwtc3_reference_draws.csv.gz")
    draws = result.posterior.to_dataframe()[reference.columns]
    ours, theirs = (table.quantile([0.05, 0.5, 0.95]).to_numpy() for table in (draws, reference))
    return (
        np.max(np.abs(ours[1] - theirs[1]) / reference.std().to_numpy()),
        np.max(np.abs((ours[2] - ours[0]) / (theirs[2] - theirs[0]) - 1)),
        result.summary["log_evidence"] - first_log_likelihood - REFERENCE_LOG_EVIDENCE,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    command, config = [sys.executable, "-m", "shardwise"], ROOT / "config/gwtc3.yaml"
    seeds = parser.parse_args().seeds
    print_header(
        "seed", "trusted", "wall s", "CPU s", "peak MB", "rounds", "ESS", "Pareto k",
        "worst median, sd", "worst 90% width", "log-evidence error",
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as scratch:
        published = data_folder() / "gw/gwpopulation_at_100_draws.csv"
        subprocess.run([*command, "loglike", config, published, f"{scratch}/l.csv"], check=True)
        first = pd.read_csv(f"{scratch}/l.csv")["log_likelihood"][0]
        for seed in seeds:
            start = time.perf_counter()
            settings = ["--config", f"seed={seed}", f"output={scratch}/{seed}"]
            subprocess.run(
                [*command, "run", config, *settings], capture_output=True, env=USER_ENVIRONMENT
            )
            wall = time.perf_counter() - start
            result = shardwise.load(f"{scratch}/{seed}")
            s, (median, width, evidence) = result.summary, errors(result, first)
            print_row(
                seed, s["trusted"], f"{wall:.0f}", f"{s['cpu_seconds']:.0f}",
                f"{s['peak_memory_mb']:.0f}", s["rounds"], f"{s['ess']:.0f}",
                f"{s['pareto_k']:.2f}", f"{median:.3f}", f"{width:.1%}", f"{evidence:+.3f}",
            )  # fmt: skip


if __name__ == "__main__":
    main()
