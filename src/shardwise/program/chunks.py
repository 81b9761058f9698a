"""Apply a function to many points, a chunk at a time, on all of the process's cores."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import jax
import numpy as np

from shardwise import runtime

_SIZES = 32, 256, 2048
_local = threading.local()


def in_chunks(function: Callable[[Any], Any], points: Any, chunk: int) -> Any:
    """Every call gets exactly `chunk` points, so the result is the same on any number of cores."""
    total = len(jax.tree.leaves(points)[0])
    if total == chunk:
        return jax.tree.map(np.asarray, function(points))

    found: list[Any] = []

    def at(start: int) -> None:
        own = repeat_last(jax.tree.map(lambda leaf: leaf[start : start + chunk], points), chunk)
        piece = jax.tree.map(np.asarray, function(own))
        if not start:  # joining the pieces would hold the result twice
            found.append(jax.tree.map(lambda a: np.empty((total, *a.shape[1:]), a.dtype), piece))
        for whole, part in zip(*map(jax.tree.leaves, (found, piece)), strict=True):
            whole[start : start + chunk] = part[: total - start]

    at(0)  # alone, as it may trace
    in_threads(at, range(chunk, total, chunk))
    return found[0]


def at_points(function: Callable[[Any], Any], points: np.ndarray) -> Any:
    """`in_chunks` for work that needs no data. The larger the points, the fewer go at once."""
    return in_chunks(function, points, int(np.clip(2**20 // points.shape[1], 16, 1024)))


def padded_chunks(points: np.ndarray, size: int) -> list[np.ndarray]:
    """All of one size, so that one program serves them."""
    return [repeat_last(points[at:], size) for at in range(0, len(points), size)]


def in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """`function` must not call NumPyro, whose handlers all threads share."""
    # On an accelerator, calls at once would each take the memory that is meant for one.
    if runtime.cores() == 1 or len(items) < 2 or hasattr(_local, "is_helper") or not on_cpu():
        return list(map(function, items))
    double, products = jax.config.jax_enable_x64, jax.config.jax_default_matmul_precision

    def in_thread(item: T) -> R:
        _local.is_helper = True
        # These settings are each thread's own.
        with jax.enable_x64(double), jax.default_matmul_precision(products):
            return function(item)

    return list(_threads(runtime.cores()).map(in_thread, items))


@cache
def _threads(count: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(count)


def repeat_last(tree: Any, size: int) -> Any:
    """Lengthen the leading axis to `size`, so that a last, short piece needs no new compilation."""

    def fitted(leaf: Any) -> Any:
        return leaf[:size] if len(leaf) >= size else leaf[np.arange(size).clip(max=len(leaf) - 1)]

    return jax.tree.map(fitted, tree)


def on_cpu() -> bool:
    """Some of our programs are written for a CPU's cache and compiler, and would slow a GPU."""
    return jax.default_backend() == "cpu"


def points_wanted(usual: int, count: int) -> int:
    """In a call, for a request of `count`. An accelerator has few sizes, as each is compiled."""
    return usual if on_cpu() else max([usual, *(size for size in _SIZES if size <= count)])


def points_per_call(usual: int, wanted: int, needed: Callable[[int], int]) -> int:
    """On an accelerator, as many of the `wanted` as fit. `needed` gives the bytes for so many.

    It starts from a CPU's `usual` number, for compiling a large call can itself exhaust memory.
    """
    if on_cpu() or not (room := _room()):
        return usual

    def scaled(size: int, used: int) -> int:
        return min(2 ** max(int(size * room / max(used, 1)).bit_length() - 1, 0), wanted)

    size = min(usual, wanted)
    size = max(scaled(size, used), size) if (used := needed(size)) <= room else size
    while size > 1 and (used := needed(size)) > room:
        size = scaled(size, used)
    return size


def bytes_needed(program: Any, *arguments: Any) -> int:
    """By the compiler's own analysis. A later call with such arguments is not compiled again."""
    analysis = program.lower(*arguments).compile().memory_analysis()
    return int(analysis.temp_size_in_bytes + analysis.output_size_in_bytes)


def _room() -> int:
    """Half of a device's memory. The rest is for the shards."""
    return int((jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)) // 2
