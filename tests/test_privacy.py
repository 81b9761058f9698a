"""Copies of the data are private, and no job outlives its run."""

import os
import signal

import psutil
import pytest

from benchmarks import harness
from shardwise.io.config.loading import parse_config
from shardwise.models.gw.likelihood import trial
from shardwise.workflow.check import make_plans_privately


def test_only_their_owner_can_read_the_working_files_and_results_follow_the_umask(reference):
    work = reference / "out/work"
    files = [path for path in work.rglob("*") if path.is_file()]
    assert any(path.name == "shard-0.npz" for path in files)
    assert [path for path in [work, *files] if path.stat().st_mode & 0o077] == []
    usual = (reference / "rows.csv").stat().st_mode
    for name in ("posterior.nc", "report.html"):
        assert (reference / "out" / name).stat().st_mode == usual


def test_an_output_folder_that_the_check_of_a_gw_run_makes_follows_the_umask(tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "check", lambda density, *_: trial.Findings(density))
    gw = {"simulate": {"events": 3, "samples": 20, "injections": 500}}
    make_plans_privately(parse_config({"output": "paper/out", "gw": gw}, tmp_path, ""))
    (tmp_path / "usual").mkdir()
    modes = [(tmp_path / name).stat().st_mode for name in ("usual", "paper", "paper/out")]
    assert len(set(modes)) == 1
    assert not (tmp_path / "paper/out/work").stat().st_mode & 0o077


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def command_line(process):
    try:
        return " ".join(process.cmdline())
    except psutil.NoSuchProcess:  # it ended after it was listed
        return ""


def sampling_job(run, out):
    harness.wait_for(lambda: list(out.glob("logs/sample-*.progress")))
    return psutil.Process(harness.running_jobs(run, out)[0])


@pytest.mark.parametrize("flags", [[], ["--cores", 1]], ids=["alone", "snakemake"])
def test_a_local_job_ends_with_its_killed_run(flags, tmp_path):
    config = harness.write_regression(tmp_path, sampling={"warmup": 10**4})
    run = harness.start("run", config, *flags, cwd=tmp_path)
    try:
        job = sampling_job(run, tmp_path / "out")
        run.kill()
        harness.wait_for(lambda: not is_alive(job), seconds=30)
    finally:
        harness.kill(run)
    assert "was interrupted" in harness.command("status", config, cwd=tmp_path)[1]


@pytest.mark.parametrize(
    ("when", "flags"),
    [
        *((when, ["--cores", 1]) for when in ("starting", "checking", "sampling")),
        *((when, []) for when in ("checking", "sampling")),
    ],
)
def test_ctrl_c_gives_no_traceback_and_no_advice(when, flags, tmp_path):
    config = harness.write_regression(tmp_path, sampling={"warmup": 10**4})
    # Tests that a shell has put in the background ignore SIGINT, and the run would inherit that.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    run = harness.start("run", config, *flags, cwd=tmp_path)
    signal.signal(signal.SIGINT, before)
    main = psutil.Process(run.pid)
    if when == "starting":  # Snakemake is being imported
        harness.wait_for(lambda: "--snakefile" in main.cmdline() and main.memory_info().rss > 4e7)
    elif when == "checking":
        harness.wait_for(lambda: any("shardwise" in command_line(p) for p in main.children()))
    else:
        sampling_job(run, tmp_path / "out")
    os.killpg(run.pid, signal.SIGINT)
    status, output = harness.finish(run)
    output += harness.command("status", config, cwd=tmp_path)[1]
    assert (status, "nterrupted" in output) == (1, True), output
    assert (tmp_path / ".snakemake").exists() <= bool(flags)
    assert "Traceback" not in output
    assert "memory" not in output
