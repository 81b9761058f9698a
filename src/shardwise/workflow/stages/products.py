"""Write the report, figures and tables of finished results. It needs no plan and no `work/`."""

import filecmp
import tempfile
from pathlib import Path

from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.workflow import ownership
from shardwise.workflow.plan import batch_products


def write(files: list[Path]) -> None:
    """Each is made from the results that lie beside it."""
    for folder in dict.fromkeys(path.parent for path in files):
        _write(folder, [path for path in files if path.parent == folder])


def write_again(output: Path) -> list[Path]:
    """All the products of a folder. An older one that differs may have been edited, and is kept."""
    members = [file for name in _analyses(output) for file in write_again(output / name)]
    if members:
        names = batch_products(bool(storage.read_json(output / "summary.json").get("variants")))
    else:
        names = _names(output)
    storage.require_writable(output, "Copy the results to another folder.")
    with tempfile.TemporaryDirectory(prefix=".products-", dir=output) as scratch:
        new = {output / name: Path(scratch, name) for name in names}
        _write(output, list(new.values()))
        old = [path for path in new if path.exists()]
        ownership.set_aside(output, [one for one in old if not filecmp.cmp(one, new[one], False)])
        for path, written in new.items():
            written.replace(path)
    return [*members, *new]


def _write(folder: Path, files: list[Path]) -> None:
    from shardwise.products import writing  # Matplotlib is slow to import
    from shardwise.workflow.stages import compare

    if names := _analyses(folder):
        compare.run({name: folder / name for name in names}, files)
    else:
        writing.write(folder / "posterior.nc", files)


def _analyses(folder: Path) -> list[str]:
    summary = folder / "summary.json"
    return list(storage.read_json(summary).get("analyses", [])) if summary.exists() else []


def _names(folder: Path) -> list[str]:
    from shardwise.products import writing

    posterior = folder / "posterior.nc"
    if not posterior.exists():
        raise InputError(f"{folder} holds no finished run. `shardwise status` shows how far it is.")
    try:
        return writing.names(posterior)
    except OSError:
        raise InputError(
            f"{posterior} is damaged, or shardwise did not write it. Run the analysis again."
        ) from None
