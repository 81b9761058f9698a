"""What a paper needs beyond one fit: calibrations, variants, and a catalogue of 10,000 events.

Each is the real command with a cold cache, and every process counts.
"""

import argparse
import json
import resource
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import yaml

import shardwise
from benchmarks import harness
from benchmarks.common import ROOT, data_folder, print_header, print_row

SMOOTH = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist
from shardwise import populations as pop

RANGES = {"log_mass": (2, 4), "mass_width": (0.2, 1), "beta": (0, 4), "spin": (0, 1),
          "spin_width": (0.1, 1), "tilt_width": (0.5, 3), "lamb": (-2, 5)}

def population(dataset):
    p = {name: numpyro.sample(name, dist.Uniform(*ends)) for name, ends in RANGES.items()}
    log_mass = jnp.log(dataset["mass_1"])
    found = -(((log_mass - p["log_mass"]) / p["mass_width"]) ** 2) / 2 - log_mass
    found += p["beta"] * jnp.log(dataset["mass_ratio"]) + pop.power_law_redshift(dataset, p["lamb"])
    for body in "12":
        found -= ((dataset["a_" + body] - p["spin"]) / p["spin_width"]) ** 2 / 2
        found -= ((dataset["cos_tilt_" + body] - 1) / p["tilt_width"]) ** 2 / 2
    return found
"""
TRUTH = {"log_mass": 3, "mass_width": 0.5, "beta": 1.5, "spin": 0.25, "spin_width": 0.25}
TRUTH |= {"tilt_width": 1.2, "lamb": 2}
VARIANTS = {
    "normal_alpha": {"alpha": {"normal": [3, 2]}},
    "positive_beta": {"beta": {"uniform": [0, 7]}},
    "log_uniform_peak_width": {"sigpp": {"log_uniform": [1, 10]}},
    "normal_lamb": {"lamb": {"normal": [2.7, 2]}},
    "log_uniform_tilt_width": {"sigma_spin": {"log_uniform": [0.1, 4]}},
}


def timed(folder, config, *words):
    """The CPU seconds of a command, and the largest of its processes in MB."""
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump({"output": "out", "seed": 111} | config))
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    cache = {"JAX_COMPILATION_CACHE_DIR": str(folder / "compiled")}
    process = harness.start(words[0], "config.yaml", *words[1:], cwd=folder, **cache)
    output = process.communicate()[0]
    assert process.returncode in (0, 3), output
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    print(output)
    return sum(after[:2]) - sum(before[:2]), after.ru_maxrss / 1024


def _calibration(folder, config, fits):
    seconds, _ = timed(folder, config, "calibrate", "--fits", fits)
    found = json.loads((folder / "out/calibration.json").read_text())
    each = found["parameters"].values()
    print_header("fits", "CPU s", "calibrated", "least p", "in the 50% interval", "in the 90%")
    inside = [f"{np.mean([one[key] for one in each]):.0%}" for key in ("in_50", "in_90")]
    least = min(one["p_value"] for one in each)
    print_row(found["fits"], f"{seconds:.0f}", found["calibrated"], f"{least:.2g}", *inside)


def small(folder):
    gw = {"mass": "truncated_power_law", "spin": "none", "simulate": {"events": 20}}
    priors = {name: {"uniform": [0, 4]} for name in ("alpha", "lamb")}
    _calibration(folder, {"gw": gw, "priors": priors | {"beta": 1, "mmin": 5, "mmax": 60}}, 60)


def default(folder, fits=100):
    _calibration(folder, {"gw": {"simulate": {"events": 70}}}, fits)


def variants(folder):
    text = (ROOT / "config/gwtc3.yaml").read_text().replace("$SHARDWISE_DATA", str(data_folder()))
    config = yaml.safe_load(text) | {"output": "out"}
    analyses = {"base": None} | {name: {"priors": one} for name, one in VARIANTS.items()}
    folder.mkdir()
    one, _ = timed(folder / "one", config, "run")
    every, _ = timed(folder / "every", config | {"analyses": analyses}, "run")
    print_header("analysis", "trusted", "new evaluations", "CPU s by stage")
    for name in analyses:
        summary = shardwise.load(folder / "every/out" / name).summary
        stages = {stage: round(s, 1) for stage, s in summary["cpu_seconds_by_stage"].items()}
        print_row(name, summary["trusted"], f"{summary['likelihood_evaluations']:,}", stages)
    print(f"\nOne fit takes {one:.0f} s. Five variants add {every - one:.0f} s.")


def large(folder, events=10_000):
    folder.mkdir()
    (folder / "smooth.py").write_text(SMOOTH)
    sizes = {"events": events, "samples": 1000, "injections": 250 * events, "truth": TRUTH}
    gw = {"population": "smooth.py:population", "simulate": sizes}
    seconds, megabytes = timed(folder, {"gw": gw}, "run")
    result = shardwise.load(folder / "out")
    found = result.summary
    ranks = np.array([(result.posterior[name] < true).mean() for name, true in TRUTH.items()])
    inside = f"{np.sum(np.abs(ranks - 0.5) < 0.45)} of {len(ranks)}"
    print_header("trusted", "rounds", "evaluations", "CPU s", "peak MB", "in the 90% interval")
    cells = found["rounds"], found["likelihood_evaluations"], seconds, megabytes
    print_row(found["trusted"], *(f"{one:,.0f}" for one in cells), inside)
    print({stage: round(one) for stage, one in found["cpu_seconds_by_stage"].items()})
    for key in {"error", "bias", "correction"} & found["monte_carlo"].keys():
        print(key, {n: round(one, 2) for n, one in found["monte_carlo"][key].items()})


def main():
    parts = {part.__name__: part for part in (small, default, variants, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    parser.add_argument("--fits", type=int, default=100, help="of `default`")
    given = parser.parse_args()
    parts["default"] = partial(default, fits=given.fits)
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.parts:
            parts[name](Path(scratch, name))


if __name__ == "__main__":
    main()
