"""Random models on random tables: each must be refused or match NumPyro on the whole table."""

import argparse
import itertools
import tempfile
from collections import Counter
from pathlib import Path

import jax
import numpy as np
import pandas as pd
from numpyro import handlers
from numpyro.contrib import funsor
from numpyro.distributions.transforms import biject_to
from numpyro.infer.util import log_density

from benchmarks import composed_models as parts
from benchmarks.common import print_header, print_row
from shardwise import InputError, runtime, storage
from shardwise.config.loading import IN_MEMORY, parse_config
from shardwise.kinds import model_of
from shardwise.runs.check import make_plan

LABELS = ["low", "medium", "high", "extreme"]
TABLES_PER_MODEL = 4
FAULTS = ("WRONG", "REFUSED A SUM")


def in_two_files(table, path):
    path.mkdir()
    table[:7].to_parquet(path / "part-0.parquet")
    table[7:].to_parquet(path / "part-1.parquet")


FORMATS = {
    "rows.csv": lambda table, path: table.to_csv(path, index=False),
    "rows.tsv": lambda table, path: table.to_csv(path, sep="\t"),
    "rows.txt": lambda table, path: table.to_csv(path, sep=";", decimal=",", index=False),
    "rows.csv.gz": lambda table, path: table.to_csv(path, index=False),
    "rows.xlsx": lambda table, path: table.to_excel(path, index=False),
    "rows.nc": lambda table, path: table.astype({"g": object}).to_xarray().to_netcdf(path),
    "rows.parquet": pd.DataFrame.to_parquet,
    "rows.feather": pd.DataFrame.to_feather,
    "parquet": in_two_files,
}
KEEP_CATEGORIES = ("rows.parquet", "rows.feather", "parquet")


def pick(rng, options):
    return list(options)[rng.integers(len(options))]


def draw_table(rng, file, size):
    size = min(size, 1500) if file.endswith("xlsx") else size
    rare = pick(rng, [1, 2, 3])
    codes = np.concatenate([[0, 1, 2], rng.integers(3, size=size - 3 - rare), [3] * rare])
    stored_order = file in KEEP_CATEGORIES and rng.random() < 0.5
    labels = LABELS if stored_order else sorted(LABELS)
    floats = pick(rng, ["float64", "float32"])
    integers = pick(rng, ["int64", "int32", "int8", "uint8", *["Int64"] * (file != "rows.nc")])
    dose = rng.choice([1, 2, 5], size, p=pick(rng, [[0.3, 0.3, 0.4], [0.005, 0.005, 0.99]]))
    table = pd.DataFrame(
        {  # multiples of 1/64 are the same in every type and format
            "x": (rng.integers(1, 200, size) / 64).astype(floats),
            "y": np.append(np.round(rng.normal(size=size - 1) * 64) / 64, 60).astype(floats),
            "k": pd.array(rng.poisson(3, size), integers),
            "g": pd.Categorical.from_codes(codes, labels, ordered=stored_order),
            "dose": pd.array(dose, integers if size % 20 else floats),
            "flag": rng.random(size) < pick(rng, [0.5, 0.01]),
            "treated": rng.random(size) < 0.5,
            "batch": rng.integers(parts.LEVELS, size=size).astype(floats),
            "width": np.full(size, 2.5),
        }
    )
    by = pick(rng, [None, "g", "dose", "y", "flag"])
    shuffled = table.iloc[rng.permutation(size)]
    return (shuffled.sort_values(by, kind="stable") if by else shuffled).reset_index(drop=True)


def draw_model(rng):
    """The names of its parts, and their kinds. About half of the models are true sums."""

    def part(options):
        sums = [name for name, (kind, _) in options.items() if kind == parts.SUM]
        return pick(rng, options if rng.random() < 0.4 else sums)

    prior, covariate, effect = map(part, (parts.PRIORS, parts.COVARIATES, parts.EFFECTS))
    likelihoods = [part(parts.LIKELIHOODS)]
    more = pick(rng, ["enumerated", "subset", "tail"])
    if rng.random() < 0.25 and more not in likelihoods:
        likelihoods.append(more)
    kinds = {parts.PRIORS[prior][0], parts.COVARIATES[covariate][0]}
    kinds |= {parts.LIKELIHOODS[name][0] for name in likelihoods}
    decorator = part(parts.DECORATORS)
    if decorator == "scope" and "enumerated" in likelihoods:  # which NumPyro cannot evaluate
        decorator = "none"
    return (prior, covariate, effect, likelihoods, decorator), kinds


def numpyros_density(model, table, layout):
    data = {name: table[name].to_numpy(float) for name in ("x", "y", "dose", "width")}
    data |= {name: table[name].to_numpy(int) for name in ("k", "batch", "treated")}
    data |= {"flag": table.flag.to_numpy(), "g": table.g.cat.codes.to_numpy(int)}

    def density(x):
        free, jacobians = layout.unpack(x), []

        def value(site):
            if site["name"] in free:
                transform, given = biject_to(site["fn"].support), free[site["name"]]
                jacobians.append(transform.log_abs_det_jacobian(given, transform(given)).sum())
                return transform(given)
            return None

        placed = handlers.substitute(handlers.seed(model, 0), substitute_fn=value)
        if layout.discrete:
            summed = funsor.enum(funsor.config_enumerate(placed), -2)
            return funsor.log_density(summed, (), data, {})[0] + sum(jacobians)
        return log_density(placed, (), data, {})[0] + sum(jacobians)

    return density


def model_rng(seed):
    return np.random.default_rng([1, seed // TABLES_PER_MODEL])


def run_case(seed, folder):
    """What came of one seed, and a description of the case."""
    shared, rng = model_rng(seed), np.random.default_rng(seed)
    names, kinds = draw_model(shared)
    size = shared.choice([9, 60, 450, 1500, 70_000], p=[0.05, 0.3, 0.3, 0.33, 0.02])
    model, file = parts.compose(*names), pick(rng, FORMATS)
    table = draw_table(rng, file, size)
    FORMATS[file](table, folder / file)
    dealing = pick(rng, [{}, {}, {"stratify_by": "g"}, {"group_by": "g"}])
    settings = {"data": file, "shards": pick(rng, [2, 3])} | dealing
    case = f"seed {seed}: {names}, {len(table)} rows, {settings}"
    config = parse_config({"output": "out", "model": IN_MEMORY} | settings, folder, "the case")
    try:
        plan = make_plan(config, {"model": model})
    except InputError as error:
        is_sum = kinds <= {parts.SUM, *[parts.BY_GROUP] * ("group_by" in dealing)}
        return "REFUSED A SUM" if is_sum else "refused", f"{case}: {error}"

    kind = model_of(plan)
    kind.split()
    with jax.enable_x64(True):
        density = kind.density()
        shards = [density.load(*storage.load(plan.shard_file(k))) for k in range(plan.shards)]
        reference = numpyros_density(model, table, density.program.layout)
        points = rng.normal(0, 0.7, (2, plan.description.space.dimension))
        ours = [
            density.log_prior(x)
            + sum(density.smooth_log_likelihood(density.constrain(x), one) for one in shards)
            for x in points
        ]
        theirs = list(map(reference, points))
    matches = np.isfinite(theirs).all() and np.allclose(ours, theirs, rtol=1e-9, atol=1e-7)
    return "matched" if matches else "WRONG", f"{case}: {np.array(ours)}, {np.array(theirs)}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=4000, help="the first seed")
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--no-numpy", action="store_true", help="skip models that call NumPy")
    options = parser.parse_args()
    runtime.collect_rarely()
    jax.config.update("jax_disable_most_optimizations", True)
    outcomes = Counter()
    seeds = itertools.count(options.first)
    if options.no_numpy:
        seeds = (one for one in seeds if not parts.calls_numpy(*draw_model(model_rng(one))[0]))
    for seed in itertools.islice(seeds, options.cases):
        with tempfile.TemporaryDirectory() as scratch:
            outcome, case = run_case(seed, Path(scratch))
        outcomes[outcome] += 1
        if outcome in FAULTS:
            print(outcome, case, flush=True)
        if outcomes.total() % 50 == 0:
            print(dict(outcomes), flush=True)
    columns = ["matched", "refused", *FAULTS]
    print_header("cases", *map(str.lower, columns))
    print_row(options.cases, *(outcomes[name] for name in columns))


if __name__ == "__main__":
    main()
