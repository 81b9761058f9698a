"""The corrected posterior beside a closed form, on a catalogue with few samples of each event.

The logarithms of the masses are normal, are measured with normal errors, and are all detected.
"""

import argparse
import json
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
from astropy.cosmology import Planck15
from scipy import special, stats

from benchmarks.common import print_header, print_row
from shardwise.api.arguments import read_config
from shardwise.workflow import graph
from shardwise.workflow.check import make_plan
from shardwise.workflow.execute import execute

MEAN, WIDTH, ERROR = 3.0, 0.2, 0.2
POPULATION = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist

def population(dataset):
    width, log_mass = numpyro.sample("width", dist.Uniform(0.1, 0.3)), jnp.log(dataset["mass_1"])
    return -(((log_mass - 3) / width) ** 2) / 2 - log_mass
"""


def write(folder, rng, events, samples, written=None):
    """The config, the measurements, and their samples. The injections add no error of their own."""
    seen = rng.normal(MEAN, np.hypot(WIDTH, ERROR), events)
    logs = rng.normal(seen[:, None], ERROR, (events, samples))
    with h5py.File(folder / "events.h5", "w") as file:
        table = np.zeros(
            samples, [(n, float) for n in ("mass_1", "mass_ratio", "redshift", "prior")]
        )
        for index, masses in enumerate(np.exp(logs[:written])):
            table["mass_1"], table["prior"] = masses, 1 / masses
            table["mass_ratio"], table["redshift"] = rng.uniform(0.2, 0.9, 2)
            file[f"e{index:06d}"] = table
    count, z = 2 ** int(np.log2(64 * events)), np.linspace(0, 1, 2001)
    unit = rng.permutation(stats.qmc.Sobol(3, rng=rng).random(count)).T.clip(1e-9, 1 - 1e-9)
    volume = Planck15.differential_comoving_volume(z).value / (1 + z)
    drawn = stats.lognorm(0.35, scale=np.exp(MEAN))
    with h5py.File(folder / "injections.h5", "w") as file:
        file["mass_1"], file["mass_ratio"] = (masses := drawn.ppf(unit[0])), unit[1]
        file["redshift"] = redshifts = np.interp(unit[2], np.cumsum(volume) / volume.sum(), z)
        file["prior"] = drawn.pdf(masses) * np.interp(redshifts, z, volume / volume.mean())
        file["total_generated"] = 2 * count
    (folder / "toy.py").write_text(POPULATION)
    gw = {"events": folder / "events.h5", "injections": folder / "injections.h5", "z_max": 1}
    gw["population"] = f"{folder}/toy.py:population"
    return {"output": folder / "out", "products": False, "target_ess": 500, "gw": gw}, seen, logs


def moments(widths, log_likelihood):
    shares = special.softmax(log_likelihood)
    return shares @ widths, np.sqrt(shares @ (widths - shares @ widths) ** 2)


def references(seen, logs):
    """The exact posterior's mean and sd, and the plain estimator's mean."""
    widths = np.linspace(0.1, 0.3, 4001)
    variances = widths**2 + ERROR**2
    exact = -(np.sum((seen - MEAN) ** 2) / variances + len(seen) * np.log(variances)) / 2
    mean, sd = moments(widths, exact)
    some, squares = mean + sd * np.linspace(-5, 15, 11), (logs - MEAN) ** 2 / 2
    plain = [np.log(np.exp(-squares / one**2).mean(axis=1) / one).sum() for one in some]
    fine = np.linspace(some[0], some[-1], 500)
    return mean, sd, moments(fine, np.polynomial.Polynomial.fit(some, plain, 8)(fine))[0]


def fitted_briefly(config, logs):
    """With the whole verdict, as in a calibration.

    Reading so many events would be most of the cost, so the plan is made for the first few, and
    the shards are given them all.
    """
    config["gw"]["correct_bias"] = True
    config["priors"] = {"width": {"uniform": [0.18, 0.23]}}
    plan = replace(make_plan(read_config(config | {"shards": 16}, "gw_bias")), is_brief=True)
    first = plan.description.facts["events"][0]
    events = [first | {"name": f"{at:06d}"} for at in range(len(logs))]
    plan.description.facts["events"] = events

    def load_event(event, *_):
        masses = np.exp(logs[int(event["name"])])
        others = dict.fromkeys(["mass_ratio", "redshift"], np.full(len(masses), 0.5))
        return {"mass_1": masses, **others, "prior": 1 / masses}

    with mock.patch("shardwise.models.gw.likelihood.sharding.load_event", load_event):
        for step in graph.steps(plan, queued=False, processes=1):
            for job in step:
                execute(plan, job)
    return json.loads(plan.result_files[1].read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("events", 100_000), ("samples", 100), ("seed", 111)):
        parser.add_argument(f"--{name}", type=int, default=default)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        rng = np.random.default_rng(given.seed)
        config, *data = write(Path(scratch), rng, given.events, given.samples, 32)
        mean, sd, plain = references(*data)
        summary = fitted_briefly(config, data[1])
    errors = {key: summary["monte_carlo"][key]["width"] for key in ("error", "correction")}
    off = (summary["parameters"]["width"]["mean"] - mean) / sd
    print_header(
        "plain, sd", "corrected, sd", "stated error", "stated correction", "trusted", "CPU s"
    )
    figures = (f"{one:+.2f}" for one in ((plain - mean) / sd, off, *errors.values()))
    print_row(*figures, summary["trusted"], f"{summary['cpu_seconds']:.0f}")
    print(summary["cpu_seconds_by_stage"], summary["peak_memory_mb"], summary["reasons"])
    return 0 if abs(off) < 2 * errors["error"] < abs(plain - mean) / sd else 1


if __name__ == "__main__":
    sys.exit(main())
