"""Random models on random tables: each must be refused or match NumPyro on the whole table.

NumPyro gets the data frame from which the file was written, with its labels as text.
"""

import argparse
import itertools
import re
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
from shardwise import InputError, runtime
from shardwise.io.config.loading import IN_MEMORY, parse_config
from shardwise.models.kinds import model_of
from shardwise.models.sites import unpacked
from shardwise.models.table.predictions.predictor import Predictor
from shardwise.models.table.program import Layout
from shardwise.pools.worker import LocalPool, Worker
from shardwise.workflow.check import make_plan

LABELS = ["low", "medium", "high", "extreme"]
TABLES_PER_MODEL = 4
FAULTS = ("WRONG", "REFUSED A SUM")
MARKERS = ["NA", "", "N/A", "#N/A", "NaN", "<NA>", "null", "None", None]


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


def draw_table(rng, file, size, is_ordered):
    size = min(size, 1500) if file.endswith("xlsx") else size
    rare = pick(rng, [1, 2, 3])
    codes = np.concatenate([[0, 1, 2], rng.integers(3, size=size - 3 - rare), [3] * rare])
    stored_order = is_ordered and file in KEEP_CATEGORIES
    labels = LABELS if is_ordered else sorted(LABELS)
    floats = pick(rng, ["float64", "float32"])
    nullable = [] if file == "rows.nc" else ["Int64"]
    integers = pick(rng, ["int64", "int32", "int8", "uint8", *nullable])
    dose = rng.choice([1, 2, 5], size, p=pick(rng, [[0.3, 0.3, 0.4], [0.005, 0.005, 0.99]]))
    table = pd.DataFrame(
        {  # multiples of 1/64 are the same in every type and format
            "x": (rng.integers(1, 200, size) / 64).astype(floats),
            "y": np.append(np.round(rng.normal(size=size - 1) * 64) / 64, 60).astype(floats),
            "k": pd.array(rng.poisson(3, size), integers),
            "g": pd.Categorical.from_codes(codes, labels, ordered=stored_order),
            "dose": pd.array(dose, integers if size % 20 else floats),
            "flag": rng.random(size) < pick(rng, [0.5, 0.01]),
            "arm": np.resize(["drug", "placebo", "both", "placebo", "drug"], size),
            "smoker": np.resize(["yes", "no", "no"], size),
            "ill": rng.random(size) < 0.5,
            "event": rng.integers(2, size=size),
            "treated": rng.random(size) < 0.5,
            "batch": rng.integers(parts.LEVELS, size=size).astype(floats),
            "width": np.full(size, 2.5),
        }
    )
    by = pick(rng, [None, "g", "dose", "y", "flag"])
    shuffled = table.iloc[rng.permutation(size)]
    return (shuffled.sort_values(by, kind="stable") if by else shuffled).reset_index(drop=True)


def with_a_marker(rng, table):
    """The row that is added has no label, and so NumPyro's answer is that of the others."""
    return table.sample(1, random_state=rng).assign(arm=pick(rng, MARKERS)), "missing|empty"


def with_totals(rng, table):
    sums = table[["x", "y", "k", "dose", "event", "batch", "width"]].astype(float).sum()
    arm = pick(rng, ["Total", "All", "drug"])
    return table[:1].assign(**sums.round(pick(rng, [1, 6])), arm=arm), "total"


def with_a_twin(rng, table):
    return table[:1].assign(arm=pick(rng, ["Drug", "PLACEBO", "bo th"])), "letter case"


def blemished(rng, table):
    """The table as it is saved, and words that a refusal must hold if it has a row too many."""
    if rng.random() > 0.25:
        return table, ""
    row, cause = pick(rng, [with_a_marker, with_totals, with_a_twin])(rng, table)
    at = pick(rng, [0, rng.integers(len(table)), len(table)])
    return pd.concat([table[:at], row, table[at:]], ignore_index=True), cause


def draw_model(rng):
    """The names of its parts, and their kinds. About half of the models are true sums."""

    def part(options):
        sums = [name for name, (kind, _) in options.items() if kind == parts.SUM]
        return pick(rng, options if rng.random() < 0.25 else sums)

    prior, covariate, effect = map(part, (parts.PRIORS, parts.COVARIATES, parts.EFFECTS))
    term = pick(rng, parts.LABEL_TERMS)
    likelihoods = [part(parts.LIKELIHOODS)]
    more = pick(rng, ["enumerated", "subset", "tail"])
    if rng.random() < 0.25 and more not in likelihoods:
        likelihoods.append(more)
    kinds = {parts.PRIORS[prior][0], parts.COVARIATES[covariate][0], parts.LABEL_TERMS[term][0]}
    kinds |= {parts.LIKELIHOODS[name][0] for name in likelihoods}
    decorator = part(parts.DECORATORS)
    if decorator == "scope" and "enumerated" in likelihoods:  # which NumPyro cannot evaluate
        decorator = "none"
    return (prior, covariate, term, effect, likelihoods, decorator), kinds


def arguments_of(table):
    data = {name: table[name].to_numpy(float) for name in ("x", "y", "dose", "width")}
    data |= {name: table[name].to_numpy(int) for name in ("k", "batch", "treated", "event")}
    data |= {name: table[name].to_numpy() for name in ("flag", "ill", "arm", "smoker")}
    return data | {"g": table.g.cat.codes.to_numpy(int)}


def numpyros_density(model, table, layout):
    data = arguments_of(table)

    def density(x):
        free, jacobians = unpacked(layout.free, x), []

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


def predict_case(rng, model, table, plan, values, folder, *, is_sum):
    """On some of the table's rows, of which one column may be absent or have a gap."""
    picked = table.sample(min(len(table), 12), random_state=rng)
    rows = picked.reset_index(drop=True)
    spoilt, given = pick(rng, [None, "y", "x", "k", "arm", "g", "dose"]), rows.astype(object)
    if spoilt and rng.random() < 0.5:
        given = given.drop(columns=spoilt)
    elif spoilt:
        given.loc[rng.integers(len(rows)), spoilt] = pick(rng, [None, "NA"])
    given.to_csv(folder / "new.csv", index=False)
    placed = handlers.substitute(handlers.seed(model, 0), values)
    # A model that is no sum was fitted with what the whole table holds, such as a rare level.
    trace = handlers.trace(placed).get_trace(**arguments_of(rows if is_sum else table))
    [site] = (name for name in trace if name.endswith("mean"))
    recipe = plan.description.summary["prediction"]
    draws = {name: np.asarray(one)[None] for name, one in values.items()}
    try:
        found = next(Predictor(model, recipe, draws, [str(folder / "new.csv")], 1).pieces([site]))
    except InputError as error:
        is_fair = spoilt not in (None, "y") and f"column '{spoilt}'" in str(error)
        is_fair |= not is_sum and bool(re.search("comes out otherwise|ties the rows", str(error)))
        return "prediction refused" if is_fair else "REFUSED A SUM", f"{spoilt}: {error}"
    expected = np.asarray(trace[site]["value"])[slice(None) if is_sum else picked.index]
    matches = np.allclose(found[site][0], expected, rtol=1e-9, atol=1e-9)
    return "predicted" if matches else "WRONG", f"the prediction, with {spoilt} spoilt"


def run_case(seed, folder):
    """What came of one seed, and a description of the case."""
    shared, rng = model_rng(seed), np.random.default_rng(seed)
    names, kinds = draw_model(shared)
    size = shared.choice([9, 60, 450, 1500, 70_000], p=[0.05, 0.35, 0.35, 0.24, 0.01])
    model, file, is_ordered = parts.compose(*names), pick(rng, FORMATS), rng.random() < 0.5
    table = draw_table(rng, file, size, is_ordered)
    saved, cause = blemished(rng, table)
    FORMATS[file](saved, folder / file)
    dealing = pick(rng, [{}, {}, {"stratify_by": "g"}, {"group_by": "g"}])
    settings = {"data": file, "shards": pick(rng, [2, 3])} | dealing
    if is_ordered and file not in KEEP_CATEGORIES:
        settings["arguments"] = {"g": {"codes": "g", "order": LABELS}}
    case = f"seed {seed}: {names}, {len(table)} rows, {settings} {cause}"
    settings["effects"] = {"method": "global"}  # so that the points are NumPyro's own
    config = parse_config({"output": "out", "model": IN_MEMORY} | settings, folder, "the case")
    allows = {parts.SUM: True, parts.BY_GROUP: "group_by" in dealing, parts.RANKS: is_ordered}
    allowed = {kind for kind, is_allowed in allows.items() if is_allowed}
    try:
        plan = make_plan(config, {"model": model})
    except InputError as error:
        if cause and re.search(cause, str(error)):
            return "file refused", case
        return "REFUSED A SUM" if kinds <= allowed else "model refused", f"{case}: {error}"
    if kinds & {parts.RANKS, parts.MISUSE} - allowed:
        return "WRONG", f"{case}: it was accepted"

    kind = model_of(plan)
    kind.split()
    with jax.enable_x64(True):
        pool = LocalPool(Worker(kind, plan.shards))
        reference = numpyros_density(model, table, Layout(**plan.description.facts["layout"]))
        points = rng.normal(0, 0.7, (2, plan.description.space.dimension))
        ours, theirs = pool.evaluate(points).uncut, list(map(reference, points))
        if not (np.isfinite(theirs).all() and np.allclose(ours, theirs, rtol=1e-9, atol=1e-7)):
            return "WRONG", f"{case}: {np.array(ours)}, {np.array(theirs)}"
        if rng.random() < 0.5:
            return "matched", case
        values, is_sum = pool.density.prior.constrain(points[0]), kinds <= allowed
        outcome, told = predict_case(rng, model, table, plan, values, folder, is_sum=is_sum)
    return outcome, f"{case}: {told}"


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
    columns = [
        "matched",
        "predicted",
        "prediction refused",
        "model refused",
        "file refused",
        *FAULTS,
    ]
    print_header("cases", *map(str.lower, columns))
    print_row(options.cases, *(outcomes[name] for name in columns))


if __name__ == "__main__":
    main()
