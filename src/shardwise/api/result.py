"""A finished run, as Python sees it."""

import json
import os
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from shardwise.api import predict
from shardwise.api.arguments import as_files, as_yaml
from shardwise.errors import InputError, suggest
from shardwise.io import storage
from shardwise.io.config.base import as_list
from shardwise.io.config.loading import IN_MEMORY, resolve_files
from shardwise.models.analysis import Functions
from shardwise.workflow import verdict_text


@dataclass(frozen=True, repr=False)
class Result:
    """A finished run."""

    draws: xr.DataTree
    """All of posterior.nc. ArviZ takes it as it is. A batch has one such tree per analysis."""
    summary: dict[str, Any]
    """All of summary.json."""
    folder: Path | None
    """Where the files are, unless the run had no `output`."""
    _functions: Functions = field(default_factory=dict, compare=False)

    @property
    def trusted(self) -> bool:
        return bool(self.summary["trusted"])

    @property
    def reasons(self) -> list[str]:
        return list(self.summary["reasons"])

    @property
    def posterior(self) -> xr.Dataset:
        if names := list(self.summary.get("analyses", [])):
            raise InputError(f"A batch has several posteriors. Choose one: `result[{names[0]!r}]`.")
        return self.draws["posterior"].to_dataset()

    @property
    def analyses(self) -> dict[str, "Result"]:
        """Each analysis of a batch, by name. Empty for a single one."""
        return {name: self[name] for name in self.summary.get("analyses", [])}

    def __getitem__(self, name: str) -> "Result":
        names = self.summary.get("analyses", {})
        if name not in names:
            advice = suggest(str(name), names) if names else "Draws are in `result.posterior`."
            raise InputError(f"There is no analysis {name!r}. {advice}")
        draws = self.draws.children[name].copy()  # which leaves its parent behind
        model = self._functions.get(f"{name}/model")
        summary = json.loads(draws.attrs["summary"])
        if summary["config"].get("model") == IN_MEMORY:
            model = model or self._functions.get("model")
        folder = self.folder / name if self.folder else None
        return Result(draws, summary, folder, {"model": model} if model else {})

    def print_summary(self) -> None:
        """Print a table of the parameters, and the verdict."""
        for name, one in (self.analyses or {"": self}).items():
            heading = [f"{name}:"] if name else []
            table = verdict_text.parameter_table(one.summary)
            print(*heading, *table, *verdict_text.verdict(one.summary), sep="\n")
            for warning in one.summary["warnings"]:
                print(f"  Warning: {warning}")
        for line in verdict_text.comparisons(self.summary):
            print(line)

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
    ) -> xr.Dataset:
        """Draws of each site that has a value per row, for new rows, by `draw` and `row`.

        `data` is as in `fit`, and needs no outcome. `draws` are spread evenly over the posterior,
        and are by default all. `model` stands in for the function that was fitted.
        """
        with tempfile.TemporaryDirectory() as scratch:
            files, constants = as_files(data, Path(scratch))
            _require_same_constants(constants, self.summary)
            named = resolve_files("data", as_list(as_yaml(files)), "Result.predict")
            given: dict[str, Any] = {"draws": draws, "sites": sites, "seed": seed}
            model = model or self._functions.get("model")
            return predict.as_dataset(predict.pieces(self, model, named, **given))

    def __repr__(self) -> str:
        verdict = "trusted" if self.trusted else f"NOT TRUSTED: {' '.join(self.reasons)}"
        return f"<shardwise.Result, ESS {self.summary['ess'] or 0:,.0f}, {verdict}>"


def load(folder: str | os.PathLike[str]) -> Result:
    """Read the results in an output folder."""
    path = Path(folder)
    if not (path / "summary.json").exists():
        raise InputError(f"{path} holds no finished run. `shardwise status` shows how far it is.")
    summary = storage.read_json(path / "summary.json")
    if "analyses" in summary:
        members = {name: load(path / name).draws for name in summary["analyses"]}
        return Result(xr.DataTree(children=members), summary, path)
    with xr.open_datatree(path / "posterior.nc") as draws:
        return Result(draws.load(), summary, path)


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
