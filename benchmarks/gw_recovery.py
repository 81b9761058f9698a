"""Simulation-based calibration of H0 and of a correlation between χ_eff and the mass ratio.

python -m benchmarks.gw_recovery [--catalogues N] [--keep FILE]

Each catalogue's population and cosmology are drawn from the prior. The simulator shares no code
with the package: it uses Astropy's distances, and measures and detects in the detector frame.
Each has injections of its own, so few that a cut at a variance of 1 would bite: the last column
gives the bias under it. Finished fits are kept, and not run again.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from astropy.cosmology import FlatLambdaCDM, Planck15
from scipy import stats

import shardwise
from benchmarks.common import print_header, print_row

RANGES = {"H0": (40, 110), "slope": (-0.8, 0.8), "mu": (-0.1, 0.1), "peak": (28, 38)}
EVENTS, SAMPLES, FOUND, DRAWN = 30, 300, 10_000, 140_000
Z = np.geomspace(1e-4, 4, 3000)
MODEL = f"""
import jax.numpy as jnp, numpyro, numpyro.distributions as dist
from shardwise import populations

def population(dataset):
    p = {{name: numpyro.sample(name, dist.Uniform(*ends)) for name, ends in {RANGES}.items()}}
    masses = populations.truncated_normal(dataset["mass_1"], p["peak"], 4, 20, 46)
    spins = populations.chi_eff(dataset, p["mu"] + p["slope"] * (dataset["mass_ratio"] - 0.7), 0.12)
    return masses + populations.power_law(dataset["mass_ratio"], 0, 0.4, 1) + spins
"""
NOISE = np.array([0.05, 0.15, 0.1, 0.1])  # in log mass, log distance, mass ratio and χ_eff


def truncated(rng, mean, width, low, high, size=None):
    ends = (low - mean) / width, (high - mean) / width
    return stats.truncnorm.rvs(*ends, mean, width, size=size, random_state=rng)


def is_loud(seen):
    """Heavier sources are seen from further, and so are those with aligned spins."""
    return seen[1] < np.log(4) + 5 / 6 * (seen[0] - np.log(50)) + 0.3 * seen[3]


def isotropic_spins(rng, ratio):
    spins = {f"a_{i}": rng.random(len(ratio)) for i in "12"}
    spins |= {f"cos_tilt_{i}": rng.uniform(-1, 1, len(ratio)) for i in "12"}
    first, second = (spins[f"a_{i}"] * spins[f"cos_tilt_{i}"] for i in "12")
    return spins, (first + ratio * second) / (1 + ratio)


def as_stored(log_mass, log_distance, ratio, spins, density):
    """Under Planck15, from a density in the two logarithms and the mass ratio."""
    distances = np.log(Planck15.luminosity_distance(Z).value / 1000)
    z = np.exp(np.interp(log_distance, distances, np.log(Z)))
    mass, slope = np.exp(log_mass) / (1 + z), np.interp(z, Z, np.gradient(distances, Z))
    own = {"mass_1": mass, "mass_ratio": ratio, "redshift": z, "prior": density * slope / mass / 4}
    return pd.DataFrame(own | spins)


def events(rng, truth, count=4000):
    universe = FlatLambdaCDM(truth["H0"], 0.3075)
    inside = Z[Z <= 2.3]
    below = np.cumsum(universe.differential_comoving_volume(inside).value / (1 + inside) * inside)
    z, ratio = np.interp(rng.random(count), below / below[-1], inside), rng.uniform(0.4, 1, count)
    mass = truncated(rng, truth["peak"], 4, 20, 46, count) * (1 + z)
    spin = truncated(rng, truth["mu"] + truth["slope"] * (ratio - 0.7), 0.12, -1, 1)
    true = np.array(
        [np.log(mass), np.log(universe.luminosity_distance(z).value / 1000), ratio, spin]
    )
    seen = rng.normal(true.T, NOISE)
    for one in seen[is_loud(seen.T)][:EVENTS]:
        ratio = truncated(rng, one[2], NOISE[2], 0.05, 1, 200_000)
        spins, spin = isotropic_spins(rng, ratio)
        kept = np.flatnonzero(
            rng.random(len(spin)) < np.exp(-(((spin - one[3]) / NOISE[3]) ** 2) / 2)
        )[:SAMPLES]
        logs = rng.normal(one[:2], NOISE[:2], (len(kept), 2)).T
        yield as_stored(*logs, ratio[kept], {name: s[kept] for name, s in spins.items()}, 1.0)


def injections(rng):
    """The first `FOUND`, so that all fits share their compiled code; and the number drawn."""
    log_mass, ratio = rng.uniform(np.log(20), np.log(155), DRAWN), rng.uniform(0.4, 1, DRAWN)
    distance, (spins, spin) = 20 * rng.random(DRAWN) ** 0.5, isotropic_spins(rng, ratio)
    seen = rng.normal(np.array([log_mass, np.log(distance), ratio, spin]).T, NOISE)
    found = np.flatnonzero(is_loud(seen.T))[:FOUND]
    density = 2 * (distance / 20) ** 2 / np.log(155 / 20) / 0.6
    table = as_stored(log_mass, np.log(distance), ratio, spins, density)
    return table.iloc[found], int(found[-1]) + 1


def simulated(index, scratch):
    rng = np.random.default_rng([1, index])
    truth = {name: rng.uniform(*ends) for name, ends in RANGES.items()}
    Path(scratch, "model.py").write_text(MODEL)
    for number, event in enumerate(events(rng, truth)):
        event.to_csv(f"{scratch}/event{number}.csv", index=False)
    found, drawn = injections(rng)
    found.to_csv(f"{scratch}/injections.csv", index=False)
    gw = {"events": f"{scratch}/event*.csv", "injections": f"{scratch}/injections.csv"}
    gw |= {"population": f"{scratch}/model.py:population", "total_generated": drawn}
    return truth, {"gw": gw}


def fitted(index):
    """The truth's ranks, and the means' distances from it."""
    with tempfile.TemporaryDirectory() as scratch:
        truth, config = simulated(index, scratch)
        config |= {"output": f"{scratch}/out", "shards": 1, "target_ess": 500, "products": False}
        result = shardwise.run(config, progress=False)
    draws = np.column_stack([result.posterior[name].values.ravel() for name in truth])
    off = (draws - list(truth.values())) / draws.std(axis=0)
    spared = off[result.draws["sample_stats"]["variance"].values.ravel() <= 1]
    return {
        "reasons": result.reasons,
        "error": max(result.summary["monte_carlo"]["error"].values()),
        "auto removes": result.summary["monte_carlo"]["cuts"]["max_variance"]["bite"],
        "1 removes": 1 - len(spared) / len(off),
        "ranks": np.mean(off < 0, axis=0).tolist(),
        "off": off.mean(axis=0).tolist(),
        "off under 1": spared.mean(axis=0).tolist() if len(spared) else None,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--catalogues", type=int, default=40)
    parser.add_argument("--keep", type=Path, default=Path("results/gw_recovery.jsonl"))
    arguments = parser.parse_args()
    arguments.keep.parent.mkdir(parents=True, exist_ok=True)
    with arguments.keep.open("a+") as file:
        file.seek(0)
        fits = [json.loads(line) for line in file]
        for index in range(len(fits), arguments.catalogues):
            fits.append(fitted(index))
            print(json.dumps(fits[-1]), file=file, flush=True)
    found = {key: [one[key] for one in fits if one[key] is not None] for key in fits[0]}
    ranks, off, under = (np.transpose(found[key]) for key in ("ranks", "off", "off under 1"))
    print_header(
        "parameter", "in the 50% interval", "in the 90% interval", "p of uniform ranks",
        "bias, sd", "bias under a cut at 1, sd",
    )  # fmt: skip
    chances = []
    for name, own, *both in zip(RANGES, ranks, off, under, strict=True):
        inside = [f"{np.mean(np.abs(own - 0.5) < level / 2):.0%}" for level in (0.5, 0.9)]
        chances += [stats.kstest(own, "uniform").pvalue, stats.ttest_1samp(both[0], 0).pvalue]
        biases = [f"{one.mean():+.2f} ± {stats.sem(one):.2f}" for one in both]
        print_row(name, *inside, f"{chances[-2]:.2f}", *biases)
    inside = [f"{np.mean(np.abs(ranks - 0.5) < level / 2):.0%}" for level in (0.5, 0.9)]
    print_row("all", *inside, "", "", "")
    print(
        f"\n{found['reasons'].count([])} of {len(fits)} runs were trusted. All are counted. The "
        f"default cut removed at most {max(found['auto removes']):.1%}. A cut at 1 would remove "
        f"over a tenth in {np.sum(np.greater(found['1 removes'], 0.1))}, and all in "
        f"{len(fits) - under.shape[1]}, which the last column leaves out. The largest Monte Carlo "
        f"error was {np.median(found['error']):.2f} sd in the median fit."
    )
    return 0 if min(chances) > 0.01 / len(chances) else 1


if __name__ == "__main__":
    sys.exit(main())
