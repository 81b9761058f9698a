"""Progress per chain, from real chains on two devices, in a terminal and in a log."""

import os
import pty
import re
import subprocess
import sys
from itertools import pairwise

import pytest

from benchmarks import harness

# Chains 0 and 3 start on a long, narrow ridge, where each iteration takes a hundred times the work.
# Only chain 2 starts beside a cliff, where it diverges.
SCRIPT = """
from shardwise import runtime
runtime.claim(2, gpus=0)
import json, jax.numpy as jnp, numpy as np, shardwise
from shardwise.workflow import progress
progress._SECONDS.update(terminal=0, log=0.5)

def log_density(x):
    ridge = -((x[1] - 5 * jnp.sin(x[0])) / 0.02) ** 2 - x[0] ** 2 / 50
    easy = -jnp.sum((x - 1000) ** 2) / 2
    cliff = -jnp.sum((x + 1000) ** 2) / 2 - 1e5 * (x[0] > -999.5)
    return jnp.where(jnp.abs(x[0]) < 500, ridge, jnp.where(x[0] > 0, easy, cliff))

start = np.array([0, 1000, -1000, 0, 1000])[:, None] * np.ones(2)
found = shardwise.sample(log_density, start, sampler="nuts", warmup=77, draws=131)
print(json.dumps(found.diverging.sum(axis=1).tolist()))
"""
LINE = r"chain (\d) (warm-up |sampling) (?:\[[#-]{20}\] )?(\d+)/208, (\d+) divergent"


def run(stderr):
    words = [sys.executable, "-c", SCRIPT]
    return subprocess.Popen(
        words, env=harness.ENVIRONMENT, stdout=subprocess.PIPE, stderr=stderr, text=True
    )


def check(frames, process):
    divergences = list(map(int, re.findall(r"\d+", process.communicate()[0])))
    frames = [re.findall(LINE, frame) for frame in frames if "chain" in frame]
    assert all([int(line[0]) for line in frame] == [0, 1, 2, 3, 4] for frame in frames)
    done = [[int(line[2]) for line in frame] for frame in frames]
    assert all(
        a <= b for before, after in pairwise(done) for a, b in zip(before, after, strict=True)
    )
    assert all((line[1] == "warm-up ") == (int(line[2]) < 77) for frame in frames for line in frame)
    assert done[-1] == [208] * 5
    assert [int(line[3]) for line in frames[-1]] == divergences
    assert divergences[2] > 10 > divergences[1] == divergences[4] == 0
    return done


def test_bars_in_a_terminal_stay_with_their_chains():
    ours, theirs = pty.openpty()
    process, seen = run(theirs), b""
    os.close(theirs)
    with pytest.raises(OSError, match="Input/output"):  # how a terminal says that its user has gone
        while chunk := os.read(ours, 2**16):
            seen += chunk
    os.close(ours)
    # Each frame moves up by exactly the five lines of the last, and erases them.
    frames = seen.decode().split("\x1b[5A\r\x1b[J")
    assert all("\x1b" not in frame and frame.count("\n") == 5 for frame in frames)
    done = check(frames, process)
    assert any(0 < frame[0] < frame[1] for frame in done)
    assert any(frame[0] == 208 and 0 < frame[3] < 208 and frame[4] == 0 for frame in done)
    assert frames[-1].count(f"[{'#' * 20}]") == 5


def test_a_log_gets_occasional_plain_lines(tmp_path):
    with (tmp_path / "log").open("w") as log:
        process = run(log)
        process.wait()
    text = (tmp_path / "log").read_bytes().decode()
    assert not set(text) & set("\x1b\r[")
    assert 2 <= len(check(re.split("(?=chain 0)", text), process)) < 30
