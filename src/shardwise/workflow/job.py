"""One job as a process: `python -m shardwise.workflow.job OUTPUT JOB [OPTIONS]`.

Its log ends with `done`, or with one line that gives the cause of its failure.
"""

import argparse
import os
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from pathlib import Path

from shardwise import runtime
from shardwise.errors import CAUSES, EXIT_FAILED, INTERRUPTED, ShardwiseError, explain
from shardwise.pools import processes
from shardwise.workflow import gpus

_PUBLISHING = ("results", "products", "compare")  # their files follow the user's umask


def main() -> int:
    runtime.collect_rarely()
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path)
    parser.add_argument("job", help="its name in the graph, such as sample-3")
    parser.add_argument("--cores", type=int, default=1)
    parser.add_argument("--gpus", type=int, default=0)
    parser.add_argument("--on", choices=["here", "slurm"], help="if not in another's queue")
    arguments = parser.parse_args()
    if arguments.on == "here":
        runtime.follow(f"\n{INTERRUPTED}\n")
    runtime.claim(arguments.cores, arguments.gpus)

    def work() -> None:
        is_local = arguments.on == "here" and not processes.is_task()
        with gpus.taken(arguments.gpus if is_local else 0):
            _run(arguments)

    return logged(arguments.job, arguments.cores, work)


def logged(name: str, cores: int, work: Callable[[], None]) -> int:
    """Do a job, and print the first and last lines of its log. Returns its exit status."""
    try:
        print(f"process {os.getpid()} on {socket.gethostname()}, {cores} core(s)", flush=True)
        with nullcontext() if name in _PUBLISHING else runtime.private_files():
            work()
    except KeyboardInterrupt:
        print(f"\n{INTERRUPTED}", flush=True)
        return EXIT_FAILED
    except Exception as error:
        if not isinstance(error, ShardwiseError):
            traceback.print_exc()
        status, cause = explain(error)
        print(f"\n{CAUSES[status]}{cause}", flush=True)
        return status
    if not processes.is_task():
        print("\ndone", flush=True)
    return 0


def _run(arguments: argparse.Namespace) -> None:
    # These wait for `claim`, because NumPy reads its thread count as it is imported.
    from shardwise.io import storage
    from shardwise.workflow import execute, graph, progress, resources
    from shardwise.workflow.batch import Batch
    from shardwise.workflow.plan import Plan

    if arguments.job in execute.OF_BATCH:
        execute.OF_BATCH[arguments.job](Batch.load(arguments.output))
        return
    plan, job = Plan.load(arguments.output), graph.Job.parse(arguments.job)
    by_srun = arguments.on == "slurm" or processes.slurm_tasks() > 1
    tasks = resources.request(plan, job.stage, several_nodes=by_srun).tasks
    if tasks > 1 and not processes.is_task():
        command = [sys.executable, "-m", "shardwise.workflow.job", *sys.argv[1:]]
        processes.launch(command, tasks, arguments.cores, by_srun=by_srun, folder=plan.work)
    else:
        runtime.cache_compilation()
        progress.log_to(sys.stdout)
        with processes.joined(arguments.gpus) if processes.is_task() else nullcontext():
            if arguments.gpus:
                runtime.require_gpu()
            if job.stage == "calibrate":
                from shardwise.workflow.calibration import fits

                fits.run(plan, job)
            else:
                execute.execute(plan, job)
    if not processes.is_task():
        storage.write_json(plan.done_file(job.name), {})


if __name__ == "__main__":
    # Tearing down JAX takes longer than many jobs do, and everything is on disk by now.
    os._exit(main())
