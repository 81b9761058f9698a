"""Today's population models on the GWTC-3 files: CPU time to a verdict, beside the peers.

python -m benchmarks.populations [CASE ...] [--seconds N] [--pixelpop PYTHON]

Ours is `shardwise run` on one core, with default settings and a cold cache, and every process
counts. A peer samples for so many seconds, and that time is scaled to a least ESS of 2,000.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import yaml

import shardwise
from benchmarks import gwtc3, speed
from benchmarks.common import ROOT, data_folder, print_header, print_row

RANGES = {"mass_1": [3, 150], "mass_2": [3, 150]}
CASES = {
    "curves": {"gw": {"population": "$SHARDWISE_DATA/gw/curves.py:population"}},
    "correlation": {"gw": {"spin": "chi_eff_q_linear"}},
    "hubble": {"priors": {"H0": {"uniform": [20, 140]}, "Om0": 0.3075}},
    "field": {
        "gw": {"mass": "binned_field", "spin": "none", "arguments": {"mass": {"ranges": RANGES}}}
    },
    "plain": {"gw": {"population": f"{ROOT}/benchmarks/plain_populations.py:power_law_peak"}},
    "two_spins": {"gw": {"population": f"{ROOT}/benchmarks/plain_populations.py:two_spins"}},
    "process": {"gw": {"population": f"{ROOT}/benchmarks/plain_populations.py:gaussian_process"}},
    "b_splines": {"gw": dict.fromkeys(["mass", "spin", "redshift"], "b_splines")},
    "copula": {"gw": {"spin": "chi_eff_q_copula"}},
}


def config_for(case):
    config = yaml.safe_load(gwtc3.CONFIG.read_text())
    common = {n: one for n, one in config["gw"].items() if n not in ("mass", "spin", "redshift")}
    return config | CASES[case] | {"gw": common | CASES[case].get("gw", {})}


def by_peer(python, peer, warmup, seconds):
    script = ROOT / "benchmarks/peer_populations.py"
    words = [python, script, peer, data_folder(), str(warmup), str(seconds)]
    found = json.loads(subprocess.check_output(words, stderr=subprocess.DEVNULL))
    print(peer, found, file=sys.stderr)
    scaled = found["warm_up"] + found["sampling"] * 2000 / found["least_ess"]
    return f"{peer}: {scaled:,.0f} ({found['least_ess']:,.0f})"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--seconds", type=float, default=300)
    parser.add_argument("--pixelpop", help="the Python of an environment that has it")
    parser.add_argument("--seed", type=int, default=101)
    arguments = parser.parse_args()
    own = ["case", "parameters", "trusted", "method", "CPU s", "peak MB", "least ESS"]
    print_header(*own, "peer: CPU s (ESS)", "worst median, width")
    for case in arguments.cases:
        with tempfile.TemporaryDirectory() as scratch:
            found = speed.of_config(config_for(case), Path(scratch), arguments.seed)
            speed.explain(case, arguments.seed, found)
            result, more = shardwise.load(Path(scratch, "out")), []
            if case == "curves":
                more = [by_peer(sys.executable, "nuts", 500, arguments.seconds)]
                more += ["{:.2f} sd, {:.0%}".format(*gwtc3.curve_errors(result.posterior))]
            size = result.draws["restart"].sizes["axis"]
        if case == "field" and arguments.pixelpop:
            peers = "pixelpop", "pixelpop_diagonal"
            more = [
                "; ".join(by_peer(arguments.pixelpop, one, 100, arguments.seconds) for one in peers)
            ]
        cells = [f"{found[key]:,.0f}" for key in ("cpu", "peak_memory_mb", "least_ess")]
        print_row(case, size, found["trusted"], found["method"], *cells, *more)
    speed.judge_projections()


if __name__ == "__main__":
    main()
