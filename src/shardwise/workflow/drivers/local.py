"""The worker of `shardwise run`: check the input and, if the analysis is small, fit it too.

Its arguments are the config, and the descriptors of the file for its answer and of the terminal.
"""

import json
import os
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TextIO

from shardwise import runtime

if __name__ == "__main__":  # NumPy reads its thread count as it is imported
    runtime.collect_rarely()
    runtime.claim(runtime.local_cores(), gpus=0)

from shardwise.errors import EXIT_FAILED, INTERRUPTED, explain
from shardwise.io import storage
from shardwise.io.config.loading import load_config
from shardwise.types import Json
from shardwise.workflow import check, job, progress, resources, status
from shardwise.workflow.batch import Batch, begin
from shardwise.workflow.drivers import direct

# Beyond these, Snakemake's start is a small part of the cost, and its retries are worth having.
_SMALL_SECONDS = 300
_SMALL_BYTES = 2**29


class _JobFailedError(Exception):
    """Its log has the cause."""


def is_small(batch: Batch) -> bool:
    for plan in batch.plans:
        cluster = plan.config.cluster
        if cluster.tasks or cluster.gpus or cluster.cores or cluster.rounds == "queued":
            return False
        if plan.shards * plan.description.cost.bytes > _SMALL_BYTES:
            return False
    return sum(map(resources.projected_seconds, batch.plans)) < _SMALL_SECONDS


def _run(file: Path, answer: int, terminal: TextIO) -> Json:
    config = load_config(file)
    runtime.cache_compilation()
    batch, lock = begin(config, check.make_plans_privately)
    if not (config.cluster.dask_scheduler or is_small(batch)):
        return {"plans": [plan.to_json() for plan in batch.plans]}
    if config.cluster.dask_scheduler:
        os.dup2(terminal.fileno(), 2)  # for what Dask has to say
    _reply(answer, {"started": True})
    progress.log_to(sys.stdout)
    try:
        client = config.cluster.dask_scheduler
        direct.drive(batch, _run_logged, terminal, driver="local", client=client)
    except _JobFailedError:
        return {"status": status.report_failure(batch, terminal), "text": ""}
    finally:
        lock.release()
    code, text = status.closing(batch)
    return {"status": code, "text": f"{text}\n"}


def _run_logged(log: Path, work: Callable[[], None]) -> None:
    """As Snakemake's rules do, send all that a job prints to its log."""
    log.parent.mkdir(exist_ok=True)
    before = [os.dup(1), os.dup(2)]
    with log.open("wb") as file:
        _print_to([file.fileno()] * 2)
    code = job.logged(log.stem, runtime.cores(), work)
    _print_to(before)
    for descriptor in before:
        os.close(descriptor)
    if code:
        raise _JobFailedError


def _print_to(descriptors: list[int]) -> None:
    for stream, descriptor in zip((sys.stdout, sys.stderr), descriptors, strict=True):
        stream.flush()
        os.dup2(descriptor, stream.fileno())


def _end_with_input(pipe: int) -> None:
    os.read(pipe, 1)
    with suppress(OSError):
        os.write(1, f"\n{INTERRUPTED}\n".encode())
    os._exit(EXIT_FAILED)


def _reply(answer: int, content: Json) -> None:
    os.ftruncate(answer, 0)
    os.pwrite(answer, json.dumps(content).encode(), 0)


def main(config: Path, answer: int, terminal: TextIO) -> None:
    threading.Thread(target=_end_with_input, args=[os.dup(0)], daemon=True).start()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    try:
        found = _run(config, answer, terminal)
    except Exception as error:
        code, cause = explain(error)
        print(f"error: {cause}", file=terminal)
        found = {"status": code, "text": ""}
    terminal.flush()
    _reply(answer, storage.plain(found))


if __name__ == "__main__":
    stream = os.fdopen(int(sys.argv[3]), "w", buffering=1, errors="backslashreplace")
    main(Path(sys.argv[1]), int(sys.argv[2]), stream)
    os._exit(0)  # tearing down JAX is slow
