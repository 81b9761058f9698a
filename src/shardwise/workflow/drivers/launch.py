"""Start `shardwise run`: in one worker process, or as Snakemake. Nothing here is slow to import.

As a module it is `python -m snakemake`, which a Ctrl-C ends at once until the input has been
checked. A `KeyboardInterrupt` during an import would give a traceback.
"""

import json
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import IO, NoReturn

from shardwise import runtime
from shardwise.errors import EXIT_FAILED, GO_ON, InputError, suggest
from shardwise.workflow import bundle


def run_unless_large(config: Path) -> int | None:
    """The exit status of the run, or None if Snakemake has to run what has now been checked.

    This process only waits, so that it can explain a crash of the user's code or a lack of memory.
    """
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as printed:
        status = _wait_for_worker(config, answer, printed)
        answer.seek(0)
        printed.seek(0)
        found = json.loads(answer.read() or "{}")
        if "plans" in found:
            os.set_inheritable(kept := os.dup(answer.fileno()), True)
            os.environ[bundle.PLANS_VARIABLE] = str(kept)
            return None
        if "status" in found:
            print(found["text"], end="")
            return int(found["status"])
        return _explain_crash(config, status, printed.read(), has_started="started" in found)


def _wait_for_worker(config: Path, answer: IO[bytes], printed: IO[bytes]) -> int:
    """The worker ends when its standard input closes, as it does however this process ends."""
    terminal = os.dup(2)
    files = [answer.fileno(), terminal]
    worker = subprocess.Popen(
        [sys.executable, "-m", "shardwise.workflow.drivers.local", config, *map(str, files)],
        stdin=subprocess.PIPE,
        stdout=printed,
        stderr=printed,
        pass_fds=files,
        env=os.environ | runtime.SAME_HASHES,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_IGN),
    )
    os.close(terminal)
    try:
        return worker.wait()
    finally:
        try:
            worker.communicate(timeout=5)
        except subprocess.TimeoutExpired:
            worker.kill()


def _explain_crash(config: Path, status: int, printed: bytes, *, has_started: bool) -> int:
    from shardwise.io.config.loading import load_config  # these are slow to import
    from shardwise.workflow import check
    from shardwise.workflow.batch import Batch
    from shardwise.workflow.status import report_failure

    parsed = load_config(config)
    if not has_started:
        raise check.crash(parsed, status, printed)
    return report_failure(Batch.load(Path(parsed.output)), sys.stderr)


def become_snakemake(
    config: Path, profile: str, flags: list[str], snakefile: str = "Snakefile"
) -> NoReturn:
    """It takes this process's place, so that signals and the exit status are its own."""
    command = [sys.executable]
    if profile != "htcondor":  # whose plugin Snakemake imports, and which then misses its pool
        command.append("-Wignore:The environment variable CONDOR_CONFIG")
    command += ["-m", __name__, "--snakefile", str(bundle.root() / snakefile)]
    command += ["--workflow-profile", str(bundle.root() / "profiles" / "default")]
    command += ["--profile", _profile(profile), *_working_folder(flags), *flags]
    os.environ[bundle.CONFIG_VARIABLE] = str(config.absolute())
    os.execv(sys.executable, command)


def _profile(name: str) -> str:
    own = {path.name: path for path in (bundle.root() / "profiles").iterdir()}
    del own["default"]
    if name in own:
        return str(own[name])
    users = Path(os.environ.get("XDG_CONFIG_HOME", Path.home() / ".config"), "snakemake")
    if any((place / name).exists() for place in (Path(), users, Path("/etc/xdg/snakemake"))):
        return name
    raise InputError(f"There is no profile or folder '{name}'. {suggest(name, sorted(own))}")


def _working_folder(flags: list[str]) -> list[str]:
    """Flags that move Snakemake's own records to the cache, if it cannot keep them here."""
    from shardwise.io import storage  # which imports NumPy

    cache = runtime.cache_home()
    advice = "Snakemake keeps records there. Set XDG_CACHE_HOME to another folder."
    storage.require_writable(cache / "snakemake", advice)
    is_given = any(flag == "-d" or flag.startswith("--directory") for flag in flags)
    here = Path.cwd()
    if is_given or (bundle.survives_shells(here) and storage.is_writable(here / ".snakemake")):
        return []
    storage.require_writable(cache / "shardwise", advice)
    return ["--directory", str(cache / "shardwise")]


def end_at_once(*_: object) -> None:
    os.write(2, f"Interrupted. {GO_ON}\n".encode())
    os._exit(EXIT_FAILED)


def hand_over() -> None:
    """From here on Snakemake has jobs to stop."""
    if getattr(signal.getsignal(signal.SIGINT), "__name__", "") == end_at_once.__name__:
        signal.signal(signal.SIGINT, signal.default_int_handler)


if __name__ == "__main__":
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
        signal.signal(signal.SIGINT, end_at_once)
    runpy.run_module("snakemake", run_name="__main__", alter_sys=True)
