"""Make a config of what is given to the Python API."""

import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from shardwise.errors import InputError
from shardwise.io.config import Config
from shardwise.io.config.loading import IN_MEMORY, load_config, parse_config
from shardwise.models.analysis import Functions
from shardwise.workflow.check import make_plans

type ConfigLike = str | os.PathLike[str] | Mapping[str, Any]


def read_config(config: ConfigLike, source: str) -> Config:
    if isinstance(config, Mapping):
        return parse_config(as_yaml(config), Path.cwd(), source)
    return load_config(Path(config))


def model_config(
    model: Callable[..., Any] | str, data: Any, settings: dict[str, Any], folder: Path, source: str
) -> tuple[Config, Functions]:
    """With the functions that it cannot hold. Data in memory are written to `folder`."""
    content = {"model": model, **settings}
    functions = {key: content[key] for key in ("model", "population") if callable(content.get(key))}
    content |= dict.fromkeys(functions, IN_MEMORY)
    for name, changes in settings.get("analyses", {}).items():
        if callable((changes or {}).get("model")):
            functions[f"{name}/model"] = changes["model"]
            content["analyses"] = content["analyses"] | {name: changes | {"model": IN_MEMORY}}
    content["data"], constants = as_files(data, folder)
    return _with_constants(content, constants, functions, source), functions


def as_files(data: Any, folder: Path) -> tuple[Any, dict[str, Any]]:
    """The table's files, and the constants that were beside its columns."""
    if isinstance(data, str | os.PathLike | list | tuple):
        return data, {}
    from shardwise.io import given_data

    columns, constants = given_data.separated(data)
    rows = len(next(iter(columns.values()), ()))
    sources = {name: {"value": as_yaml(one)} for name, one in constants.items()}
    counts = [n for n, one in sources.items() if type(one["value"]) is int and one["value"] == rows]
    return given_data.as_file(columns, folder), sources | {n: {"rows": rows} for n in counts}


def _with_constants(
    content: dict[str, Any], constants: dict[str, Any], functions: Functions, source: str
) -> Config:
    """A whole number that equals the number of rows may be the size of a plate, or a constant.

    Either gives the user's function on the whole table, so the one that adds over rows is right.
    """

    def parsed(count: Callable[[int], Any]) -> Config:
        own = {n: count(one["rows"]) if "rows" in one else one for n, one in constants.items()}
        arguments = {"arguments": own | content.get("arguments", {})} if own else {}
        return parse_config(as_yaml(content | arguments), Path.cwd(), source)

    if any("rows" in one for one in constants.values()):
        with suppress(InputError):
            make_plans(config := parsed(lambda _: {"rows": True}), functions, keep=False)
            return config
    return parsed(lambda rows: {"value": rows})


def as_yaml(value: Any) -> Any:
    """Paths and arrays as a config file would give them."""
    if isinstance(value, Mapping):
        return {key: as_yaml(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [as_yaml(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else value
