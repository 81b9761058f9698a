"""The checkpoints of refinement, and the time that each of its steps took."""

import shutil
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from itertools import count
from pathlib import Path
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from shardwise import runtime, storage
from shardwise.errors import DamagedFileError
from shardwise.model.plan import Plan
from shardwise.pools.base import Evaluated, Pool
from shardwise.refine import verdict
from shardwise.refine.state import History, Merged, Query
from shardwise.storage import Arrays, Json

_STEPS: dict[type, str] = {Merged: "combine", Query: "propose", Evaluated: "evaluate"}


class FileJournal:
    def __init__(self, plan: Plan, pool: Pool) -> None:
        self.plan, self.pool = plan, pool
        self.used: list[tuple[str, Json]] = []
        self.pooled_ess: list[float] = []

    def keep[T](self, number: int, kind: type[T], compute: Callable[[], T]) -> T:
        """Round −1 is the merge."""
        path = self._file(number, kind)
        try:
            arrays, meta = storage.load(path)
        except (FileNotFoundError, DamagedFileError):
            self._forget_after(number, kind)
            arrays = {}
            content = _encode(compute(), "", arrays)
            storage.save(path, arrays, {"content": content, "used": self._lap()})
            # Read back, so that a run goes on from the very same arrays as one that resumes.
            arrays, meta = storage.load(path)
        step = "mcmc" if kind is Query and self.plan.refines_by_chains else _STEPS[kind]
        self.used += [(step, used) for used in meta["used"]]
        return _decode(kind, meta["content"], arrays)

    def note(self, history: History, found: verdict.Verdict) -> None:
        self.pooled_ess.append(found.ess)
        shown = {"ess": found.ess, "least_ess": found.least_ess, "pareto_k": found.pareto_k}
        shown |= {"draws": len(history[-1].query.points)}
        warning = {"warning": verdict.first_nan(history, len(history) - 1)}
        storage.write_json(self.plan.round_note(len(history) - 1), shown | warning)
        self.charge("reduce")

    def charge(self, step: str) -> None:
        self.used += [(step, used) for used in self._lap()]

    def _lap(self) -> list[Json]:
        others, self.pool.used_elsewhere = self.pool.used_elsewhere, []
        return [runtime.lap(), *others]

    def _file(self, number: int, kind: type) -> Path:
        folder = self.plan.round_folder(number) if number >= 0 else self.plan.folder("rounds")
        return folder / f"{kind.__name__.lower()}.npz"

    def _forget_after(self, number: int, kind: type) -> None:
        if kind is Query:
            self._file(number, Evaluated).unlink(missing_ok=True)
        for later in map(self.plan.round_folder, count(number + 1)):
            if not later.exists():
                break
            shutil.rmtree(later)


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
    if isinstance(content, list):
        inner = get_args(kind)[0] if get_origin(kind) is list else Any
        return [_decode(inner, item, arrays) for item in content]
    if not isinstance(content, dict):
        return content
    if "items" not in content:
        return arrays[content["array"]] if "array" in content else float(arrays[content["float"]])
    hints = get_type_hints(kind) if is_dataclass(kind) else {}
    items = {key: _decode(hints.get(key), item, arrays) for key, item in content["items"]}
    return kind(**items) if hints else items
