"""Exact Bayesian posteriors from independent cluster jobs.

The names in `__all__` are the public API. So is `shardwise.populations`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from shardwise.errors import InputError, ShardwiseError
from shardwise.workflow.bundle import snakefile

if TYPE_CHECKING:
    from shardwise.api.checking import Checked, check
    from shardwise.api.combining import combine
    from shardwise.api.fits import fit, run
    from shardwise.api.result import Result, load
    from shardwise.api.sampling import Samples, sample

__all__ = [
    "Checked",
    "InputError",
    "Result",
    "Samples",
    "ShardwiseError",
    "check",
    "combine",
    "fit",
    "load",
    "run",
    "sample",
    "snakefile",
]

_MODULES = {
    "checking": ("Checked", "check"),
    "combining": ("combine",),
    "fits": ("fit", "run"),
    "result": ("Result", "load"),
    "sampling": ("Samples", "sample"),
}


def __getattr__(name: str) -> Any:
    # On first use, so that a job can set its thread count before NumPy is imported.
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"shardwise.api.{module}"), name)
    raise AttributeError(f"module 'shardwise' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
