"""Many parameters or many rows: CPU time to a least ESS of 2,000, beside NUTS and nutpie.

python -m benchmarks.large [CASE ...] [--peers NAME ...] [--seconds N] [--cores N] [--reuse]

Ours is `shardwise run` with default settings and a cold cache, and every process counts. The last
columns compare its posterior with the peer's of highest ESS: the differences of all parameters'
means and standard deviations, in their Monte Carlo errors. Their root mean square should be 1.
"""

import argparse
import inspect
import os
import resource
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

import shardwise
from benchmarks import group_models, speed
from benchmarks import held_out_models as held
from benchmarks import large_models as m
from benchmarks.common import ROOT, data_folder, print_header, print_row
from shardwise.inference.diagnostics import effective_sizes

TARGET = 2000
FOLDER = ROOT / "results/large"
CAUCHY = ("local", "overall")
"""The horseshoe's scales are compared as logarithms: their own means need not exist."""


def case_of(model, make, *given):
    return lambda: (model, *make(np.random.default_rng(101), *given))


CASES = {
    "radon": lambda: (m.radon, *m.radon_data(data_folder())),
    "radon_slopes": lambda: (m.radon_slopes, *m.radon_data(data_folder())),
    "horseshoe": case_of(m.horseshoe, m.horseshoe_data),
    "item_response": case_of(m.item_response, m.item_response_data),
    "logistic_1m": case_of(m.logistic, m.logistic_data, 10**6),
    "logistic_10m": case_of(m.logistic, m.logistic_data, 10**7),
    "groups_10k": case_of(m.group_effects, m.group_effects_data, 10**4),
    "groups_100k": case_of(m.group_effects, m.group_effects_data, 10**5),
    "nested_counts": case_of(held.nested_counts, held.nested_counts_data),
    "crossed_ratings": case_of(held.crossed_ratings, held.crossed_ratings_data),
    "daily_walk": case_of(held.daily_walk, held.daily_walk_data),
    "rates": case_of(held.rates, held.rates_data),
}
OWN = list(CASES)
CASES |= {name: partial(group_models.real, name) for name in ("flights", "ratings", "infusions")}
CASES |= {
    "binary_100k": case_of(group_models.binary, group_models.binary_data, 10**5),
    "binary_1m": case_of(group_models.binary, group_models.binary_data, 10**6),
    "latent_counts": case_of(group_models.counts, group_models.counts_data, 200_000),
    "infusions_10k": lambda: group_models.more_infusions(np.random.default_rng(101), 10_000),
}
"""These are run by `benchmarks.groups`."""
PEER_BYTES = 8 * 2**30


def moments(name, draws):
    """Each element's mean and sd, and their errors, from draws of shape (chain, draw, ...)."""
    flat = (np.log(draws) if name in CAUCHY else draws).reshape(*draws.shape[:2], -1)

    def error(values):
        return values.std(axis=(0, 1)) / np.sqrt(effective_sizes(values))

    def of(piece):
        mean, sd = piece.mean(axis=(0, 1)), piece.std(axis=(0, 1))
        return [mean, sd, error(piece), error((piece - mean) ** 2) / (2 * sd)]

    with np.errstate(all="ignore"):  # a Cholesky factor has constant elements
        return np.hstack([of(one) for one in np.array_split(flat, -(-flat.shape[2] // 64), 2)])


def differences(posterior, reference):
    scores = []
    for name in reference.keys() - {"seconds", "ess"}:
        ours, theirs = moments(name, posterior[name].values), reference[name]
        ours, theirs = (one[:, theirs[1] > 1e-9] for one in (ours, theirs))
        scores.append((ours[:2] - theirs[:2]) / np.hypot(ours[2:], theirs[2:]))
    return [
        f"{np.sqrt(np.mean(one**2)):.2f} ({np.abs(one).max():.1f})" for one in np.hstack(scores)
    ]


def write(name, folder):
    return write_case(CASES[name], folder)


def write_case(case, folder):
    model, columns, constants = case()
    arguments = {name: {"value": value} for name, value in constants.items()}
    if "X" in columns:
        columns |= {f"X{at}": one for at, one in enumerate(columns.pop("X").T)}
        arguments["X"] = {"columns": "X*"}
    pd.DataFrame(columns).to_parquet(folder / "rows.parquet", row_group_size=2**16)
    return {
        "model": f"{inspect.getfile(model)}:{model.__name__}",
        "data": "rows.parquet",
        "arguments": arguments,
    }


def by_peer(case, peer, seconds, reuse=False):
    """Empty if it ran out of memory, or had no draws after three times those seconds."""
    file = FOLDER / f"{case}-{peer}.npz"
    if not (reuse and file.exists()):
        FOLDER.mkdir(parents=True, exist_ok=True)
        words = [sys.executable, "-m", "benchmarks.peer_table", case, peer, str(seconds), file]
        cold = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}
        file.unlink(missing_ok=True)

        def capped():
            resource.setrlimit(resource.RLIMIT_DATA, (PEER_BYTES, PEER_BYTES))
            resource.setrlimit(resource.RLIMIT_CPU, (3 * int(seconds), 3 * int(seconds)))

        done = subprocess.run(words, env=cold, stderr=subprocess.PIPE, preexec_fn=capped)
        if done.returncode:
            print(case, peer, done.returncode, done.stderr[-200:], file=sys.stderr)
    return dict(np.load(file)) if file.exists() else {}


def cell(peer):
    return f"{peer['seconds']:,.0f} ({peer['ess']:,.0f})" if peer else "stopped"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=OWN, help=", ".join(OWN))
    parser.add_argument("--peers", nargs="*", default=["nuts", "nutpie"], help="or newton")
    parser.add_argument("--seconds", type=float, default=1800, help="after which a peer stops")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--seed", type=int, default=101)
    parser.add_argument("--reuse", action="store_true", help="the peers' earlier results")
    arguments = parser.parse_args()
    own = ["case", "trusted", "method", "CPU s", "wall s", "peak MB"]
    print_header(*own, *(f"{peer}: CPU s (ESS)" for peer in arguments.peers), "means", "sds")
    for case in arguments.cases:
        peers = [by_peer(case, one, arguments.seconds, arguments.reuse) for one in arguments.peers]
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            found = speed.of_config(write(case, folder), folder, arguments.seed, arguments.cores)
            speed.explain(case, arguments.seed, found)
            best = max(filter(None, peers), key=lambda one: one["ess"], default=None)
            scores = differences(shardwise.load(folder / "out").posterior, best) if best else []
        cells = [f"{found[key]:,.0f}" for key in ("cpu", "wall", "peak_memory_mb")]
        cells += map(cell, peers)
        print_row(case, found["trusted"], found["method"], *cells, *scores)
    speed.judge_projections()


if __name__ == "__main__":
    main()
