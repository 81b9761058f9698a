"""Keep compiled programs and loaded shards in a process that runs many jobs of one run."""

from collections.abc import Callable, Hashable
from typing import Any

from shardwise import runtime
from shardwise.models import loading
from shardwise.workflow.plan import Plan

_kept: dict[Hashable, Any] = {}
_owner: tuple[str, str] | None = None


def reused[T](plan: Plan, name: Hashable, build: Callable[[], T]) -> T:
    global _owner
    owner = (plan.config.output, plan.keys["results"])
    if owner != _owner:
        _kept.clear()
        loading.forget()
        runtime.make_room_to_compile()
        _owner = owner
    if name not in _kept:
        _kept[name] = build()
    return _kept[name]


def forget() -> None:
    _kept.clear()
