"""The Python API: the workflow's own stages, run in this process or on Dask workers."""

import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwise import runtime, storage
from shardwise.config import Config
from shardwise.config.loading import IN_MEMORY, load_config, parse_config
from shardwise.errors import InputError, suggest
from shardwise.model.plan import Functions, work_folder
from shardwise.runs import check
from shardwise.runs.batch import Batch
from shardwise.runs.direct import drive, run_here

if TYPE_CHECKING:
    import xarray as xr


@dataclass(frozen=True, repr=False)
class Result:
    """A finished run."""

    draws: "xr.DataTree"
    """All of posterior.nc. ArviZ takes it as it is. A batch has one such tree per analysis."""
    summary: dict[str, Any]
    """All of summary.json."""
    folder: Path | None
    """Where the files are, unless the run had no `output`."""

    @property
    def trusted(self) -> bool:
        return bool(self.summary["trusted"])

    @property
    def reasons(self) -> list[str]:
        return list(self.summary["reasons"])

    @property
    def posterior(self) -> "xr.Dataset":
        if "analyses" in self.summary:
            raise InputError("A batch has several posteriors. Use `shardwise.load(folder / NAME)`.")
        return self.draws["posterior"].to_dataset()

    def __repr__(self) -> str:
        verdict = "trusted" if self.trusted else f"NOT TRUSTED: {' '.join(self.reasons)}"
        return f"<shardwise.Result, ESS {self.summary['ess'] or 0:,.0f}, {verdict}>"


def fit(
    model: Callable[..., Any] | str,
    data: Any,
    *,
    client: Any = None,
    progress: bool = True,
    **settings: Any,
) -> Result:
    """Fit a NumPyro model to a table.

    `data` is a data frame, a dict of arrays with one entry per row, or what the config key takes.
    `settings` are config keys, and `population` may be a function too. Without `output`, the files
    go to a temporary folder. `client` is a Dask client, cluster or scheduler address.
    """
    content = {"model": model, **settings}
    functions = {key: content[key] for key in ("model", "population") if callable(content.get(key))}
    content |= dict.fromkeys(functions, IN_MEMORY)
    # Dask workers must see the folder, and the working directory is the likelier to be shared.
    with tempfile.TemporaryDirectory(prefix="shardwise-", dir="." if client else None) as scratch:
        content["output"] = settings.get("output") or scratch
        content["data"] = _as_files(data, Path(content["output"]))
        config = parse_config(_as_yaml(content), Path.cwd(), "shardwise.fit")
        result = _execute(config, functions, client, progress)
    return result if settings.get("output") else Result(result.draws, result.summary, None)


def run(
    config: str | os.PathLike[str] | Mapping[str, Any], *, client: Any = None, progress: bool = True
) -> Result:
    """Run or resume the analysis in a config file or dict, without Snakemake."""
    if isinstance(config, Mapping):
        parsed = parse_config(_as_yaml(config), Path.cwd(), "shardwise.run")
    else:
        parsed = load_config(Path(config))
    return _execute(parsed, {}, client, progress)


def load(folder: str | os.PathLike[str]) -> Result:
    """Read the results in an output folder."""
    import xarray as xr

    path = Path(folder)
    if not (path / "summary.json").exists():
        raise InputError(f"{path} holds no finished run. `shardwise status` shows how far it is.")
    summary = storage.read_json(path / "summary.json")
    if "analyses" in summary:
        members = {name: load(path / name).draws for name in summary["analyses"]}
        return Result(xr.DataTree(children=members), summary, path)
    with xr.open_datatree(path / "posterior.nc") as draws:
        return Result(draws.load(), summary, path)


def combine(
    shards: Sequence[Mapping[str, Any]],
    *,
    method: str = "consensus",
    supports: Mapping[str, Any] | None = None,
    seed: int = 1,
) -> dict[str, np.ndarray]:
    """Merge draws from subposteriors that each had the prior to the power 1/K.

    Each shard maps site names to arrays whose first axis counts draws, as `MCMC.get_samples()`
    does. `supports` gives NumPyro constraints for the sites that have one, which are then merged
    in the unconstrained space. Without the likelihood there is no refinement and no verdict.
    """
    from shardwise.numerics.combiners import COMBINERS

    if method not in COMBINERS:
        raise InputError(f"There is no method '{method}'. {suggest(method, COMBINERS)}")
    with runtime.double_precision():
        from shardwise.numerics.combiners.sites import merge_sites

        return merge_sites(np.random.default_rng(seed), shards, method, supports or {})


def _execute(config: Config, functions: Functions, client: Any, progress: bool) -> Result:
    client = client or config.cluster.dask_scheduler
    runtime.lap()
    # For Dask it is checked as the command line checks it, so that the plans are identical.
    apart = client is not None and not functions
    plans = (
        check.make_plans_apart(config, keep=True) if apart else check.make_plans(config, functions)
    )
    batch = Batch(Path(config.output), plans)
    if client is None:
        drive(batch, run_here, progress=progress)
        return load(config.output)

    from shardwise.runs.dask import DaskRunner

    runner = DaskRunner(client)
    try:
        drive(batch, runner, progress=progress)
    finally:
        runner.close()
    return load(config.output)


def _as_files(data: Any, output: Path) -> Any:
    if isinstance(data, str | os.PathLike | list | tuple):
        return data
    import pandas as pd

    columns: dict[str, Any] = {}
    for name, given in data.items():
        # pandas' own arrays know the order of their categories, and their time zone.
        values = given.array if isinstance(given, pd.Series | pd.Index) else given
        if not isinstance(getattr(values, "dtype", None), pd.CategoricalDtype | pd.DatetimeTZDtype):
            values = np.asarray(given)
        if values.ndim not in (1, 2):
            raise InputError(
                f"`data`: '{name}' must have one entry or one vector per row. Pass a constant as "
                f"`arguments={{'{name}': {{'value': ...}}}}`."
            )
        wide = (
            {f"{name}[{index}]": one for index, one in enumerate(values.T)}
            if values.ndim == 2
            else None
        )
        columns |= wide or {str(name): values}
    if len({len(values) for values in columns.values()}) != 1:
        raise InputError("`data`: every array must have the same number of rows.")
    frame = pd.DataFrame(columns)
    mixed = {name: "str" for name, dtype in frame.dtypes.items() if dtype == np.dtype(object)}
    # Parquet keeps the order of categories only if they are text.
    for name, column in frame.select_dtypes("category").items():
        frame[name] = column.cat.rename_categories(str)
    types = [[str(one), str(getattr(one, "ordered", ""))] for one in frame.dtypes]
    orders = [list(one.categories) for one in frame.dtypes if hasattr(one, "categories")]
    content = int(pd.util.hash_pandas_object(frame).sum())
    name = storage.digest(list(frame), types, orders, content)
    path = work_folder(output.absolute()) / f"data-{name}.parquet"
    if not path.exists():
        with storage.atomic(path) as scratch:
            frame.astype(mixed).to_parquet(scratch)
    return path


def _as_yaml(value: Any) -> Any:
    """Paths and arrays as a config file would give them."""
    if isinstance(value, Mapping):
        return {key: _as_yaml(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_yaml(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
