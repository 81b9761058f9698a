"""The files that `shardwise init` writes."""

import os
from pathlib import Path

import numpy as np

from shardwise.errors import InputError
from shardwise.io import storage

_CONFIG = """\
# Check this with `shardwise check config.yaml`, and run it with `shardwise run config.yaml`.
# Relative paths start from this file's folder. $NAME is read from the environment.

output: results
model: model.py:model  # each argument of the function is the column of that name
data: rows.csv         # CSV, TSV, Parquet or netCDF

shards: 4              # independent MCMC jobs
target_ess: 2000       # refinement goes on until it has this many effective draws
seed: 1

# arguments:           # for arguments that are not one column
#   X: {columns: "X*"}
#   scale: {value: 2.5}

# cluster:             # for `shardwise run config.yaml --profile slurm`
#   account: my-account
#   partition: short
"""

_MODEL = '''\
"""A straight line with Gaussian noise. rows.csv has intercept 1, slope 2 and noise 0.5."""

import numpyro
import numpyro.distributions as dist


def model(x, y):
    intercept = numpyro.sample("intercept", dist.Normal(0, 10))
    slope = numpyro.sample("slope", dist.Normal(0, 10))
    noise = numpyro.sample("noise", dist.HalfNormal(5))
    # Rows must be independent given the parameters, because each job sees only some of them.
    with numpyro.plate("rows", len(y)):
        numpyro.sample("y", dist.Normal(intercept + slope * x, noise), obs=y)
'''


def write_starter(folder: Path) -> Path:
    """Returns the config's path."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=2000)
    rows = "".join(f"{a:.5f},{b:.5f}\n" for a, b in zip(x, rng.normal(1 + 2 * x, 0.5), strict=True))
    files = {"config.yaml": _CONFIG, "model.py": _MODEL, "rows.csv": f"x,y\n{rows}"}
    for name in files:
        if os.path.lexists(folder / name):
            raise InputError(f"{folder / name} exists. Name a new folder: shardwise init FOLDER")
    storage.require_writable(folder.absolute(), "Name another folder: shardwise init FOLDER")
    for name, text in files.items():
        storage.write_text(folder / name, text, shared=True)
    return folder / "config.yaml"
