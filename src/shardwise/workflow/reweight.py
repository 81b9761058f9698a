"""`shardwise reweight`: write each event's samples under the population of a finished fit."""

import tempfile
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import numpy as np

from shardwise import runtime
from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.io.config.loading import parse_config
from shardwise.types import Json
from shardwise.workflow import check, ownership
from shardwise.workflow.plan import Plan, store_folder
from shardwise.workflow.stages import earlier

_MOST_SAMPLES = 10**7


def write(output: Path, out: Path, patterns: list[str], count: int, seed: int) -> tuple[Json, str]:
    """The fit's summary, and a line for the terminal."""
    import h5py  # slow to import

    if not 1 <= count <= _MOST_SAMPLES or seed < 0:
        raise InputError(f"Give `--samples` from 1 to {_MOST_SAMPLES:,}, and a `--seed` from 0.")
    if out.suffix not in (".h5", ".hdf5"):
        raise InputError(f"{out}: name a .h5 file to write.")
    summary, sizes = _summary(output), {}
    ownership.require_replaceable(out, b"", summary["input_hashes"])
    with tempfile.TemporaryDirectory() as folder, runtime.double_precision():
        plan = _plan(summary, output, Path(folder))
        each_event = resolve_name("shardwise.models.gw.reweighted:each_event")
        with storage.atomic(out, shared=True) as scratch, h5py.File(scratch, "w") as file:
            file.attrs["reweighted_to"] = np.bytes_("the population of a shardwise fit")
            file.attrs.update(format_version=storage.FORMAT_VERSION, trusted=summary["trusted"])
            for one in each_event(plan, earlier.restart(output), patterns, count, seed):
                file[one.name] = _records(one.table)
                file[one.name].attrs["ess"] = sizes[one.name] = one.ess
    least = min(sizes, key=sizes.__getitem__)
    return summary, (
        f"Wrote {count:,} samples of each of {len(sizes):,} event(s) to {out}. The fewest "
        f"effective ones are {sizes[least]:,.0f}, of {least}."
    )


def _summary(output: Path) -> Json:
    summary = ownership.record(output / "summary.json")
    if names := list(summary.get("analyses", [])):
        raise InputError(
            f"{output} is a batch. Name one analysis's folder, as {output / names[0]}."
        )
    if not (summary.get("parameters") and summary["config"].get("gw")):
        raise InputError(f"{output} holds no finished fit of a GW population.")
    return summary


def _plan(summary: Json, output: Path, scratch: Path) -> Plan:
    content = summary["config"] | {"output": str(scratch), "start_from": None}
    stores = [scratch, store_folder(output), store_folder(output.resolve().parent)]
    plan = check.make_plan(parse_config(content, output, str(output)), stores=stores)
    for name, digest in plan.provenance["files"].items():
        if summary["input_hashes"].get(name) != digest:
            raise InputError(f"{name} has changed since the fit. Run the analysis again.")
    if earlier.space_of(output)[0] != plan.description.space.identity:
        raise InputError(f"{output}: this release lays out its prior otherwise. Run it again.")
    return plan


def _records(table: Any) -> np.ndarray:
    """HDF5 holds text as bytes."""
    columns = {str(name): np.asarray(one) for name, one in table.items()}
    for name in (name for name, one in columns.items() if one.dtype.kind not in "biufc"):
        cells = columns[name]
        columns[name] = np.array([c if isinstance(c, bytes) else str(c).encode() for c in cells])
    found = np.empty(len(table), [(name, one.dtype) for name, one in columns.items()])
    for name, one in columns.items():
        found[name] = one
    return found
