"""Break runs at random moments and in other ways. Each must resume to the identical result.

The full-disk cases mount a small file system in a private namespace, and so need root.
The faults of schedulers are tests, run here with the profiles' own 30 seconds between status
checks. Each must reach the terminal within `BOUND` seconds.
"""

import argparse
import contextlib
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from functools import cached_property
from pathlib import Path
from xml.etree import ElementTree

import numpy as np

from benchmarks import harness
from benchmarks.common import ROOT, print_header, print_row

SCHEDULERS = "slurm", "slurm_answers", "htcondor", "pbs", "dask"
CHOSEN = "cancelled or preempted or vanishes or never or lost or held or matches or forgot or left"
CHOSEN += " or waited_out or lasts or evicted"
BOUND = 75  # two checks, and what they take
IDENTICAL, PASSED = "identical result", "passed"


class Study:
    def __init__(self, scratch):
        self.scratch, self.outcomes, self.folders = scratch, Counter(), 0
        self.rng = np.random.default_rng(0)
        self.variables = {
            "JAX_COMPILATION_CACHE_DIR": str(scratch / "compiled"),
            "SHARDWISE_CHECKPOINT_SECONDS": "0",
        }

    @cached_property
    def reference(self):
        folder = self.new_folder()
        assert harness.finish(self.start(folder))[0] == 0
        return folder

    def new_folder(self):
        self.folders += 1
        return harness.write_regression(self.scratch / str(self.folders), products=True).parent

    def start(self, folder):
        """In one process or by Snakemake, at random, for each must resume the other."""
        flags = ["--cores", 2] if self.rng.random() < 0.5 else []
        return harness.start("run", "config.yaml", *flags, cwd=folder, **self.variables)

    def settle(self, folder, status, output):
        """Classify how a disturbed run ended, running it again if it stopped with a message."""
        said = ""
        if status != 0:
            if "Traceback" in output or "again" not in output:
                return f"UNCLEAR: {output[-500:]}"
            said = "clear message, then "
            status, output = harness.finish(self.start(folder))
        if status != 0:
            return f"NO RESUME: {output[-500:]}"
        same = harness.same_result(folder / "out", self.reference / "out")
        return said + IDENTICAL if same else "DIFFERENT RESULT"

    def kills(self, count):
        """Each run is hit again and again until it finishes, so that the hits also compound."""
        while count > 0:
            folder, hits = self.new_folder(), []
            run = self.start(folder)
            while count > 0:
                with contextlib.suppress(subprocess.TimeoutExpired):
                    run.wait(self.rng.uniform(0.3, 7))
                    break
                jobs = harness.running_jobs(run, folder / "out")
                if jobs and self.rng.random() < 0.6:
                    with contextlib.suppress(ProcessLookupError):
                        os.kill(int(self.rng.choice(jobs)), signal.SIGKILL)
                        hits.append("job killed")
                        count -= 1
                else:
                    harness.kill(run)
                    hits.append("workflow killed")
                    count -= 1
                    run = self.start(folder)
            outcome = self.settle(folder, *harness.finish(run))
            self.outcomes.update((fault, outcome) for fault in hits)

    def damage(self, pattern, truncate):
        folder = shutil.copytree(self.reference, self.scratch / "damaged", symlinks=True)
        path = min((folder / "out").glob(pattern))
        if "round" in pattern:  # which only a run that has to refine again reads
            for result in (folder / "out").glob("**/posterior.nc"):
                result.unlink()
        if truncate:
            os.truncate(path, int(self.rng.integers(path.stat().st_size)))
        else:
            with path.open("r+b") as file:
                file.seek(path.stat().st_size // 2)
                file.write(b"\xff" * 8)
        outcome = self.settle(folder, *harness.finish(self.start(folder)))
        self.outcomes["file truncated" if truncate else "file overwritten", outcome] += 1
        shutil.rmtree(folder)

    def fill_disk(self, kilobytes):
        folder = self.new_folder()
        (folder / "out").mkdir()
        script = (
            f'mount -t tmpfs -o size={kilobytes}k none out; "$@"; s=$?; cp -a out kept; exit $s'
        )
        prefix = ["unshare", "--mount", "bash", "-c", script, "-"]
        ended = harness.command("run", "config.yaml", cwd=folder, prefix=prefix, **self.variables)
        (folder / "out").rmdir()
        (folder / "kept").rename(folder / "out")
        named = "disk is full" in ended[1]
        outcome = self.settle(folder, *ended) if named else f"CAUSE NOT NAMED: {ended[1][-500:]}"
        self.outcomes["disk full", outcome] += 1

    def schedulers(self, chosen, at_once):
        base, report = self.scratch / "tests", self.scratch / "report.xml"
        words = [sys.executable, "-m", "pytest", f"-n{at_once}", "-k", chosen, "--basetemp", base]
        words += ["--junitxml", report, *(f"tests/test_{name}.py" for name in SCHEDULERS)]
        variables = harness.ENVIRONMENT | {"SHARDWISE_REQUIRE_SLURM": "1", "CHECK_SECONDS": "30"}
        subprocess.run(words, cwd=ROOT, env=variables)
        for case in ElementTree.parse(report).iter("testcase"):
            name = case.get("name").removeprefix("test_").replace("_", " ")
            self.outcomes[name, case[0].tag.upper() if len(case) else PASSED] += 1
        for file in sorted({path.resolve() for path in base.rglob("delays.txt")}):
            for fault, seconds in (line.split("|") for line in file.read_text().splitlines()):
                verdict = PASSED if int(seconds) <= BOUND else "TOO LATE"
                self.outcomes[fault, f"told in {seconds} s: {verdict}"] += 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parts = ["kills", "files", "disk", "schedulers"]
    parser.add_argument("parts", nargs="*", default=parts, help=", ".join(parts))
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--only", default=CHOSEN, help="the schedulers' tests, as for pytest -k")
    parser.add_argument("--at-once", type=int, default=3, help="how many of those")
    arguments = parser.parse_args()
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as scratch:
        study = Study(Path(scratch))
        if set(arguments.parts) - {"schedulers"}:
            assert study.reference  # which fills the cache of compiled programs
        if "kills" in arguments.parts:
            study.kills(arguments.kills)
        if "files" in arguments.parts:
            for pattern in ["work/shards-*/*", "work/*/round-1/query.npz", "posterior.nc"]:
                study.damage(pattern, truncate=True)
            study.damage("work/*/round-1/evaluated.npz", truncate=False)
        if "disk" in arguments.parts:
            for kilobytes in (64, 500, 1500):  # full while sampling, refining and writing results
                study.fill_disk(kilobytes)
        if "schedulers" in arguments.parts:
            study.schedulers(arguments.only, arguments.at_once)
    print_header("fault", "outcome", "times")
    for (fault, outcome), times in study.outcomes.items():
        print_row(fault, outcome, times)
    print(f"\n{study.folders} runs, {time.perf_counter() - start:.0f} seconds")
    return 0 if all(outcome.endswith((IDENTICAL, PASSED)) for _, outcome in study.outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
