"""Refuse to predict from draws that are no longer the posterior of the user's data and model."""

from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from numpyro import handlers
from numpyro.infer.util import log_density

from shardwise.errors import InputError
from shardwise.io import storage
from shardwise.io.tables.binding import Binding
from shardwise.io.tables.formats import files_in
from shardwise.io.tables.new_rows import typical_rows
from shardwise.io.tables.table import Table
from shardwise.io.tables.whole import whole_columns
from shardwise.models import loading
from shardwise.models.table.bound import BoundModel
from shardwise.models.table.checks import terms
from shardwise.models.table.program import Program, copied
from shardwise.program.fingerprint import Fingerprint
from shardwise.types import Arrays, Json

_TRACERS = "shardwise", "jax", "numpyro"
_ROWS, _POINTS = 64, 4


def fingerprint(model: BoundModel, typical: list[list[float]]) -> list[Any] | None:
    traced = _trace(model, typical)
    return traced and Fingerprint([traced.named]).to_json()


def data_files(summary: Json) -> list[str]:
    """None if they are gone: a result may be moved away from its table."""
    stated = [Path(name) for name in summary["config"]["data"]]
    files = [str(file) for path in stated if path.exists() for file in files_in(path)]
    for name in files:
        if storage.file_hash(Path(name)) != summary["input_hashes"].get(name):
            raise InputError(f"{name} has changed since the fit. Restore it or run the fit again.")
    return files if all(path.exists() for path in stated) else []


def require_same_model(
    function: Callable[..., Any], summary: Json, files: list[str], restart: Arrays, samples: Arrays
) -> None:
    """`restart` holds some of the fit's points, with their log-density on the table in `files`."""
    recipe = summary["prediction"]
    model = BoundModel(function, Binding(**recipe["binding"]), recipe["style"] == "anchored")
    stored = recipe.get("fingerprint")
    if any(version(name) != summary["versions"][name] for name in _TRACERS):
        stored = None
    with loading.users_code(model.file):
        traced = stored and _trace(model, recipe["typical"])
        is_same = not stored or (traced and Fingerprint([traced.named]).matches(stored))
        # A few rows do not show all that NumPy looks up, and another release traces otherwise.
        fits = summary.get("audit", {}).get("against") == "the whole table"
        if is_same and (model.concrete or not stored) and files and fits:
            is_same = _has_same_density(
                model, Table(files, recipe["expected"]), summary, restart, samples
            )
    if not is_same:
        raise InputError(
            f"{model.file}: a file or constant that the model reads has changed since the fit. "
            "Restore it or run the fit again."
        )


def _trace(model: BoundModel, typical: list[list[float]]) -> Any:
    rows = typical_rows(typical)
    with np.errstate(all="ignore"):
        return model.attempt(np.resize(rows, (max(len(rows), _ROWS), rows.shape[1])))


def at_first_draw(model: BoundModel, rows: np.ndarray, samples: Arrays) -> float:
    """NumPyro's own log-density, by which a model with local sites is known again."""

    def density(values: Arrays, arguments: dict[str, Any]) -> Any:
        return log_density(handlers.seed(model.function, 0), (), copied(arguments), values)[0]

    first = {name: one[:1] for name, one in samples.items()}
    return float(terms.on_rows(model, density, model.binding.data(rows), once=True)(first)[0])


def _has_same_density(
    model: BoundModel, table: Table, summary: Json, restart: Arrays, samples: Arrays
) -> bool:
    recipe = summary["prediction"]
    rows = np.column_stack(list(whole_columns(table, model.binding).values()))[:, :-1]
    if recipe.get("local"):
        if (stored := summary["audit"].get("at_first_draw")) is None:
            return True
        found = at_first_draw(model, rows, {name: samples[name] for name in recipe["parameters"]})
        return bool(np.isclose(found, stored, rtol=1e-10, atol=1e-3))
    layout = replace(model.trace(rows).structure.layout, centring=recipe.get("centring", {}))
    points, sampled = restart["points"][:_POINTS], restart["log_target"][:_POINTS]
    if points.shape[1] != layout.dimension:
        return False
    joint, error = Program(model.function, layout).log_joint, summary.get("approximation", {})
    found = terms.on_rows(model, joint, model.binding.data(rows), once=True)(points)
    slack = abs(error.get("offset", 0)) + 3 * error.get("largest_error", 0)
    return bool(np.allclose(found, sampled, rtol=1e-10, atol=1e-3 + slack))
