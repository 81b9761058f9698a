"""What the studies, and the tests that repeat parts of them, share."""

import os
from pathlib import Path

import numpy as np

ROOT = Path(__file__).parent.parent


def data_folder():
    if "SHARDWISE_DATA" not in os.environ:
        raise SystemExit("Set SHARDWISE_DATA to the folder of real data (docs/benchmarks.md).")
    return Path(os.environ["SHARDWISE_DATA"])


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*cells):
    print_row(*cells)
    print_row(*["---"] * len(cells))


def moment_errors(draws, reference):
    """The largest error of a mean, in reference sd, and the largest relative error of an sd."""
    shifts = [abs(draws[n].mean() - reference[n].mean()) / reference[n].std() for n in reference]
    ratios = [abs(draws[n].std() / reference[n].std() - 1) for n in reference]
    return float(np.max(shifts)), float(np.max(ratios))


def mock_catalogue(events, samples=2000, injections=400, **settings):
    """A config, with so many of each for an event. The cut grows with the catalogue's variance."""
    sizes = {"events": events, "samples": samples, "injections": injections * events}
    cut = events * (0.015 + 10 / samples)
    return {"output": "out", "gw": {"simulate": sizes, "max_variance": cut}} | settings
