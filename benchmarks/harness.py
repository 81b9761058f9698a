"""Start the real commands on a small analysis, for the fault study and the workflow tests."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import shardwise
from benchmarks import USER_ENVIRONMENT, truths
from benchmarks.common import ROOT

ENVIRONMENT = USER_ENVIRONMENT | {
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{USER_ENVIRONMENT['PATH']}"
}
QUEUE_TOOLS = (ROOT / "tests/queue_tools.sh").read_text()
TWO_NODES = {"tasks": 2, "cores": 1, "memory_mb": 5000}  # which one node cannot hold twice
_NOTE = """
import os, sys
if "LOADED" in os.environ:
    with open(os.environ["LOADED"], "a") as file:
        print(os.path.basename(sys.argv[0]), file=file)
"""


def regression_data():
    return truths.conjugate_data(np.random.default_rng(7), rows=601)[0]


def write_regression(folder, **settings):
    """The conjugate regression as files. Returns the config's path."""
    folder.mkdir(parents=True, exist_ok=True)
    data = regression_data()
    columns = {"y": data["y"], "X<b>1</b>": data["X"][:, 0], "X$(touch pwned);'2": data["X"][:, 1]}
    pd.DataFrame(columns).to_csv(folder / "rows.csv", index=False)
    (folder / "regression.py").write_text((ROOT / "benchmarks/models.py").read_text() + _NOTE)
    config = {
        "output": "out",
        "shards": 2,
        "products": False,
        "model": "regression.py:conjugate",
        "data": "rows.csv",
        "arguments": {"X": {"columns": "X*"}},
    }
    (folder / "config.yaml").write_text(yaml.safe_dump(config | settings))
    return folder / "config.yaml"


def edit(config, **settings):
    config.write_text(yaml.safe_dump(yaml.safe_load(config.read_text()) | settings))


def copy_samples(finished, folder):
    """A copy of the finished regression that has still to be refined."""
    left_out = shutil.ignore_patterns(
        "rounds-*", "results-*", "logs", "manifest.json", ".snakemake"
    )
    shutil.copytree(finished, folder, ignore=left_out, dirs_exist_ok=True)
    for name in ("posterior.nc", "summary.json", "report.html"):
        (folder / "out" / name).unlink()
    edit(folder / "config.yaml", products=False)


def start(*words, cwd, prefix=(), **variables):
    """Start `shardwise` in its own process group."""
    return subprocess.Popen(
        [*prefix, "shardwise", *map(str, words)],
        cwd=cwd,
        env=ENVIRONMENT | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def finish(process):
    try:
        output = process.communicate(timeout=900)[0]
    finally:
        kill(process)
    return process.returncode, output


def command(*words, **options):
    """The exit status and output of `shardwise`."""
    return finish(start(*words, **options))


def kill(process):
    """End a process from `start`, and all that it started."""
    try:
        os.killpg(process.pid, signal.SIGKILL)
    except ProcessLookupError:
        return
    process.wait()


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(condition)
        time.sleep(0.02)
    return found


def running_jobs(process, output):
    """The process ids of a run's own jobs, from their logs."""
    found = []
    for log in output.glob("logs/*.log"):
        try:
            match = re.match(r"process (\d+) ", log.read_text())
            if match and os.getsid(int(match[1])) == process.pid:
                found.append(int(match[1]))
        except (FileNotFoundError, ProcessLookupError):
            continue
    return found


def same_result(one, other):
    """Whether two output folders hold exactly the same draws, weights and evidence."""
    first, second = shardwise.load(one), shardwise.load(other)
    groups = all(first.draws[name].equals(second.draws[name]) for name in first.draws.children)
    return groups and first.summary["log_evidence"] == second.summary["log_evidence"]


def slurm_is_available():
    tools = ("slurmctld", "slurmd", "sbatch", "munged", "ip", "unshare", "setpriv")
    path = f"{ENVIRONMENT['PATH']}:/usr/sbin:/sbin"
    return os.geteuid() == 0 and all(shutil.which(tool, path=path) for tool in tools)


def on_slurm(folder, script, **more):
    """The exit status and output of a shell script, run in `folder` beside a throwaway cluster."""
    return _beside("tests/slurm/cluster.sh", folder, script, **more)


def on_htcondor(folder, script, **more):
    return _beside("tests/htcondor/pool.sh", folder, script, **more)


def _beside(scheduler, folder, script, seconds=900, **more):
    readable = dict.fromkeys(map(str, [sys.base_prefix, ROOT, sys.prefix]))
    variables = {name: value for name, value in ENVIRONMENT.items() if not name.startswith("JAX_")}
    result = subprocess.run(
        [ROOT / scheduler, folder, "bash", "-euc", f"{QUEUE_TOOLS}\n{script}"],
        env=variables | {"READABLE": ":".join(readable), "TMPDIR": "/tmp"} | more,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=seconds,
    )
    return result.returncode, result.stdout
