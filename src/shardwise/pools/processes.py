"""Run one job as several processes that share a mesh of devices, through `jax.distributed`."""

import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from shardwise.errors import CAUSES, EXIT_BAD_INPUT, InputError, ShardwiseError

_VARIABLE = "SHARDWISE_TASK"
"""In a task: `slurm`, or else its index and the number of tasks."""
_PORT = "JAX_COORDINATOR_PORT"
LOST = "processes was lost"
_LOOPBACK = "127.0.0.1"
_NO_STEP = "srun: error: Unable to create step"
_HEARTBEAT_SECONDS = 60  # a process that hangs for this long counts as lost


def is_task() -> bool:
    return _VARIABLE in os.environ


def slurm_tasks() -> int:
    """Of the allocation that this process is in, or 0 if that is not known."""
    return int(os.environ.get("SLURM_NTASKS", 0))


def launch(
    command: list[str], tasks: int, cores: int, *, by_srun: bool = False, folder: Path | None = None
) -> None:
    """With srun, each task has `cores`. On one machine, they share those.

    Their key is kept in `folder` while they run, so all their nodes must see that.
    """
    from shardwise.pools import keys  # which every other job does without

    with socket.create_server((_LOOPBACK, 0)) as probe:
        port = {_PORT: str(probe.getsockname()[1])}
    with keys.made_in(folder) as own:
        _launch(command, tasks, cores, by_srun, keys.settings(own) | port)


def _launch(
    command: list[str], tasks: int, cores: int, by_srun: bool, variables: dict[str, str]
) -> None:
    if by_srun:
        if 0 < slurm_tasks() < tasks or "SLURM_JOB_ID" not in os.environ:
            raise InputError(
                f"the job needs {tasks} tasks, and its Slurm allocation has {slurm_tasks()}. "
                "Set `cluster.tasks` to as many as Slurm is asked for."
            )
        srun = ["srun", f"--ntasks={tasks}", f"--cpus-per-task={cores}", "--kill-on-bad-exit=1"]
        starts = {"slurm": [*srun, "--export=ALL", *command]}
    else:
        own = [*command, "--cores", str(max(1, cores // tasks))]
        starts = {f"{index} {tasks}": own for index in range(tasks)}
    children = [
        subprocess.Popen(
            words,
            env=os.environ | variables | {_VARIABLE: role},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
        for role, words in starts.items()
    ]
    causes: list[str] = []
    relays = [threading.Thread(target=_relay, args=(child.stdout, causes)) for child in children]
    for relay in relays:
        relay.start()
    try:
        while None in (codes := [child.poll() for child in children]) and not any(codes):
            time.sleep(0.1)
    finally:
        for child in children:
            child.kill()
            child.wait()
        for relay in relays:
            relay.join()
    if bad := [cause for cause in causes if cause.startswith(CAUSES[EXIT_BAD_INPUT])]:
        raise InputError(bad[0].removeprefix(CAUSES[EXIT_BAD_INPUT]))
    if refusals := [cause for cause in causes if cause.startswith(_NO_STEP)]:
        raise ShardwiseError(
            f"Slurm cannot start {tasks} tasks of {cores} core(s) in the job's allocation "
            f"({refusals[0]}). Change `cluster.tasks` or `cluster.cores`."
        )
    if any(codes):
        first = f" The first to say why gave this {causes[0][:300]}" if causes else ""
        raise ShardwiseError(
            f"one of the job's {tasks} {LOST}, so all were stopped. The job goes on "
            f"from its checkpoint when it runs again.{first}"
        )


@contextmanager
def joined(gpus: int) -> Iterator[None]:
    """For a task that `launch` started, before JAX first computes."""
    import jax

    # Two programs wait for each other's collectives forever unless they are the same to the byte,
    # which they are not if one comes from the cache, or records another path through our code.
    jax.config.update("jax_traceback_in_locations_limit", 0)
    jax.config.update("jax_enable_compilation_cache", False)
    start = partial(
        jax.distributed.initialize,
        heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        verify_secure_credentials=True,
    )
    if os.environ[_VARIABLE] == "slurm":
        address = f"{os.environ['SLURMD_NODENAME']}:{os.environ[_PORT]}"
        own = range(gpus) or None
        start(None, None, None, own, "slurm", coordinator_bind_address=address)
    else:
        index, tasks = map(int, os.environ[_VARIABLE].split())
        address = f"{_LOOPBACK}:{os.environ[_PORT]}"
        _keep_gloo_on_loopback()
        own = range(index, gpus, tasks) or None
        start(address, tasks, index, own, "deactivate", coordinator_bind_address=address)
    _require_peers()
    yield
    jax.distributed.shutdown()


def _require_peers() -> None:
    """The collectives take any connection, so the first thing that they carry is a proof."""
    import jax
    import numpy as np
    from jax.experimental.multihost_utils import process_allgather

    from shardwise.pools import keys

    shown = process_allgather(np.frombuffer(keys.proof(jax.process_index()), np.uint8))
    if any(one.tobytes() != keys.proof(index) for index, one in enumerate(shown)):
        raise ShardwiseError("a process without the job's key took the place of one of its tasks.")


def _keep_gloo_on_loopback() -> None:
    """Gloo listens at the host name's address, and JAX has no setting for that."""
    from jaxlib import _jax

    _jax.make_gloo_tcp_collectives = partial(_jax.make_gloo_tcp_collectives, hostname=_LOOPBACK)


def _relay(output: IO[str], causes: list[str]) -> None:
    for line in output:
        sys.stdout.write(line)
        sys.stdout.flush()
        if line.startswith((*CAUSES.values(), _NO_STEP)):
            causes.append(line.strip())
