"""One job as a process: `python -m shardwise.job OUTPUT STAGE [INDEX ...] [--cores N] [--tasks N]`.

Its log ends with `done`, or with one line that gives the cause of its failure.
"""

import argparse
import errno
import os
import socket
import sys
import traceback
from contextlib import nullcontext
from pathlib import Path

from shardwise import processes, runtime
from shardwise.errors import CAUSES, EXIT_FAILED, ShardwiseError, exit_refused


def explain(error: BaseException) -> tuple[int, str]:
    """An exit status and one line for any failure."""
    if isinstance(error, ShardwiseError):
        return error.exit_status, " ".join(str(error).split("\n"))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return EXIT_FAILED, "the disk is full. Free some space and run the same command again."
    if isinstance(error, OSError) and error.errno in (errno.EACCES, errno.EROFS):
        return EXIT_FAILED, f"{error.filename}: {error.strerror}. Change its permissions."
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return EXIT_FAILED, "out of memory. Raise `cluster.memory_mb` or `shards`."
    first_line = str(error).strip().partition("\n")[0]
    return EXIT_FAILED, f"{type(error).__name__}: {first_line}"


def main() -> int:
    runtime.collect_rarely()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("stage")
    parser.add_argument("indices", type=int, nargs="*")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--gpus", type=int, default=0)
    parser.add_argument("--tasks", type=int, default=1)
    arguments = parser.parse_args()
    together = arguments.tasks > 1
    try:
        print(
            f"process {os.getpid()} on {socket.gethostname()}, {arguments.cores} core(s)",
            flush=True,
        )
        if together and not processes.is_task():
            command = [sys.executable, "-m", "shardwise.job", *sys.argv[1:]]
            processes.launch(command, arguments.tasks, arguments.cores)
        else:
            runtime.claim(arguments.cores, arguments.gpus)
            _share_compilation(arguments.output)
            with processes.joined(arguments.gpus) if together else nullcontext(), exit_refused():
                _run(arguments)
            if together:
                return 0
    except Exception as error:
        if not isinstance(error, ShardwiseError):
            traceback.print_exc()
        status, cause = explain(error)
        print(f"\n{CAUSES[status]}{cause}", flush=True)
        return status
    print("\ndone", flush=True)
    return 0


# The imports below wait for `claim`, because NumPy reads its thread count as it is imported.


def _share_compilation(output: Path) -> None:
    from shardwise.plan import work_folder

    runtime.cache_compilation(work_folder(output.resolve()))


def _run(arguments: argparse.Namespace) -> None:
    from shardwise import progress
    from shardwise.plan import Plan
    from shardwise.stages import run_stage

    progress.log_to(sys.stdout)
    if arguments.gpus:
        runtime.require_gpu()
    if arguments.stage == "compare":
        from shardwise.batch import Batch
        from shardwise.stages import compare

        compare.run(Batch.load(arguments.output))
    else:
        run_stage(Plan.load(arguments.output), arguments.stage, *arguments.indices)


if __name__ == "__main__":
    # Tearing down JAX takes longer than many jobs do, and everything is on disk by now.
    os._exit(main())
