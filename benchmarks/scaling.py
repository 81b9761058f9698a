"""How cost grows with the number of events and of shards, on simulated catalogues."""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import yaml

import shardwise
from benchmarks import harness
from benchmarks.common import moment_errors, print_header, print_row
from shardwise.models.outcome import scalar_columns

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
    shift = max(s["monte_carlo"]["error"].values())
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
        "Monte Carlo error, sd", "truths in the 90% interval", "ranks of the truths",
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


def large(scratch, count=10_000, samples=500, injections=800):
    """Over two nodes of the test cluster. It needs what the Slurm tests do."""
    cluster = {"tasks": 2, "cores": 1, "memory_mb": 5000}  # which one node cannot hold twice
    config = config_for(count, samples, injections, shards=8, cluster=cluster)
    script = "shardwise run config.yaml --profile slurm"
    status, output = harness.on_slurm(written(scratch / "large", config), script, seconds=None)
    assert status in (0, 3), output
    result = shardwise.load(scratch / "large/out")
    header()
    report(f"{count:,} events × {samples} samples", result)
    print(f"\n{result.summary['tasks']}\n")
    by_stage = result.summary["cpu_seconds_by_stage"]
    shared = sum(by_stage[stage] for stage in ("sample", "evaluate", "inspect"))
    break_even(shared / count / (samples + injections) * (SAMPLES + INJECTIONS_TO_TRUST))


def break_even(seconds_per_event, wait=300):
    """A model: the work on the shards divides evenly, the rest is alike, and a run waits twice."""
    print(f"A model, from {seconds_per_event:.2f} CPU-seconds on the shards for each event:\n")
    clusters = (16, 64, 512)
    print_header("cores of the machine", *(f"events, for a cluster of {n}" for n in clusters))
    for own in (2, 8, 32):
        gains = [seconds_per_event * (1 / own - 1 / theirs) for theirs in clusters]
        print_row(own, *(f"{round(2 * wait / g, -2):,.0f}" if g > 0 else "never" for g in gains))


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
