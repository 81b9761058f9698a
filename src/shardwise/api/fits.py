"""The Python API: the workflow's own stages, run in this process or on Dask workers."""

import os
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from shardwise import runtime
from shardwise.api import predict
from shardwise.errors import InputError, suggest
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.io.config.base import as_list
from shardwise.io.config.loading import IN_MEMORY, load_config, parse_config, resolve_files
from shardwise.models.analysis import Functions, work_folder
from shardwise.workflow import check
from shardwise.workflow.batch import begin
from shardwise.workflow.drivers.direct import drive, drive_on_dask, run_here
from shardwise.workflow.plan import Plan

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
    _model: Callable[..., Any] | None = field(default=None, compare=False)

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

    def get_samples(self, group_by_chain: bool = False) -> dict[str, np.ndarray]:
        """The draws by site, as NumPyro's `MCMC` gives them and its `Predictive` takes them."""
        return {
            one.attrs.get("site", name): (
                one.values if group_by_chain else one.values.reshape(-1, *one.shape[2:])
            )
            for name, one in self.posterior.items()
        }

    def predict(
        self,
        data: Any,
        *,
        draws: int | None = None,
        sites: Sequence[str] | None = None,
        seed: int = 1,
        model: Callable[..., Any] | None = None,
    ) -> "xr.Dataset":
        """Draws of each site that has a value per row, for new rows, by `draw` and `row`.

        `data` is as in `fit`, and needs no outcome. `draws` are spread evenly over the posterior,
        and are by default all. `model` stands in for the function that was fitted.
        """
        with tempfile.TemporaryDirectory() as scratch:
            files, constants = _as_files(data, Path(scratch))
            _require_same_constants(constants, self.summary)
            named = resolve_files("data", as_list(_as_yaml(files)), "Result.predict")
            given: dict[str, Any] = {"draws": draws, "sites": sites, "seed": seed}
            return predict.as_dataset(predict.pieces(self, model or self._model, named, **given))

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

    `data` is a data frame, a dict of the function's arguments, or what the config key takes.
    `settings` are config keys. `population`, and the `model` of an analysis, may be functions too.
    Without `output`, the files go to a temporary folder. `client` is a Dask client, cluster or
    scheduler address.
    """
    content = {"model": model, **settings}
    functions = {key: content[key] for key in ("model", "population") if callable(content.get(key))}
    content |= dict.fromkeys(functions, IN_MEMORY)
    for name, changes in settings.get("analyses", {}).items():
        if callable((changes or {}).get("model")):
            functions[f"{name}/model"] = changes["model"]
            content["analyses"] = content["analyses"] | {name: changes | {"model": IN_MEMORY}}
    # Dask workers must see the folder, and the working directory is the likelier to be shared.
    with tempfile.TemporaryDirectory(prefix="shardwise-", dir="." if client else None) as scratch:
        content["output"] = settings.get("output") or scratch
        content["data"], constants = _as_files(
            data, work_folder(Path(content["output"]).absolute())
        )
        result = _execute(
            _checked_config(content, constants, functions), functions, client, progress
        )
    result = replace(result, _model=functions.get("model"))
    return result if settings.get("output") else replace(result, folder=None)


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
    from shardwise.inference.combiners import COMBINERS

    if method not in COMBINERS:
        raise InputError(f"There is no method '{method}'. {suggest(method, COMBINERS)}")
    with runtime.double_precision():
        from shardwise.inference.combiners.sites import merge_sites

        return merge_sites(np.random.default_rng(seed), shards, method, supports or {})


def _execute(config: Config, functions: Functions, client: Any, progress: bool) -> Result:
    client = client or config.cluster.dask_scheduler
    runtime.lap()

    def plans(config: Config) -> list[Plan]:
        # For Dask it is checked as the command line checks it, so that the plans are identical.
        if client is not None and not functions:
            return check.make_plans_apart(config, keep=True)
        return check.make_plans(config, functions)

    with runtime.cached_compilation():
        batch, lock = begin(config, plans)
        if client is None:
            drive(batch, run_here, "python", sys.stderr, lock, progress=progress)
        else:
            drive_on_dask(batch, client, sys.stderr, lock, progress=progress)
    return load(config.output)


def _as_files(data: Any, folder: Path) -> tuple[Any, dict[str, Any]]:
    """The table's files, and the constants that were beside its columns."""
    if isinstance(data, str | os.PathLike | list | tuple):
        return data, {}
    from shardwise.io import given_data

    columns, constants = given_data.separated(data)
    rows = len(next(iter(columns.values()), ()))
    sources = {name: {"value": _as_yaml(one)} for name, one in constants.items()}
    counts = [n for n, one in sources.items() if type(one["value"]) is int and one["value"] == rows]
    return given_data.as_file(columns, folder), sources | {n: {"rows": rows} for n in counts}


def _checked_config(
    content: dict[str, Any], constants: dict[str, Any], functions: Functions
) -> Config:
    """A whole number that equals the number of rows may be the size of a plate, or a constant.

    Either gives the user's function on the whole table, so the one that adds over rows is right.
    """

    def parsed(count: Callable[[int], Any]) -> Config:
        own = {n: count(one["rows"]) if "rows" in one else one for n, one in constants.items()}
        arguments = {"arguments": own | content.get("arguments", {})} if own else {}
        return parse_config(_as_yaml(content | arguments), Path.cwd(), "shardwise.fit")

    if any("rows" in one for one in constants.values()):
        with suppress(InputError):
            check.make_plans(config := parsed(lambda _: {"rows": True}), functions, keep=False)
            return config
    return parsed(lambda rows: {"value": rows})


def _require_same_constants(constants: dict[str, Any], summary: dict[str, Any]) -> None:
    binding = summary.get("prediction", {}).get("binding")
    for name, given in constants.items() if binding else ():
        value = given.get("value", given.get("rows"))
        if name not in binding["row_counts"] and value not in (
            None,
            binding["constants"].get(name),
        ):
            raise InputError(
                f"`data`: '{name}' has no entry for each row, and is not as it was in the fit. "
                "Remove it: predictions use the fit's constants."
            )


def _as_yaml(value: Any) -> Any:
    """Paths and arrays as a config file would give them."""
    if isinstance(value, Mapping):
        return {key: _as_yaml(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_yaml(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
