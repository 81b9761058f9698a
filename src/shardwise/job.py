"""One job as a process: `python -m shardwise.job OUTPUT STAGE [INDEX ...] [--cores N]`.

Its log ends with `done`, or with one line that gives the cause of its failure.
"""

import argparse
import errno
import os
import socket
import sys
import traceback
from pathlib import Path

from shardwise import runtime
from shardwise.errors import EXIT_BAD_INPUT, EXIT_FAILED, ShardwiseError

CAUSES = {EXIT_FAILED: "error: ", EXIT_BAD_INPUT: "input error: "}


def explain(error: BaseException) -> tuple[int, str]:
    """An exit status and one line for any failure."""
    if isinstance(error, ShardwiseError):
        return error.exit_status, " ".join(str(error).split("\n"))
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return EXIT_FAILED, "the disk is full. Free some space and run the same command again."
    if isinstance(error, MemoryError) or "RESOURCE_EXHAUSTED" in str(error):
        return EXIT_FAILED, "out of memory. Raise `cluster.memory_mb` or `shards`."
    first_line = str(error).strip().partition("\n")[0]
    return EXIT_FAILED, f"{type(error).__name__}: {first_line}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("stage")
    parser.add_argument("indices", type=int, nargs="*")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--gpus", type=int, default=0)
    arguments = parser.parse_args()
    runtime.claim(arguments.cores, arguments.gpus)

    # Only now, because NumPy reads its thread count as it is imported.
    from shardwise.plan import Plan
    from shardwise.stages import run_stage

    try:
        print(f"process {os.getpid()} on {socket.gethostname()}, {arguments.cores} core(s)")
        sys.stdout.flush()
        plan = Plan.load(arguments.output)
        runtime.cache_compilation(plan.work)
        if arguments.gpus:
            runtime.require_gpu()
        run_stage(plan, arguments.stage, *arguments.indices)
    except Exception as error:
        if not isinstance(error, ShardwiseError):
            traceback.print_exc()
        status, cause = explain(error)
        print(f"\n{CAUSES[status]}{cause}", flush=True)
        return status
    print("\ndone", flush=True)
    return 0


if __name__ == "__main__":
    # Tearing down JAX takes longer than many jobs do, and everything is on disk by now.
    os._exit(main())
