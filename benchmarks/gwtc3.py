"""The real catalogue against its exact posterior: afresh, by adding events, and in 69 shards."""

import argparse
import re
import subprocess
import sys
import tempfile
import time

import numpy as np
import pandas as pd
import xarray as xr
import yaml

import shardwise
from benchmarks import USER_ENVIRONMENT
from benchmarks.common import ROOT, data_folder, print_header, print_row
from shardwise.models.outcome import scalar_columns

# The reference log-evidence, relative to the log-likelihood at the first published draw.
REFERENCE_LOG_EVIDENCE = -19.65
COMMAND, CONFIG = [sys.executable, "-m", "shardwise"], ROOT / "config/gwtc3.yaml"


def curve_errors(posterior):
    """`draw_errors` of `curves.py`, whose reference counts elements from 1."""
    draws = pd.DataFrame(scalar_columns(posterior))
    named = draws.rename(columns=lambda n: re.sub(r"\d+", lambda at: str(int(at[0]) + 1), n))
    return draw_errors(named, "curves")


def draw_errors(draws, model="gwtc3"):
    """The worst median (in sd) and the worst 90% width (relative)."""
    reference = pd.read_csv(data_folder() / f"gw/{model}_reference_draws.csv.gz")
    ours, theirs = (
        table[reference.columns].quantile([0.05, 0.5, 0.95]).to_numpy()
        for table in (draws, reference)
    )
    return (
        np.max(np.abs(ours[1] - theirs[1]) / reference.std().to_numpy()),
        np.max(np.abs((ours[2] - ours[0]) / (theirs[2] - theirs[0]) - 1)),
    )


def least_weighted_ess(draws, weights):
    """Over parameters: how many independent draws would give its mean as precisely."""
    weights, values = weights / weights.sum(), draws.to_numpy()
    squares = (values - weights @ values) ** 2
    return float(np.min(weights @ squares / (weights**2 @ squares)))


def least_ess_of(result):
    """Of the means, and of the shares in the 5% tails."""
    draws = result.draws["weighted"].dataset.to_dataframe()
    weights = result.draws["weighted_stats"]["weight"].values
    low, high = np.quantile(draws, [0.05, 0.95], axis=0, weights=weights, method="inverted_cdf")
    columns = pd.concat([draws, draws < low, draws > high], axis=1).astype(float)
    return least_weighted_ess(columns, weights)


def in_process(output, gw=(), **settings):
    config = yaml.safe_load(CONFIG.read_text()) | {"output": output} | settings
    return shardwise.run(config | {"gw": config["gw"] | dict(gw)}, progress=False)


def fresh(scratch, seeds):
    for seed in seeds:
        start, settings = (
            time.perf_counter(),
            ["--config", f"seed={seed}", f"output={scratch}/{seed}"],
        )
        subprocess.run(
            [*COMMAND, "run", CONFIG, *settings], capture_output=True, env=USER_ENVIRONMENT
        )
        yield (
            f"seed {seed}",
            shardwise.load(f"{scratch}/{seed}"),
            f"{time.perf_counter() - start:.0f}",
        )


def direct(scratch, seeds):
    """The same stages and draws as `fresh`, without a process for each job."""
    for seed in seeds:
        yield f"seed {seed}, in one process", in_process(f"{scratch}/direct-{seed}", seed=seed), ""


def adding(scratch, seeds):
    with xr.open_dataset(data_folder() / "gw/gwtc3_69bbh_1000samples.nc") as catalogue:
        last = sorted(catalogue.data_vars)[-10:]
    in_process(f"{scratch}/59", {"exclude": last})
    for seed in seeds:
        added = in_process(f"{scratch}/69-{seed}", start_from=f"{scratch}/59", seed=seed)
        yield f"last 10 events added, seed {seed}", added, ""


def singles(scratch, _):
    yield "one event per shard", in_process(f"{scratch}/singles", shards=69), ""


def main():
    parts = {part.__name__: part for part in (fresh, direct, adding, singles)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2, 3])
    arguments = parser.parse_args()
    print_header(
        "run", "trusted", "wall s", "CPU s", "peak MB", "rounds", "evaluations", "ESS", "least ESS",
        "worst median, sd", "worst 90% width", "log-evidence error", "rate at z = 0.2",
    )  # fmt: skip
    with tempfile.TemporaryDirectory() as scratch:
        published = data_folder() / "gw/gwpopulation_at_100_draws.csv"
        subprocess.run([*COMMAND, "loglike", CONFIG, published, f"{scratch}/l.csv"], check=True)
        evidence = pd.read_csv(f"{scratch}/l.csv")["log_likelihood"][0] + REFERENCE_LOG_EVIDENCE
        for part in arguments.parts:
            for name, result, wall in parts[part](scratch, arguments.seeds):
                s, (median, width) = result.summary, draw_errors(result.posterior.to_dataframe())
                print_row(
                    name, s["trusted"], wall, f"{s['cpu_seconds']:.0f}",
                    f"{s['peak_memory_mb']:.0f}" if wall else "", s["rounds"],
                    f"{s['likelihood_evaluations']:,}", f"{s['ess']:,.0f}",
                    f"{least_ess_of(result):,.0f}", f"{median:.3f}", f"{width:.1%}",
                    f"{s['log_evidence'] - evidence:+.3f}",
                    f"{s['rates']['reference_rate']['median']:.1f}",
                )  # fmt: skip


if __name__ == "__main__":
    main()
