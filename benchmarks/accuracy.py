"""Consensus beside refined on the targets that break published merges. Prints a table.

python -m benchmarks.accuracy [ROW ...] [--seeds 10]
"""

import argparse
import sys
import time
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy import special

import shardwise
from benchmarks import models, truths
from benchmarks.common import data_folder, moment_errors, print_header, print_row
from shardwise.models.outcome import scalar_columns


@dataclass
class Row:
    consensus: str
    refined: str
    passed: bool
    results: list


def fit(model, data, **settings):
    return shardwise.fit(model, data, **{"shards": 10, "progress": False} | settings)


def columns(result, group="posterior"):
    return scalar_columns(result.draws[group].to_dataset())


def theta(result, group):
    return result.draws[group]["theta"].values[0]


def four_modes_case(seed, centre=0.0, **settings):
    rng = np.random.default_rng(seed)
    y = rng.normal(0, 0.25, 1000)  # both components have mean P(0.6) = 0
    settings = {"target_ess": 20_000, "arguments": {"centre": {"value": centre}}} | settings
    return fit(models.four_modes, {"y": y}, seed=seed, **settings), truths.four_modes_grid(
        y, centre
    )


def warped_case(seed):
    y = 0.5 + 2**0.5 * np.random.default_rng(seed).standard_t(5, 1000)
    return fit(models.warped, {"y": y}, seed=seed, target_ess=20_000), truths.warped_grid(y)


def by_mmtv(case, bound, seeds):
    results, distances = [], []
    for seed in range(1, seeds + 1):
        result, grid = case(seed)
        refined = theta(result, "posterior")
        perfect = grid.draws(np.random.default_rng(seed), len(refined))
        distances.append([grid.mmtv(d) for d in (theta(result, "consensus"), refined, perfect)])
        results.append(result)
    before, after, floor = np.mean(distances, axis=0)
    return Row(
        f"MMTV {before:.3f}", f"MMTV {after:.4f} (perfect: {floor:.4f})", after < bound, results
    )


def unequal_modes(seeds):
    results, errors = [], []
    for seed in range(1, seeds + 1):
        result, grid = four_modes_case(seed, centre=0.05)
        found = [truths.quadrant_fractions(theta(result, g)) for g in ("consensus", "posterior")]
        errors.append(np.abs(found - grid.quadrant_masses()).max(axis=1))
        results.append(result)
    before, after = np.max(errors, axis=0)
    return Row(f"mass off by {before:.3f}", f"mass off by {after:.3f}", after < 0.02, results)


def rare(model, counts, seeds):
    marginals, log_evidence = truths.dirichlet_answer(counts)
    names = ["p"] if len(counts) == 2 else ["p[0]", "p[1]", "p[2]"]
    truth = dict(zip(names, marginals[-len(names) :], strict=True))
    result = fit(getattr(models, model), {"y": np.repeat(np.arange(len(counts)), counts)})
    before, after = (moment_errors(columns(result, g), truth) for g in ("consensus", "posterior"))
    s = result.summary
    off = (s["log_evidence"] - log_evidence) / s["log_evidence_error"]
    # Four standard errors. Resampling at most doubles the variance of an estimate.
    passed = max(after) < 4 * np.sqrt(2 / s["ess"]) and abs(off) < 4
    return Row(describe(before), f"{describe(after)}, evidence {off:+.1f} errors", passed, [result])


def describe(errors):
    return f"mean {errors[0]:.3f} sd, sd {errors[1]:.1%}"


def against(result, reference):
    merged = columns(result, "consensus")  # which lacks the effects that stay on their shards
    before = moment_errors(merged, {name: one for name, one in reference.items() if name in merged})
    after = moment_errors(columns(result, "posterior"), reference)
    return Row(describe(before), describe(after), after[0] < 0.1 and after[1] < 0.1, [result])


def against_nuts(model, data, draws=20_000, **settings):
    return against(fit(model, data, **settings), truths.full_data_nuts(model, data, draws))


def rare_covariate(seeds):
    rng = np.random.default_rng(1)
    X = (rng.random((10_000, 5)) < [1, 0.2, 0.3, 0.5, 0.01]).astype(float)
    y = rng.random(10_000) < special.expit(X @ [-3, 1.2, -0.5, 0.8, 3])
    return against_nuts(models.logistic, {"X": X, "y": y.astype(int)}, 10_000)


def wide_logistic(seeds):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(10_000, 100))
    y = rng.random(10_000) < special.expit(X @ rng.normal(0, 0.2, 100))
    return against_nuts(models.logistic, {"X": X, "y": y.astype(int)}, 8000)


def hierarchical(model, seeds, **settings):
    rng = np.random.default_rng(3)
    group, x = rng.integers(50, size=2000), rng.normal(size=2000)
    y = rng.normal(rng.normal(1, 0.5, 50)[group] + 2 * x, 1)
    return against_nuts(getattr(models, model), {"group": group, "x": x, "y": y}, **settings)


def population(seeds):
    rng = np.random.default_rng(4)
    group = np.repeat(np.arange(200), rng.integers(2, 21, 200))
    y = (rng.random(len(group)) < special.expit(rng.normal(-0.5, 1, 200))[group]).astype(int)
    data = {"group": group, "y": y}
    result = fit(
        models.one_group, data, mode="each", group_by="group", population=models.population
    )
    return against(result, truths.full_data_nuts(models.all_groups, data, sites=["mu", "tau"]))


def posteriordb(name, seeds):
    folder = data_folder() / "posteriordb"
    table = pd.read_csv(folder / f"{name}.csv").filter(like="X")
    arguments = {"X": {"columns": "X*"}} if table.size else {}
    if name == "diamonds":
        arguments["means"] = {"value": table.mean().to_numpy()}
    result = fit(getattr(models, name), folder / f"{name}.csv", shards=4, arguments=arguments)
    stan = pd.read_csv(folder / f"{name}_reference_draws.csv.gz")
    from_zero = stan.columns.str.replace(r"\d+(?=\])", lambda m: str(int(m[0]) - 1), regex=True)
    return against(result, dict(zip(from_zero, stan.to_numpy().T, strict=True)))


ROWS = {
    "four_modes": partial(by_mmtv, four_modes_case, 0.034),
    "unequal_modes": unequal_modes,
    "warped": partial(by_mmtv, warped_case, 0.015),
    "rare_bernoulli": partial(rare, "rare_bernoulli", [997, 3]),
    "rare_categorical": partial(rare, "rare_categorical", [995, 3, 2]),
    "rare_covariate": rare_covariate,
    **{
        name: partial(posteriordb, name)
        for name in ("diamonds", "earnings", "gauss_mix", "correlated_regression")
    },
    "logistic_100": wide_logistic,
    "hierarchical_50": partial(hierarchical, "hierarchical"),
    "hierarchical_50_non_centred": partial(hierarchical, "hierarchical_non_centred"),
    "population_200": population,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", default=list(ROWS), help=", ".join(ROWS))
    parser.add_argument("--seeds", type=int, default=10)
    arguments = parser.parse_args()
    print_header("target", "consensus", "refined", "within bounds", "trusted", "rounds", "seconds")
    all_good = True
    for name in arguments.rows:
        start = time.perf_counter()
        row = ROWS[name](arguments.seeds)
        trusted = sum(result.trusted for result in row.results)
        rounds = np.mean([result.summary["rounds"] for result in row.results])
        print_row(
            name, row.consensus, row.refined, "yes" if row.passed else "NO",
            f"{trusted}/{len(row.results)}", f"{rounds:.3g}", f"{time.perf_counter() - start:.0f}",
        )  # fmt: skip
        for result in row.results:
            if not result.trusted:
                print(result, file=sys.stderr)
        all_good &= row.passed and trusted == len(row.results)
    return 0 if all_good else 1


if __name__ == "__main__":
    sys.exit(main())
