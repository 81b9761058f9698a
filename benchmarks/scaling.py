"""How cost grows with the number of events and of shards, on simulated catalogues."""

import argparse
import sys
import tempfile
import time
from itertools import islice
from pathlib import Path

import h5py
import numpy as np
import xarray as xr
import yaml

import shardwise
from benchmarks import harness
from benchmarks.common import moment_errors, print_header, print_row
from shardwise.config import GravitationalWaves
from shardwise.gw import simulate
from shardwise.model.outcome import scalar_columns

SAMPLES, INJECTIONS_PER_EVENT = 2000, 400
# With 400, the verdict on 1,000 events asks for eight times as many.
INJECTIONS_TO_TRUST = 3200


def config_for(events, samples=SAMPLES, injections=INJECTIONS_PER_EVENT, **settings):
    """The variance of the likelihood's level grows with the catalogue, so the cut must too."""
    sizes = {"events": events, "samples": samples, "injections": injections * events}
    cut = events * (0.015 + 10 / samples)
    return {"output": "out", "gw": {"simulate": sizes, "max_variance": cut}} | settings


def written(folder, config):
    folder.mkdir(exist_ok=True)
    (folder / "config.yaml").write_text(yaml.safe_dump(config))
    return folder


def report(name, result):
    s = result.summary
    ranks = [float((result.posterior[name] < truth).mean()) for name, truth in s["truth"].items()]
    shift = max(half["shift"] for half in s["monte_carlo"]["halves"].values())
    print_row(
        name, s["shards"], s["trusted"], s["rounds"], f"{s['likelihood_evaluations']:,}",
        f"{s['ess']:,.0f}", f"{s['cpu_seconds']:.0f}", f"{s['peak_memory_mb']:.0f}", f"{shift:.2f}",
        f"{np.sum(np.abs(np.array(ranks) - 0.5) < 0.45)} of {len(ranks)}",
        f"{min(ranks):.3f} to {max(ranks):.3f}",
    )  # fmt: skip
    print(
        s["cpu_seconds_by_stage"],
        [round(h["ess"]) for h in s["round_history"]],
        s["reasons"],
        file=sys.stderr,
    )


def header():
    print_header(
        "run", "shards", "trusted", "rounds", "evaluations", "ESS", "CPU s", "peak MB",
        "shift by halves, sd", "truths in the 90% interval", "ranks of the truths",
    )  # fmt: skip


def events(scratch):
    header()
    for count in (1000, 100):
        folder = written(scratch / str(count), config_for(count, injections=INJECTIONS_TO_TRUST))
        process = harness.start("run", "config.yaml", cwd=folder)
        assert process.wait() in (0, 3), process.stdout.read()
        report(f"{count:,} events × {SAMPLES:,} samples", shardwise.load(folder / "out"))


def shards(scratch):
    header()
    results = []
    for count in (4, 64):
        output = str(scratch / f"{count}-shards")
        config = config_for(1000, samples=500, shards=count, output=output)
        results.append(shardwise.run(config, progress=False))
        report("1,000 events × 500 samples", results[-1])
    mean, sd = moment_errors(*(scalar_columns(result.posterior) for result in results))
    print(f"\nThe means differ by at most {mean:.3f} sd, and the sds by {sd:.1%}.")


def write_catalogues(folder, count):
    """As netCDF files of 500 events. The larger set of injections repeats the smaller."""
    settings = GravitationalWaves(**config_for(count)["gw"])
    stream = simulate.events(settings)
    for index in range(count // 500):
        part = dict(islice(stream, 500))
        columns = list(next(iter(part.values())))
        variables = {
            n: (("param", "sample"), np.array(list(e.values()), np.float32))
            for n, e in part.items()
        }
        xr.Dataset(variables, {"param": columns}).to_netcdf(
            folder / f"events-{index}.nc", engine="scipy"
        )
    pieces = list(simulate.injections(GravitationalWaves(**config_for(1000)["gw"])))
    for blocks in (1, count // 1000):
        with h5py.File(folder / f"injections-{1000 * blocks}.h5", "w") as file:
            file.update(
                {n: np.concatenate([p.found[n] for p in pieces] * blocks) for n in pieces[0].found}
            )
            file["total_generated"] = blocks * pieces[-1].generated


def large(scratch, count=10_000):
    """Up to the end of one small round."""
    write_catalogues(scratch, count)
    print_header("events", "shards", "peak MB", "CPU s by stage")
    for size in (1000, count):
        files = [f"../events-{index}.nc" for index in range(size // 500)]
        gw = {"events": files, "injections": f"../injections-{size}.h5", "max_variance": size}
        config = {"output": "out", "gw": gw, "draws_per_round": 500, "max_rounds": 1}
        folder = written(scratch / f"large-{size}", config)
        process = harness.start("run", "config.yaml", cwd=folder)
        assert process.wait() == 3, process.stdout.read()
        s = shardwise.load(folder / "out").summary
        stages = {name: round(one) for name, one in s["cpu_seconds_by_stage"].items()}
        print_row(f"{size:,}", s["shards"], f"{s['peak_memory_mb']:.0f}", stages)


def main():
    parts = {part.__name__: part for part in (events, shards, large)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), help=", ".join(parts))
    with tempfile.TemporaryDirectory() as scratch:
        for name in parser.parse_args().parts:
            began = time.perf_counter()
            parts[name](Path(scratch))
            print(f"({name}: {time.perf_counter() - began:.0f} s)\n", flush=True)


if __name__ == "__main__":
    main()
