"""Set up a process for numerical work: threads, devices, precision and the compilation cache."""

import gc
import os
import resource
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from shardwise.errors import ShardwiseError

SAME_HASHES = {"PYTHONHASHSEED": "0"}
"""For a check, so that a model that loops over a set gets the same keys each time."""
_THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
_LEADER = "SHARDWISE_LEADER"
_MOST_LOCAL_CORES = 16
_DAY, _CACHE_DAYS, _CACHE_BYTES = 86_400, 30, 2**30
_CACHE_SETTINGS: dict[str, Any] = {
    "jax_persistent_cache_enable_xla_caches": "none",  # whose path would be in every key
    "jax_persistent_cache_min_compile_time_secs": 0,
}
_cpu_start = 0.0
_claimed = False
_cores = 1


def claim(cores: int, gpus: int | None = None) -> None:
    """Limit this process to its share of the machine. Call before NumPy and JAX are imported.

    Each core takes one chain, shard or chunk of points, so the arithmetic is the same for any
    number of cores. `gpus=None` leaves the choice of platform to JAX.
    """
    global _cores, _claimed
    _cores, _claimed = cores, True
    os.environ.update(dict.fromkeys(_THREAD_VARIABLES, "1"))
    os.environ.update(JAX_NUM_CPU_DEVICES=str(cores), PJRT_NPROC="1")
    flags = "--xla_cpu_prefer_vector_width=512 --xla_cpu_multi_thread_eigen=false"
    flags += " --xla_gpu_deterministic_ops=true"  # or its sums are in no fixed order
    os.environ["XLA_FLAGS"] = f"{flags} {os.environ.get('XLA_FLAGS', '')}"
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if gpus == 0:
        os.environ["JAX_PLATFORMS"] = "cpu"


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """What `claim` does for BLAS, within a user's program.

    Our matrices are small, and on a busy machine its threads mostly wait for each other.
    """
    import scipy.linalg  # noqa: F401  (it brings a second BLAS, and only a loaded one is limited)
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, user_api="blas"):
        yield


def cores() -> int:
    return _cores


def local_cores() -> int:
    """As many of this machine's as one process can keep busy."""
    allowed = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(allowed or 1, _MOST_LOCAL_CORES)


def checkpoint_seconds() -> float:
    return float(os.environ.get("SHARDWISE_CHECKPOINT_SECONDS", 120))


def collect_rarely() -> None:
    """For a short-lived process, whose imports would set off many needless garbage collections."""
    gc.set_threshold(100_000)


def lead() -> dict[str, str]:
    """The environment by which a process that this one starts can `follow` it."""
    return {_LEADER: str(os.getpid())}


def follow(last_words: str = "") -> None:
    """End this process with the one that holds the folder's lock, however that ends."""
    import psutil

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            leader = psutil.Process(int(os.environ[_LEADER]))
            while leader.is_running() and leader.status() != psutil.STATUS_ZOMBIE:
                time.sleep(0.1)
        with suppress(OSError):  # a pipe to the leader
            os.write(1, last_words.encode())
        os._exit(1)

    if _LEADER in os.environ:
        threading.Thread(target=watch, daemon=True).start()


@contextmanager
def private_files(output: Path | None = None) -> Iterator[None]:
    """Around work on the data, whose copies only their owner may read.

    If that makes the `output` folder, or any above it, those follow the user's own umask.
    """
    new = [one for one in (output, *output.parents) if not os.path.lexists(one)] if output else []
    before = os.umask(0o077)
    try:
        yield
    finally:
        os.umask(before)
        for folder in filter(os.path.isdir, new):
            folder.chmod(folder.stat().st_mode | 0o777 & ~before)


def cache_home() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute()


def _cache_folder() -> str:
    """For all of a user's compiled programs, or "" if there is no room: that costs only time."""
    try:
        folder = cache_home() / "shardwise" / "compiled"
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)  # a program can hold constants, and whoever can write one runs code
        _prune(folder)
    except (OSError, RuntimeError):  # the latter if there is no home
        return ""
    return str(folder)


def _prune(folder: Path) -> None:
    """Once a day, remove the programs that were last used long ago or that exceed the limit."""
    stamp, now, total = folder / "pruned", time.time(), 0
    if stamp.exists() and now - stamp.stat().st_mtime < _DAY:
        return
    stamp.touch()
    programs = [(path, path.stat()) for path in folder.glob("*-cache")]
    for path, stat in sorted(programs, key=lambda program: -program[1].st_atime):
        total += stat.st_size
        if not stat.st_size or total > _CACHE_BYTES or now - stat.st_atime > _CACHE_DAYS * _DAY:
            path.unlink(missing_ok=True)


def cache_compilation() -> None:
    """For a process of our own, before JAX is imported. A cache that the user has named wins."""
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := _cache_folder()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder
    for name, value in _CACHE_SETTINGS.items():
        os.environ.setdefault(name.upper(), str(value))


@contextmanager
def cached_compilation() -> Iterator[None]:
    """The same within a user's program, whose JAX settings are put back afterwards."""
    import jax
    from jax.experimental.compilation_cache.compilation_cache import reset_cache

    if jax.config.jax_compilation_cache_dir is not None or not (folder := _cache_folder()):
        yield
        return

    def apply(settings: dict[str, Any]) -> None:
        for name, value in settings.items():
            jax.config.update(name, value)
        reset_cache()  # JAX decides once whether it has a cache, and where

    ours = _CACHE_SETTINGS | {"jax_compilation_cache_dir": folder}
    theirs = {name: getattr(jax.config, name) for name in ours}
    apply(ours)
    try:
        yield
    finally:
        apply(theirs)


def make_room_to_compile() -> None:
    """Between analyses. Each compiled program holds memory maps, of which Linux allows a process
    only so many: a few hundred fits of different shapes would use them up."""
    import jax

    with suppress(FileNotFoundError):  # on another system
        allowed = int(Path("/proc/sys/vm/max_map_count").read_text())
        if Path("/proc/self/maps").read_bytes().count(b"\n") > allowed / 2:
            jax.clear_caches()


def claim_once(cores: int) -> None:
    """For a long-lived worker, which takes whatever device JAX finds there."""
    if not _claimed:
        claim(cores)
        cache_compilation()
        if jax := sys.modules.get("jax"):  # which a task's arguments can bring
            folder = os.environ.get("JAX_COMPILATION_CACHE_DIR")
            for name, value in (_CACHE_SETTINGS | {"jax_compilation_cache_dir": folder}).items():
                jax.config.update(name, value)


def require_gpu() -> None:
    import jax

    if jax.default_backend() == "cpu":
        raise ShardwiseError(
            "`cluster.gpus` is set, but JAX finds no GPU in this job. "
            "Install shardwise's `cuda` extra, or remove the setting."
        )


@contextmanager
def double_precision() -> Iterator[None]:
    """Compute in float64 without changing the setting for the rest of a user's program.

    Whatever stays in float32 keeps all its digits: by default a GPU's products keep only three.
    """
    import jax

    if _claimed:  # or threads that call programs would take turns
        jax.config.update("jax_cpu_enable_async_dispatch", False)
    # Importing ArviZ leaves a lazy stand-in for NumPyro, which breaks `numpyro.factor` if one of
    # its submodules is imported first. Touching it loads the real package.
    getattr(sys.modules.get("numpyro"), "sample", None)
    with jax.enable_x64(True), jax.default_matmul_precision("highest"):
        yield


def lap() -> dict[str, Any]:
    """`usage`, after which CPU time is counted from zero again."""
    global _cpu_start
    used = usage()
    _cpu_start += used["cpu_seconds"]
    return used


def usage() -> dict[str, Any]:
    """What this process has used since the last `lap`."""
    jax = sys.modules.get("jax")
    return {
        "cpu_seconds": time.process_time() - _cpu_start,
        "peak_memory_mb": _peak_memory_mb(),
        "devices": [device.device_kind for device in jax.local_devices()] if jax else [],
    }


def added(used: list[dict[str, Any]]) -> dict[str, Any]:
    """The `usage` of several processes or steps as one."""
    return {
        "cpu_seconds": sum(one["cpu_seconds"] for one in used),
        "peak_memory_mb": max((one["peak_memory_mb"] for one in used), default=0.0),
        "devices": sorted({device for one in used for device in one["devices"]}),
    }


def _peak_memory_mb() -> float:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    # Linux's `ru_maxrss` starts from the peak of the parent process.
    return int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) / 2**10
