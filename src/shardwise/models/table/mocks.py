"""The tables of a calibration: the user's own rows, with the model run forward on them.

Each observed site gets a column of its own. So `obs=jnp.log(y)` needs no inverse, and whatever
else the model reads of `y`, such as a mask, stays as it is in the table.
"""

from pathlib import Path
from typing import Any

import jax
import numpy as np
import pandas as pd
from numpyro import handlers

from shardwise.errors import InputError
from shardwise.io import given_data
from shardwise.io.config import Argument
from shardwise.io.config.loading import IN_MEMORY
from shardwise.io.tables import deal
from shardwise.io.tables.binding import Binding
from shardwise.io.tables.table import Table
from shardwise.models import loading
from shardwise.models.analysis import Analysis
from shardwise.models.mocks import Mock, Mocks
from shardwise.models.sites import Trace, is_latent, site_log_prob
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.predictions.replicates import forward
from shardwise.types import Arrays


class TableMocks(Mocks):
    def __init__(self, analysis: Analysis) -> None:
        super().__init__(analysis)
        facts, files = analysis.description.facts, analysis.description.files_of("shards")
        function = loading.load_function(analysis.config, "model", analysis.functions)
        self._model = BoundModel(
            function, Binding(**facts["binding"]), facts["style"] == "anchored"
        )
        pieces = deal.pieces(Table(files, facts["expected"]), self._model.binding)
        self._rows = np.concatenate([rows for _, rows in pieces])
        self._kept = self._constant_sites()
        self.headline = f"the table's {len(self._rows):,} rows, with their outcomes drawn anew"

    def draw(self, rng: np.random.Generator, folder: Path) -> Mock:
        trace, count = self._forward(int(rng.integers(2**31)), self._kept), len(self._rows)
        values = {name: np.array(site["value"]) for name, site in trace.items() if is_latent(site)}
        drawn = {name: values.pop(name) for name in list(values) if "given" in trace[name]}
        by_row = {name: one for name, one in drawn.items() if count in one.shape}
        axes = {name: one.shape.index(count) for name, one in by_row.items()}
        moved = {name: np.moveaxis(one, axes[name], 0) for name, one in by_row.items()}
        keys = {name: f"simulated_site_{at}" for at, name in enumerate(by_row)}

        def model(**arguments: Any) -> Any:
            own: Arrays = {}
            for name, key in keys.items():
                rows = arguments.pop(key).reshape(-1, *moved[name].shape[1:])
                own[name] = rows.__array_namespace__().moveaxis(rows, 0, axes[name])
            return handlers.substitute(self._model.function, drawn | own)(**arguments)

        columns, arguments = self._table()
        for name, key in keys.items():
            flat = moved[name].reshape(count, -1).T
            added = {f"{key}_{at}": one for at, one in enumerate(flat)}
            columns, arguments[key] = columns | added, Argument(columns=list(added))
        changed = {"model": IN_MEMORY, "data": [str(given_data.as_file(columns, folder))]}
        config = self.analysis.config.model_copy(
            update=changed | {"arguments": arguments, "check_totals": False, "loo": False}
        )
        return Mock(config, values, {"model": model})

    def _forward(self, seed: int, kept: list[str]) -> Trace:
        arguments = self._model.arguments(self._rows)
        with loading.users_code(self._model.file, "It must be possible to sample every site."):
            return forward(self._model.function, {}, arguments, jax.random.key(seed), kept)

    def _constant_sites(self) -> list[str]:
        """The observed ones that are no data, as a parameter that `condition` fixes is not."""
        given = {n: one["given"] for n, one in self._forward(0, []).items() if "given" in one}
        apart = [name for name, one in given.items() if len(self._rows) not in np.shape(one)]
        first, second = self._forward(0, apart), self._forward(1, apart)
        constant = []
        for name in (name for name, site in first.items() if site["type"] == "sample"):
            one, other = first[name], second[name]
            if one["is_observed"] and np.array_equal(site_log_prob(one), site_log_prob(other)):
                constant.append(name)
            elif one["is_observed"] and name not in given:
                raise self._refusal(name, "is a factor", "Write it as a distribution")
            elif one["scale"] is not None and np.any(one["scale"] != 1):
                raise self._refusal(name, "is scaled", "Remove its weights")
            elif name in given and not np.array_equal(one["given"], other["given"], equal_nan=True):
                problem = "observes what depends on the parameters"
                raise self._refusal(name, problem, "Give `obs` the measurement itself")
        return constant

    def _refusal(self, site: str, problem: str, fix: str) -> InputError:
        return InputError(
            f"{self._model.file}: the site '{site}' {problem}, so no data can be drawn from the "
            f"model. {fix}."
        )

    def _table(self) -> tuple[dict[str, Any], dict[str, Argument]]:
        """The columns as they were read, and the `arguments` that give them back to the model."""
        binding, columns = self._model.binding, dict[str, Any]()
        for at, (name, is_coded, _) in enumerate(binding.fields):
            dtype: Any = bool if at in binding.booleans else binding.dtype(at)
            values: np.ndarray = self._rows[:, at].astype(dtype)
            if is_coded:
                given = values.astype(int), binding.levels[name], name in binding.ordered
                columns.setdefault(name, pd.Series(pd.Categorical.from_codes(*given)))
            else:
                columns[name] = values
        others = [*binding.constants, *binding.row_counts, *binding.level_counts]
        arguments = {name: self.analysis.config.arguments[name] for name in others}
        arguments |= {name: Argument(frame=list(own)) for name, own in binding.frames.items()}
        for name in binding.columns.keys() - binding.framed:
            fields = [binding.fields[at] for at in np.atleast_1d(binding.columns[name])]
            column, is_coded, keys = fields[0]
            source: dict[str, Any] = {"codes" if is_coded else "column": column}
            if name not in binding.single:
                source = {"columns": [one[0] for one in fields]}
            arguments[name] = Argument(
                **source, order=keys.get("order"), missing=keys.get("missing")
            )
        return columns, dict(sorted(arguments.items()))
