"""Validate a config, and make its paths absolute."""

import glob
import os
import re
import reprlib
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from shardwise import limits
from shardwise.errors import InputError
from shardwise.io.config import Cluster, Config, GravitationalWaves
from shardwise.io.config.yaml_file import read_yaml
from shardwise.io.text import natural_order

# Stands in a config for a function that was passed to the Python API as an object.
IN_MEMORY = "<python>"
_RESERVED = ("work", "logs", "previous")
_SHORT = reprlib.Repr(maxlevel=2, maxstring=100, maxother=100)


def load_config(path: Path) -> Config:
    return parse_config(read_yaml(path), path.absolute().parent, str(path))


def parse_config(content: dict[str, Any], base: Path, source: str) -> Config:
    """Validate `content`, which came from `source`, and resolve its paths against `base`."""
    try:
        config = Config.model_validate(content)
    except ValidationError as error:
        raise InputError(f"{source}: {_explain(error)}") from None
    paths = _Paths(base, source)
    resolved: dict[str, Any] = {"output": str(paths.folder("output", config.output))}
    for key in ("model", "population"):
        if reference := getattr(config, key):
            resolved[key] = paths.function(key, reference)
    if config.data:
        resolved["data"] = paths.files("data", config.data, folders=True)
    if config.start_from:
        resolved["start_from"] = str(paths.folder("start_from", config.start_from))
    if config.gw:
        resolved["gw"] = config.gw.model_copy(update=_gw_paths(config.gw, paths))
    if named := _cluster_paths(config.cluster, paths):
        resolved["cluster"] = config.cluster.model_copy(update=named)
    if config.analyses:
        resolved["analyses"] = _members(content, Path(resolved["output"]), base, source)
    return config.model_copy(update=resolved)


def _cluster_paths(cluster: Cluster, paths: "_Paths") -> dict[str, Any]:
    """The environment need exist only where the jobs are submitted."""
    given = {"environment": cluster.environment, "container": cluster.container}
    resolved: dict[str, Any] = {
        key: paths.place(f"cluster.{key}", name) for key, name in given.items() if name
    }
    if cluster.files:
        resolved["files"] = paths.files("cluster.files", cluster.files, folders=True)
    return resolved


def _gw_paths(gw: GravitationalWaves, paths: "_Paths") -> dict[str, Any]:
    def model(key: str, name: str) -> str:
        return paths.function(f"gw.{key}", name) if re.search(r"\.py(:|$)", name) else name

    resolved: dict[str, Any] = {key: model(key, getattr(gw, key)) for key in ("mass", "redshift")}
    resolved["spin"] = [model("spin", name) for name in gw.spin]
    if gw.population:
        resolved["population"] = model("population", gw.population)
    if gw.events:
        resolved["events"] = paths.files("gw.events", gw.events)
    if gw.injections:
        files = paths.files("gw.injections", gw.injection_files)
        resolved["injections"] = files if files[1:] else files[0]
    for key in ("event_table", "prior_file"):
        if name := getattr(gw, key):
            resolved[key] = paths.file(f"gw.{key}", name)
    return {key: value for key, value in resolved.items() if key in gw.model_fields_set}


def _members(content: dict[str, Any], output: Path, base: Path, source: str) -> dict[str, Any]:
    """Each analysis of a batch as a whole config, with its own folder inside `output`."""
    shared = {key: value for key, value in content.items() if key != "analyses"}
    members: dict[str, Any] = {}
    simulated = (shared.get("gw") or {}).get("simulate")
    own = [(changes or {}).get("gw") for changes in content["analyses"].values()]
    if simulated is not None and any(isinstance(gw, dict) and "population" in gw for gw in own):
        # Populations can be compared only on one catalogue.
        shared["gw"] = shared["gw"] | {"simulate": {"draw_from": "default"} | simulated}
    for key, changes in content["analyses"].items():
        name, where = str(key), f"{source}, analysis '{key}'"
        taken = [*_RESERVED, *map(str.lower, members)]
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_+-]{0,99}", name) or name.lower() in taken:
            raise InputError(
                f"{where}: the name is that of a folder. Use letters, digits, _, + and -, and "
                f"none of: {', '.join(taken)}."
            )
        if (changes or {}).keys() & {"output", "analyses"}:
            raise InputError(
                f"{where}: remove `output` and `analyses`. Its folder is OUTPUT/{name}."
            )
        member = parse_config(_overlay(shared, changes or {}) | {"output": "."}, base, where)
        if member.mode == "each":
            raise InputError(f"{where}: `analyses` compares joint fits. Remove `mode: each`.")
        members[name] = member.model_dump(mode="json", exclude_none=True, exclude_unset=True)
        members[name]["output"] = str(output / name)
    return members


def _overlay(shared: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Sections are merged one level deep, so a parameter's prior is replaced whole."""
    merged = shared | changes
    for key, value in changes.items():
        if isinstance(value, dict) and isinstance(shared.get(key), dict):
            merged[key] = {k: v for k, v in (shared[key] | value).items() if v is not None}
    return merged


def names_a_model(content: dict[str, Any]) -> bool:
    return bool(content.keys() & {"model", "gw", "analyses"})


def output_folder(content: dict[str, Any], base: Path, source: str) -> Path:
    """Only `output`, for those who need nothing else of a config to be valid."""
    if not content.get("output"):
        raise InputError(f"{source}: `output` is required. Add it.")
    return _Paths(base, source).folder("output", str(content["output"]))


def resolve_files(key: str, patterns: list[str], source: str) -> list[str]:
    """Of a table that is named outside a config, and so from the working directory."""
    return _Paths(Path.cwd(), source).files(key, patterns, folders=True)


def _explain(error: ValidationError) -> str:
    first = error.errors()[0]
    # Pydantic names each alternative of a union in the location too.
    key = ".".join(str(part) for part in first["loc"] if "[" not in str(part))
    given = _SHORT.repr(first["input"])
    if first["type"] == "missing":
        return f"`{key}` is required. Add it."
    if first["type"] == "value_error":
        problem = str(first["ctx"]["error"])
    elif first["type"] == "model_type":
        problem = f"expected `key: value` entries, not {given}"
    else:
        problem = f"{first['msg'].replace('Input should', 'must')}, not {given}"
    stop = "" if problem.endswith((".", "?")) else "."
    return f"`{key}`: {problem}{stop}" if key else problem + stop


class _Paths:
    def __init__(self, base: Path, source: str) -> None:
        self.base, self.source = base, source

    def folder(self, key: str, text: str) -> Path:
        path = self.base / self._expand(key, text)
        existing = next(place for place in (path, *path.parents) if place.exists())
        if not existing.is_dir():
            raise self._error(key, f"{existing} is a file. Name a folder.")
        return path.resolve()

    def place(self, key: str, text: str) -> str:
        if "://" not in text:
            return str(self.base / self._expand(key, text))
        if not re.fullmatch(r"[^\s,$]+", text):
            raise self._error(key, "a URL may hold no space, comma or $. Rename the file.")
        return text

    def file(self, key: str, text: str, *, folders: bool = False) -> str:
        path = self.base / self._expand(key, text)
        if not (path.is_file() or (folders and path.is_dir())):
            problem = "is a folder, not a file" if path.is_dir() else "does not exist"
            raise self._error(
                key, f"{path} {problem}. Relative paths start from the config file's folder."
            )
        if not os.access(path, os.R_OK):
            raise self._error(key, f"{path} cannot be read. Change its permissions.")
        if path.stat().st_size > limits.MAX_INPUT_BYTES:
            raise self._error(key, f"{path} is above the limit of 1 TiB. Use a part of the data.")
        return str(path.absolute())

    def files(self, key: str, patterns: list[str], *, folders: bool = False) -> list[str]:
        """With `folders`, one that is named outright is passed on as it is."""
        found: list[str] = []
        for pattern in patterns:
            expanded = self._expand(key, pattern)
            if (self.base / expanded).exists() or not re.search(r"[*?[]", expanded):
                found.append(self.file(key, pattern, folders=folders))
                continue
            matches = glob.glob(expanded, root_dir=self.base, recursive=True)  # noqa: PTH207
            paths = [self.base / match for match in sorted(matches, key=natural_order)]
            if not any(path.is_file() for path in paths):
                raise self._error(key, f"no file matches {self.base / expanded}. Check the glob.")
            found += [str(path.absolute()) for path in paths if path.is_file()]
        seen = set()
        for name in found:
            if (real := Path(name).resolve()) in seen:
                raise self._error(key, f"{name} is named twice. List each file once.")
            seen.add(real)
        return found

    def function(self, key: str, reference: str) -> str:
        if reference == IN_MEMORY:
            return reference
        file, _, name = reference.rpartition(":")
        if not file or not name.isidentifier():
            raise self._error(key, f"write '{reference}' as `file.py:function`.")
        return f"{self.file(key, file)}:{name}"

    def _expand(self, key: str, text: str) -> str:
        def value(match: re.Match[str]) -> str:
            name = match[1] or match[2]
            if name not in os.environ:
                raise self._error(key, f"the environment variable {name} is not set. Set it.")
            return os.environ[name]

        expanded = re.sub(r"\$(?:([A-Za-z_]\w*)|\{([A-Za-z_]\w*)\})", value, text)
        try:
            expanded = os.path.expanduser(expanded)  # noqa: PTH111
            (self.base / expanded).stat()
        except (FileNotFoundError, NotADirectoryError):
            pass
        except UnicodeError:
            raise self._error(key, f"this locale cannot spell {text!a}. Use a UTF-8 one.") from None
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", error)
            raise self._error(key, f"{_SHORT.repr(text)}: {cause}. Name another path.") from None
        return expanded

    def _error(self, key: str, problem: str) -> InputError:
        return InputError(f"{self.source}: `{key}`: {problem}")
