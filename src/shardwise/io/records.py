"""Store a tree of dataclasses, lists, mappings and arrays, without pickle."""

from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_args, get_type_hints

import numpy as np

from shardwise.io import storage
from shardwise.types import Arrays, Json


def save(path: Path, record: Any, meta: Json) -> None:
    arrays: Arrays = {}
    content = _encode(record, "", arrays)
    storage.save(path, arrays, meta | {"content": content})


def load[T](path: Path, kind: type[T]) -> tuple[T, Json]:
    arrays, meta = storage.load(path)
    return _decode(kind, meta["content"], arrays), meta


def _encode(value: Any, name: str, arrays: Arrays) -> Any:
    """As JSON, in which a mapping is a list of pairs, and `{"array": NAME}` stands for an array."""
    if is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in fields(value)}
    if isinstance(value, dict):
        return {"items": [[k, _encode(v, f"{name}/{k}", arrays)] for k, v in value.items()]}
    if isinstance(value, list):
        return [_encode(item, f"{name}/{at}", arrays) for at, item in enumerate(value)]
    if isinstance(value, np.ndarray | float):  # JSON has no infinity
        arrays[name[1:]] = np.asarray(value)
        return {"float" if isinstance(value, float) else "array": name[1:]}
    return value


def _decode(kind: Any, content: Any, arrays: Arrays) -> Any:
    """`kind` may be a dataclass, a list of one, or one that is optional."""
    kind = next(filter(is_dataclass, [kind, *get_args(kind)]), None)
    if isinstance(content, list):
        return [_decode(kind, item, arrays) for item in content]
    if not isinstance(content, dict):
        return content
    if "items" not in content:
        return arrays[content["array"]] if "array" in content else float(arrays[content["float"]])
    hints = get_type_hints(kind) if kind else {}
    items = {key: _decode(hints.get(key), item, arrays) for key, item in content["items"]}
    return kind(**items) if kind else items
