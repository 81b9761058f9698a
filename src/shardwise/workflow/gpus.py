"""Give each job on one machine GPUs of its own. On a cluster, the scheduler does that."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from importlib.metadata import entry_points
from itertools import count
from pathlib import Path

import filelock

from shardwise.errors import InputError

_VISIBLE = "CUDA_VISIBLE_DEVICES"


@cache
def visible() -> list[str]:
    if _VISIBLE in os.environ:
        return [one.strip() for one in os.environ[_VISIBLE].split(",") if one.strip()]
    if not shutil.which("nvidia-smi"):
        return []
    words = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
    answer = subprocess.run(words, capture_output=True, text=True)
    return [] if answer.returncode else answer.stdout.split()


@cache
def notes(wanted: int) -> list[str]:
    """Why JAX could not use a GPU here. The nodes may have what this machine lacks."""
    if not wanted:
        return []
    if not entry_points(group="jax_plugins"):
        return [
            "`cluster.gpus` is set, but this JAX cannot use a GPU. Install shardwise's `cuda` "
            "extra in the environment of the jobs."
        ]
    environment = os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    words = [sys.executable, "-c", "import jax; jax.devices('gpu')"]
    tried = subprocess.run(words, env=environment, capture_output=True, text=True)
    cause = tried.stderr.strip().rpartition("\n")[2][:300]
    text = f"`cluster.gpus` is set, but JAX can use no GPU on this machine ({cause})."
    return [f"{text} That matters only if the jobs run here."] if tried.returncode else []


@contextmanager
def taken(wanted: int) -> Iterator[None]:
    """Wait until so many are free of this user's other jobs, and hide the rest from JAX."""
    if 0 < len(visible()) < wanted:
        raise InputError(f"`cluster.gpus` is {wanted}, but this machine shows {len(visible())}.")
    if not wanted or not visible():  # JAX has the last word on whether there is one
        yield
        return
    for tries in count():
        with ExitStack() as held:
            own: list[str] = []
            for name in visible():
                if len(own) < wanted:
                    with suppress(filelock.Timeout):
                        held.enter_context(_lock(name).acquire(timeout=0))
                        own.append(name)
            if len(own) == wanted:
                os.environ[_VISIBLE] = ",".join(own)
                print(f"GPU {os.environ[_VISIBLE]}", flush=True)
                yield
                return
        if not tries:
            print("waiting for a free GPU", flush=True)
        time.sleep(0.5 + os.getpid() % 100 / 100)  # out of step with other jobs that wait


def _lock(name: str) -> filelock.BaseFileLock:
    file = f"shardwise-{os.getuid()}-gpu-{name.replace('/', '-')}.lock"
    return filelock.FileLock(Path(tempfile.gettempdir(), file))
