"""Each chain's progress: bars on a terminal, plain lines in a log, and a file for `status`.

Samplers report between calls of their compiled code, which last about half a second. Callbacks
from inside it, as NumPyro's own bars use, would keep it out of the compilation cache.
"""

import os
import sys
import time
from pathlib import Path
from typing import Self, TextIO

import numpy as np

from shardwise.inference import watching
from shardwise.io import storage
from shardwise.types import Json
from shardwise.workflow.plan import Plan

_BAR = 20
_MOST_CHAINS = 64
_SECONDS = {"terminal": 0.1, "file": 1.0, "log": 30.0}
_job_log: TextIO | None = None


def log_to(stream: TextIO) -> None:
    """For a process that is one job, and whose output is that job's log."""
    global _job_log
    _job_log = stream


def lines(state: Json, *, bars: bool = True) -> list[str]:
    total, found = state["total"], []
    for chain, (done, divergences) in enumerate(
        zip(state["done"], state["divergences"], strict=True)
    ):
        filled = _BAR * done // total
        bar = f"[{'#' * filled:-<{_BAR}}] " if bars else ""
        phase = "warm-up " if done < state["warmup"] else "sampling"
        found.append(f"chain {chain} {phase} {bar}{done}/{total}, {divergences} divergent")
    if state["others"]:
        found.append(
            f"and {state['others']:,} more chains, {state['others_done']:,} of them finished"
        )
    return found


class Screen:
    """Lines at the foot of a terminal, which each call replaces. Elsewhere they are left out."""

    def __init__(self, stream: TextIO) -> None:
        self._stream, self._drawn = stream, 0

    def show(self, passing: list[str], *, above: list[str]) -> None:
        text = "".join(f"{line}\n" for line in above)
        if self._stream.isatty():
            try:
                columns, rows = os.get_terminal_size(self._stream.fileno())
            except OSError:
                columns = rows = 0
            # A line that wraps, or scrolls off the top, could not be replaced.
            room = max((rows or 24) - 2, 1)
            if len(passing) > room:
                passing = [*passing[: room - 1], f"... {len(passing) - room + 1} more lines"]
            erase = f"\x1b[{self._drawn}A\r\x1b[J" if self._drawn else ""
            text = erase + text + "".join(f"{line[: (columns or 80) - 1]}\n" for line in passing)
            self._drawn = len(passing)
        print(text, end="", file=self._stream, flush=True)


class Progress(watching.Progress):
    def __init__(self, stream: TextIO | None, file: Path | None = None) -> None:
        jax = sys.modules.get("jax")
        if jax and jax.process_index() > 0:  # the first process speaks for all
            stream = file = None
        self._stream, self._file = stream, file
        self._screen = Screen(stream) if stream and stream.isatty() else None
        self._shown_at = self._saved_at = -np.inf
        self._state: Json = {}

    @classmethod
    def of_job(cls, plan: Plan, stage: str, *indices: int) -> Self:
        return cls(_job_log, plan.progress_file(stage, *indices))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error: object, *_: object) -> None:
        if self._state and self._stream:
            last = lines(self._state, bars=self._screen is not None)
            (self._screen or Screen(self._stream)).show([], above=last)
        if self._file and error is None:
            self._file.unlink(missing_ok=True)

    def say(self, text: str) -> None:
        if self._stream:
            print(text, file=self._stream, flush=True)

    def update(self, done: np.ndarray, divergences: np.ndarray, warmup: int, total: int) -> None:
        others = done[_MOST_CHAINS:]
        self._state = {
            "done": done[:_MOST_CHAINS].tolist(),
            "divergences": divergences[:_MOST_CHAINS].tolist(),
            "others": len(others),
            "others_done": int(np.sum(others == total)),
            "warmup": warmup,
            "total": total,
        }
        now = time.monotonic()
        if self._file and now - self._saved_at >= _SECONDS["file"]:
            storage.write_json(self._file, self._state)
            self._saved_at = now
        if self._stream and now - self._shown_at >= _SECONDS["terminal" if self._screen else "log"]:
            if self._screen:
                self._screen.show(lines(self._state), above=[])
            else:
                self.say("\n".join(lines(self._state, bars=False)))
            self._shown_at = now
