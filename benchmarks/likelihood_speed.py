"""Time the GWTC-3 likelihood and its gradient beside jitted gwpopulation, on one core.

Both run in this process, at the same precision, on the same 100 points, after compilation.
Each side is timed one point at a time and in batches, and credited with its better figure.
"""

import argparse
import os
import tempfile
import time

from benchmarks.common import ROOT, data_folder, print_header, print_row

VALUES = 109_969
MODELS = {
    "mass": [
        "power_law_peak", "truncated_power_law", "broken_power_law", "multi_peak",
        "broken_power_law_two_peaks", "power_law_spline", "fullpop",
    ],
    "spin": ["truncated_normal", "chi_eff", "chi_eff_chi_p", "none", "chi_eff_q_linear"],
    "redshift": ["madau_dickinson"],
    "population": [f"{ROOT}/benchmarks/plain_populations.py:power_law_peak"],
}  # fmt: skip


def seconds_per_point(function, points, batch, budget=3.0):
    """The best of several passes. `batch=None` passes one point at a time."""
    import jax

    count = len(next(iter(points.values())))
    starts = range(0, count - (batch or 1) + 1, batch or 1)
    pieces = [
        jax.device_put({n: v[i : i + batch] if batch else v[i] for n, v in points.items()})
        for i in starts
    ][:8]
    jax.block_until_ready(function(pieces[0]))
    best, deadline = float("inf"), time.perf_counter() + budget
    while time.perf_counter() < deadline:
        start = time.perf_counter()
        for piece in pieces:
            jax.block_until_ready(function(piece))
        best = min(best, (time.perf_counter() - start) / len(pieces) / (batch or 1))
    return best


def unsharded(**changes):
    """The GWTC-3 likelihood, and all the data as one shard."""
    import jax

    from shardwise.io import storage
    from shardwise.io.config.loading import load_config
    from shardwise.models.kinds import model_of
    from shardwise.workflow.check import make_plan

    config = load_config(ROOT / "config/gwtc3.yaml")
    settings = config.gw.model_copy(update=changes)
    with tempfile.TemporaryDirectory() as scratch:
        plan = make_plan(config.model_copy(update={"shards": 1, "gw": settings, "output": scratch}))
        model_of(plan).split()
        likelihood = model_of(plan).likelihood
        return likelihood, jax.device_put(likelihood.load(*storage.load(plan.shard_file(0))))


def values_at(likelihood, points, shard):
    term = likelihood.detections
    return term.log_likelihood(term.statistics(term.prepare(points), shard))


def ours(likelihood, shard):
    import jax

    def batched(points, shard):
        return values_at(likelihood, points, shard)["log_likelihood"]

    def single(point, shard):
        return batched(jax.tree.map(lambda value: value[None], point), shard)[0]

    def bound(function):
        compiled = jax.jit(function)
        return lambda points: compiled(points, shard)

    summed = jax.grad(lambda points, shard: batched(points, shard).sum())
    return {
        "value": {None: bound(single), 32: bound(batched)},
        "gradient": {None: bound(jax.value_and_grad(single)), 32: bound(summed)},
    }


def peer():
    import jax

    from benchmarks.peer_gwpopulation import likelihood

    both = likelihood(data_folder())
    functions = {"value": lambda point: both(point)[0]}
    functions["gradient"] = jax.value_and_grad(functions["value"])
    return {name: {None: jax.jit(f), 4: jax.jit(jax.vmap(f))} for name, f in functions.items()}


def machine_limits():
    """One core's nanoseconds per float32 exponential in cache, and its GB/s from memory."""
    import jax
    import jax.numpy as jnp
    import numpy as np

    from shardwise.program.fastmath import exp

    found = []
    for function in (jnp.exp, exp):
        repeated = jax.jit(
            lambda p, f=function: jax.lax.fori_loop(0, 100, lambda _, x: f(-x), p["x"])
        )
        found.append(1e7 * seconds_per_point(repeated, {"x": np.ones(2**14, np.float32)}, 2**14, 1))
    large = {"x": np.ones(2**26, np.float32)}
    return *found, 4e-9 / seconds_per_point(jax.jit(lambda p: p["x"].sum()), large, 2**26, 1)


def every_model():
    """Each model in place of the default one of its kind, at points from its prior."""
    import jax
    import numpy as np

    jax.config.update("jax_enable_x64", True)
    print_header("model", "ns per sample", "gradient, in values")
    for key, names in MODELS.items():
        for name in names:
            chosen = {key: [name] if key == "spin" else name}
            likelihood, shard = unsharded(**chosen, max_variance=1e6)
            density, axes = likelihood.density, likelihood.population.prior.axes
            x = np.random.default_rng(0).normal(size=(4096, len(axes)))
            points = density.constrain(x[np.isfinite(density.prior.log_densities(x))])
            own = ours(likelihood, shard)
            seconds = [seconds_per_point(own[kind][32], points, 32, 1.5) for kind in own]
            cells = f"{seconds[0] * 1e9 / VALUES:.1f}", f"{seconds[1] / seconds[0]:.1f}"
            print_row(f"`{key}: {name.rpartition('/')[2]}`", *cells)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", choices=["float32", "float64"], default="float32")
    parser.add_argument("--models", action="store_true", help="time ours for every built-in model")
    arguments = parser.parse_args()
    precision = arguments.precision
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    if arguments.models:
        every_model()
        return
    import jax
    import pandas as pd

    table = pd.read_csv(data_folder() / "gw/gwpopulation_at_100_draws.csv")
    points = {name: table[name].to_numpy() for name in table if "gwpopulation" not in name}
    times = {}
    for name, double, build in [
        (
            "shardwise",
            True,
            lambda: ours(*unsharded(precision=precision)),
        ),  # float64 there is for the sums only
        ("gwpopulation", precision == "float64", peer),
    ]:
        jax.config.update("jax_enable_x64", double)
        for kind, variants in build().items():
            times[name, kind] = [seconds_per_point(f, points, n) for n, f in variants.items()]

    print_header(
        f"{precision}, ms per point",
        *(
            f"{name}, {how}"
            for name in ("gwpopulation", "shardwise")
            for how in ("single", "batch")
        ),
        "speed-up",
    )
    for kind in ("value", "gradient"):
        theirs, own = times["gwpopulation", kind], times["shardwise", kind]
        cells = [f"{1000 * seconds:.3g}" for seconds in (*theirs, *own)]
        print_row(kind, *cells, f"{min(theirs) / min(own):.0f}×")
    print(f"\nOurs takes {min(times['shardwise', 'value']) * 1e9 / VALUES:.2f} ns per sample.")
    print(
        "XLA's exponential takes {:.2f} ns and ours {:.2f}. Memory gives {:.0f} GB/s.".format(
            *machine_limits()
        )
    )


if __name__ == "__main__":
    main()
