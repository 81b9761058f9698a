"""Exact Bayesian posteriors from independent cluster jobs.

The names in `__all__` are the public API. So is `shardwise.populations`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardwise.errors import InputError, ShardwiseError
from shardwise.workflow.bundle import snakefile

if TYPE_CHECKING:
    from shardwise.api.fits import Result, combine, fit, load, run
    from shardwise.api.sampling import Samples, sample

__all__ = [
    "InputError",
    "Result",
    "Samples",
    "ShardwiseError",
    "combine",
    "fit",
    "load",
    "run",
    "sample",
    "snakefile",
]


def __getattr__(name: str) -> Any:
    # On first use, so that a job can set its thread count before NumPy is imported.
    if name in __all__:
        module = "sampling" if name in ("Samples", "sample") else "fits"
        return getattr(import_module(f"shardwise.api.{module}"), name)
    raise AttributeError(f"module 'shardwise' has no attribute '{name}'")
