"""The stated Monte Carlo error against the real scatter of the means over independent sets.

python -m benchmarks.gw_error [CASE ...] [--sets N] [--seed N] [--keep FOLDER]

One catalogue is simulated with `sets` times the injections and event samples, and fitted. Those are
then dealt into independent sets. Each set's posterior is that fit's draws, reweighted to the set's
own likelihood, and its error is stated by the code that a run uses. Finished cases are kept.

The case GWTC-3 deals the real events' samples into ten sets, which share all the injections.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np
import xarray as xr

import shardwise
from benchmarks.common import ROOT, print_header, print_row
from shardwise.core.draws import Draws
from shardwise.core.pool import Request
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.io.config.loading import load_config
from shardwise.models.gw.likelihood import layout
from shardwise.models.gw.review import error, inspection
from shardwise.models.kinds import model_of
from shardwise.numerics import weights
from shardwise.pools.worker import LocalPool, Worker
from shardwise.workflow.check import make_plan

NO_PEAK = {"lam": 0.0, "mpp": 34.0, "sigpp": 4.0}
SOFT, HARD = NO_PEAK | {"mmin": 5.0, "mmax": 80.0, "delta_m": 4.0}, NO_PEAK | {"delta_m": 0.0}
# Events; samples of each and found injections in one set; the spin model; fixed parameters.
CASES = {
    "few injections": (40, 200, 1000, "none", SOFT),
    "few samples": (40, 40, 6000, "none", SOFT),
    "hard edges": (40, 200, 4000, "none", HARD),
    "hard edges, few samples": (40, 50, 4000, "none", HARD),
    "default model": (25, 256, 6000, "default", {}),
}
REAL, REAL_SETS, REAL_SAMPLES = "GWTC-3", 10, 100
TOLERANCE = 0.3


def config_of(case, folder, seed, times):
    common = {"output": str(folder), "shards": 1, "target_ess": 4000, "products": False}
    if case == REAL:
        gw = load_config(ROOT / "config/gwtc3.yaml").gw.model_dump(include={"events", "injections"})
        gw |= {"max_samples": times * REAL_SAMPLES, "max_variance": 1000}
        spins = {"mu_chi": 0.3, "sigma_chi": 0.035, "xi_spin": 0.6, "sigma_spin": 1.5}
        return common | {"gw": gw, "priors": spins}
    events, samples, injections, spin, fixed = CASES[case]
    sizes = {"events": events, "samples": times * samples, "injections": times * injections}
    gw = {"simulate": sizes | {"seed": seed, "truth": fixed}, "spin": spin}
    return common | {"gw": gw, "priors": fixed}


def dealt(arrays, sets, events_only):
    """A shard file as that many smaller ones. Its samples are in random order."""
    ends = np.cumsum(arrays["sizes"])[:-1]
    columns = {name: np.split(one, ends) for name, one in arrays.items() if name != "sizes"}
    for index in range(sets):
        own = [slice(index, None, sets)] * len(arrays["sizes"])
        if events_only:
            own[-1] = slice(None)
        yield layout.join(
            [
                {name: parts[at][kept] for name, parts in columns.items()}
                for at, kept in enumerate(own)
            ]
        )


def measure(case, seed, sets, scratch):
    """The parameters; and for each set their means and errors in sd, and the verdict."""
    whole = shardwise.run(config_of(case, scratch / "whole", seed, sets), progress=False)
    with xr.open_dataset(whole.folder / "posterior.nc", group="restart") as fit:
        points = fit["points"].values
        log_proposal = fit["log_target"].values - np.log(fit["weights"].values)
    large, plan = (
        make_plan(Config(**config_of(case, scratch / name, seed, times)))
        for name, times in (("large", sets), ("one", 1))
    )
    for one in (large, plan):
        model_of(one).split()
    model, facts, found = model_of(plan), plan.description.facts, []
    pool, meta = LocalPool(Worker(model, room=0)), storage.load_meta(plan.shard_file(0))
    values = pool.density.prior.reports(points)
    columns = {name: values[name] for name in whole.summary["parameters"]}
    limit = np.array([[one["mean"], one["sd"]] for one in whole.summary["parameters"].values()]).T
    for index, arrays in enumerate(dealt(storage.load(large.shard_file(0))[0], sets, case == REAL)):
        storage.save(plan.shard_file(0), arrays, meta)
        at = pool.evaluate(points)
        log_weights = at.log_target - log_proposal
        shares = weights.normalise(log_weights)
        chosen = weights.resample(np.random.default_rng(index), shares, 1000)
        draws = Draws(points, log_weights, at.log_target, at.values, chosen)
        answers = list(pool.map(Request("inspect", model.question(draws))))
        seen = inspection.gather(plan, model.likelihood.population, draws, answers)
        kept = {name: one[chosen] for name, one in columns.items()}
        outcome = error.assess(facts, model.likelihood, draws, seen, kept)
        means = np.array([shares @ one for one in columns.values()])
        widths = np.array([one.std() for one in kept.values()])
        errors = outcome.summary["monte_carlo"]["from_events" if case == REAL else "error"]
        stated = np.array(list(errors.values()))
        found.append(
            {
                "off": ((means - limit[0]) / limit[1]).tolist(),
                "stated": (stated * widths / limit[1]).tolist(),
                "trusted": not outcome.reasons,
            }
        )
    return {
        "parameters": list(columns),
        "sets": found,
        "edges": whole.summary["monte_carlo"]["hard_edges"],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*CASES, REAL])
    parser.add_argument("--sets", type=int, default=30)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--keep", type=Path, default=Path("results/gw_error"))
    arguments = parser.parse_args()
    arguments.keep.mkdir(parents=True, exist_ok=True)
    print_header(
        "case", "parameter", "scatter", "bias", "stated, rms", "stated, median",
        "stated / scatter", "within 2 errors", "trusted",
    )  # fmt: skip
    ratios, flagged = [], []
    for case in arguments.cases:
        sets = REAL_SETS if case == REAL else arguments.sets
        kept = arguments.keep / f"{case} {sets} {arguments.seed}.json"
        if not kept.exists():
            with tempfile.TemporaryDirectory() as scratch, jax.enable_x64(True):
                found = measure(case, arguments.seed, sets, Path(scratch))
            storage.write_text(kept, json.dumps(found))
        found = json.loads(kept.read_text())
        off, stated, trusted = (
            np.array([one[key] for one in found["sets"]]) for key in ("off", "stated", "trusted")
        )
        for name, real, own in zip(found["parameters"], off.T, stated.T, strict=True):
            scatter, typical = real.std(ddof=1), np.sqrt(np.mean(own**2))
            ratios.append(typical / scatter)
            flagged.append(name in found["edges"])
            name += " (edge)" if flagged[-1] else ""
            figures = scatter, real.mean(), typical, np.median(own), ratios[-1]
            inside = f"{np.mean(np.abs(real) < 2 * own):.0%}"
            print_row(case, name, *(f"{one:.2f}" for one in figures), inside, trusted.sum())
    within = np.abs(np.array(ratios) - 1) <= TOLERANCE
    passed = within | flagged & np.greater(ratios, 1)
    print(
        f"\n{within.sum()} of {len(within)} are within {TOLERANCE:.0%}, and "
        f"{np.sum(passed & ~within)} more are overstated and flagged as edges."
    )
    return 0 if passed.all() else 1


if __name__ == "__main__":
    sys.exit(main())
