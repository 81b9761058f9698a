"""Load a user's function from their file, and explain failures inside it."""

import inspect
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any

from shardwise.errors import InputError, ShardwiseError, exit_problem, suggest
from shardwise.io import storage
from shardwise.io.config import Config
from shardwise.io.config.loading import IN_MEMORY
from shardwise.models.analysis import Functions

# Modules from beside a model file, by that file, as of its last loading.
_helpers: dict[Path, dict[str, Path]] = {}


def load_function(config: Config, key: str, functions: Functions) -> Callable[..., Any]:
    """The function that the config key `model` or `population` names."""
    reference = getattr(config, key)
    if reference == IN_MEMORY:
        if key not in functions:
            raise InputError(f"`{key}` was a Python object. Pass it to `shardwise.fit` again.")
        return functions[key]
    return load_reference(reference)


def load_reference(reference: str) -> Callable[..., Any]:
    """The function behind `file.py:function`."""
    file, _, name = reference.rpartition(":")
    path = Path(file)
    sources = [path, *_helpers.get(path, {}).values()]
    module = _execute(path, tuple(storage.file_hash(one) for one in sources if one.exists()))
    function = getattr(module, name, None)
    if not callable(function):
        defined = [n for n, value in vars(module).items() if inspect.isfunction(value)]
        raise InputError(f"{path}: there is no function '{name}'. {suggest(name, defined)}")
    return function


def forget() -> None:
    """Have each file run again when it is next loaded, for it may read others that have changed."""
    _execute.cache_clear()


def source_files(config: Config, key: str) -> list[str]:
    reference = getattr(config, key)
    return [] if reference == IN_MEMORY else files_of(reference)


def files_of(reference: str) -> list[str]:
    """A loaded function's file, and the modules that it imported from its own folder."""
    source = reference.rpartition(":")[0]
    if source in sys.modules:  # named as `module:function`
        return [file] if (file := sys.modules[source].__file__) else []
    return [str(one) for one in (Path(source), *_helpers[Path(source)].values())]


def source_text(function: Callable[..., Any]) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


@contextmanager
def users_code(file: str, advice: str = "Correct the model.") -> Iterator[None]:
    """Report an exception as one message, with the line of `file` that it came from."""
    try:
        yield
    except (ShardwiseError, MemoryError):
        raise
    except (Exception, SystemExit) as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == file]
        where = f"{file}, line {lines[-1]}" if lines else file
        if isinstance(error, SystemExit):
            raise InputError(f"{where}: {exit_problem(error)}") from None
        detail = str(error).strip().partition("\n")[0][:300].rstrip(".")
        raise InputError(f"{where}: {type(error).__name__}: {detail}. {advice}") from error


def file_of(function: Callable[..., Any]) -> str:
    code = getattr(inspect.unwrap(getattr(function, "func", function)), "__code__", None)
    return code.co_filename if code else "the model"


@lru_cache(maxsize=16)
def _execute(path: Path, hashes: tuple[str, ...]) -> ModuleType:
    """`hashes` makes a long-lived process load a file again once it has changed."""
    for name in _helpers.get(path, {}):
        sys.modules.pop(name, None)
    module = ModuleType(f"shardwise_model_{storage.digest(str(path))}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    before = set(sys.modules)
    sys.path.insert(0, str(path.parent))
    try:
        with users_code(str(path)):
            exec(compile(path.read_bytes(), path, "exec"), vars(module))
    finally:
        sys.path.remove(str(path.parent))
    files = {n: getattr(sys.modules[n], "__file__", None) for n in sys.modules.keys() - before}
    _helpers[path] = {
        name: Path(file)
        for name, file in sorted(files.items())
        if file and Path(file).is_relative_to(path.parent) and "site-packages" not in file
    }
    return module
