"""Read YAML within stated limits, and keep each value's spelling for the keys that take text."""

import re
from pathlib import Path
from typing import Any, ClassVar

import yaml

from shardwise import limits
from shardwise.errors import InputError
from shardwise.io.config.base import Unquoted
from shardwise.io.text import read_text

_TAG = "tag:yaml.org,2002:"


class _RefusedError(yaml.MarkedYAMLError):
    pass


class _Loader(yaml.SafeLoader):
    yaml_constructors: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        tag: yaml.SafeLoader.yaml_constructors[tag]
        for tag in (None, *(_TAG + name for name in ("null", "str", "seq", "map")))
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = 0
        # Each finished node's characters and levels, with its aliases written out.
        self._extent: dict[yaml.Node, tuple[int, int]] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        mark, is_alias = self.peek_event().start_mark, self.check_event(yaml.AliasEvent)
        self._depth += 1
        _require_within_limits(0, self._depth, mark)
        node: Any = super().compose_node(parent, index)
        self._depth -= 1
        if not is_alias:
            self._extent[node] = self._measure(node)
            _require_distinct_keys(node)
        elif node not in self._extent:
            raise _RefusedError(problem="an alias holds itself. Remove it", problem_mark=mark)
        size, levels = self._extent[node]
        _require_within_limits(size, self._depth + levels, mark)
        return node

    def _measure(self, node: yaml.Node) -> tuple[int, int]:
        if isinstance(node, yaml.ScalarNode):
            return len(node.value) + 1, 1
        is_list = isinstance(node, yaml.SequenceNode)
        children = node.value if is_list else [one for pair in node.value for one in pair]
        sizes, levels = zip((0, 0), *(self._extent[child] for child in children), strict=True)
        return 1 + sum(sizes), 1 + max(levels)

    def construct_unquoted(self, node: yaml.ScalarNode) -> str:
        """YAML 1.1 reads 010 as 8 and 2:00:00 as 7200. Here they are ten, and text."""
        text = self.construct_scalar(node)
        try:
            if re.fullmatch(r"[-+]?\d+", text) and node.tag == _TAG + "int":
                return Unquoted(text, int(text))
            if ":" not in text:
                return Unquoted(text, yaml.SafeLoader.yaml_constructors[node.tag](self, node))
        except (ValueError, LookupError):
            pass
        return text


for _name in ("bool", "int", "float"):
    _Loader.yaml_constructors[_TAG + _name] = _Loader.construct_unquoted
for _name in ("timestamp", "value"):  # no key takes a date, and `value` is a lone =
    _Loader.yaml_constructors[_TAG + _name] = _Loader.construct_scalar
# Numbers that YAML 1.1 leaves as text: 08, and 1e-3.
_Loader.add_implicit_resolver(_TAG + "int", re.compile(r"[-+]?[0-9]+$"), list("-+0"))
_Loader.add_implicit_resolver(
    _TAG + "float", re.compile(r"[-+]?[0-9.]+[eE][-+]?[0-9]+$"), list("-+.0123456789")
)


def _require_within_limits(size: int, levels: int, mark: yaml.Mark) -> None:
    if levels > limits.MAX_CONFIG_DEPTH:
        problem = f"nested more than {limits.MAX_CONFIG_DEPTH} levels deep. Remove some brackets"
    elif size > limits.MAX_CONFIG_BYTES:
        problem = (
            f"with its aliases written out, this is above the limit of "
            f"{limits.MAX_CONFIG_BYTES // 2**20} MiB. Use fewer, and put long arrays in the table"
        )
    else:
        return
    raise _RefusedError(problem=problem, problem_mark=mark)


def _require_distinct_keys(node: yaml.Node) -> None:
    seen = set()
    for key, _ in node.value if isinstance(node, yaml.MappingNode) else []:
        if isinstance(key, yaml.ScalarNode):
            if key.value in seen:
                problem = f"the key '{key.value}' appears twice. Keep one"
                raise _RefusedError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)


def parse_yaml(text: str, source: str) -> Any:
    try:
        return yaml.load(text, _Loader)
    except yaml.YAMLError as error:
        raise InputError(_explain(error, text, source)) from None
    except (ValueError, OverflowError):  # PyYAML does not check an escape such as "\UFFFFFFFF"
        raise InputError(
            f"{source}: not valid YAML: a \\ in double quotes. Use single quotes."
        ) from None


def _explain(error: yaml.YAMLError, text: str, source: str) -> str:
    mark = getattr(error, "problem_mark", None)
    problem = getattr(error, "problem", None) or "it is not text"
    if not isinstance(error, _RefusedError):
        problem = f"not valid YAML: {problem}. Indent with spaces, and quote odd values"
        # Pasted from a web page, it looks like a space, and YAML often stumbles only lines later.
        if pasted := re.search(r"(?m)^[^#\n]*:\xa0|^[ -]*\xa0", text):
            line = text.count("\n", 0, pasted.start()) + 1
            return f"{source}, line {line}: a no-break space. Type a plain space in its place."
    return f"{source}, line {mark.line + 1}: {problem}." if mark else f"{source}: {problem}."


def read_yaml(path: Path) -> dict[str, Any]:
    if not path.is_file():
        raise InputError(f"{path}: no such config file. `shardwise init` writes a starter.")
    if path.stat().st_size > limits.MAX_CONFIG_BYTES:
        raise InputError(f"{path}: too large for a config. Give the YAML file, not the data.")
    try:
        text = read_text(path)
    except PermissionError:
        raise InputError(f"{path} cannot be read. Change its permissions.") from None
    content = parse_yaml(text, str(path))
    if not isinstance(content, dict):
        raise InputError(f"{path}: expected `key: value` lines. `shardwise init` writes a starter.")
    return content
