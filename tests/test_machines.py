"""GPUs and locks, by what a process sees of them. None of this needs a GPU, Lustre or NFS."""

import errno
import fcntl
import subprocess
import sys
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import psutil
import pytest

import shardwise
from benchmarks import gpu, harness
from benchmarks.common import ROOT
from shardwise import runtime
from shardwise.program.chunks import in_threads
from shardwise.workflow import folder, gpus

HOLDER = """
import os, sys
from shardwise.workflow import gpus
with gpus.taken(int(sys.argv[1])):
    print("sees", os.environ["CUDA_VISIBLE_DEVICES"], flush=True)
    sys.stdin.read()
"""


def test_jobs_on_one_machine_get_a_gpu_each_and_wait_when_none_is_free(tmp_path):
    def start(count):
        return subprocess.Popen(
            [sys.executable, "-c", HOLDER, str(count)],
            env=harness.ENVIRONMENT | {"CUDA_VISIBLE_DEVICES": "3,5,6", "TMPDIR": str(tmp_path)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def seen(job):
        return next(line for line in job.stdout if line.startswith("sees")).split()[1]

    with start(1) as first:
        assert seen(first) == "3"
        with start(2) as second:
            assert seen(second) == "5,6"
            with start(1) as third:
                assert third.stdout.readline() == "waiting for a free GPU\n"
                second.kill()
                assert seen(third) in ("5", "6")


def test_a_local_job_takes_its_gpu_before_jax_looks(tmp_path, reference):
    harness.copy_samples(reference, tmp_path)
    config = harness.write_regression(tmp_path, cluster={"gpus": 1})
    given = {"CUDA_VISIBLE_DEVICES": "7,8", "JAX_PLATFORMS": "cpu", "TMPDIR": str(tmp_path)}
    status, output = harness.command("run", config, "--retries", 0, cwd=tmp_path, **given)
    assert status == 1
    assert "JAX finds no GPU" in output
    assert "\nGPU 7\n" in (tmp_path / "out/logs/refine.log").read_text()


@pytest.mark.parametrize(
    ("plugins", "told"), [([], "Install shardwise's `cuda` extra"), (["cuda"], "on this machine")]
)
def test_check_says_if_jax_cannot_use_the_gpu_that_is_asked_for(
    plugins, told, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    monkeypatch.setattr(gpus, "entry_points", lambda group: plugins)
    gpus.notes.cache_clear()
    shardwise.check(harness.write_regression(tmp_path, cluster={"gpus": 1}))
    gpus.notes.cache_clear()
    assert told in capsys.readouterr().out


def test_products_keep_all_their_digits_in_every_thread(monkeypatch):
    def program(_):
        return str(jax.make_jaxpr(lambda a: a @ a)(jnp.ones((2, 2), "float32")))

    monkeypatch.setattr(runtime, "_cores", 2)
    assert "HIGHEST" not in program(0)
    with runtime.double_precision():
        assert all("HIGHEST" in one for one in in_threads(program, range(3)))


def test_the_gpu_benchmark_runs_and_would_notice_a_difference():
    words = ["-m", "benchmarks.gpu", "--platform", "cpu", "--cases", "population"]
    words += ["--points", "32", "--events", "5"]
    shown = subprocess.check_output([sys.executable, *words], cwd=ROOT, text=True)
    assert "| population | cpu | 0.0e+00 | 0.0e+00 |" in shown
    cpu = {"values": np.arange(4.0), "gradients": np.ones((4, 1))}
    device = {"values": cpu["values"] + [5, 5, 5, 5.4], "gradients": 1.1 * cpu["gradients"]}
    assert gpu.differences(device, cpu) == pytest.approx((0.3, 0.1))


@pytest.mark.parametrize("number", [errno.ENOSYS, errno.ENOLCK])
def test_a_file_system_without_locks_is_refused(number, tmp_path, monkeypatch):
    def refuse(*_):
        raise OSError(number, "as Lustre and NFS answer")

    monkeypatch.setattr(fcntl, "flock", refuse)
    with pytest.raises(shardwise.InputError, match="gives no `flock` locks"):
        folder.lock(tmp_path)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("rw,localflock", "localflock"),
        ("rw,nolock,local_lock=all", "local_lock=all"),
        ("flock", ""),
    ],
)
def test_locks_that_other_machines_do_not_see_are_named(options, named, tmp_path, monkeypatch):
    mounts = {"/": "nolock", str(tmp_path): options, str(tmp_path / "other"): "nolock"}
    listed = [SimpleNamespace(mountpoint=place, opts=opts) for place, opts in mounts.items()]
    monkeypatch.setattr(psutil, "disk_partitions", lambda all: listed)
    notes = folder.lock_notes(tmp_path / "out")
    assert [note.split("`")[1] for note in notes] == [named] * bool(named)
