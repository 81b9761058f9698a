"""Against real Slurm daemons, which tests/slurm/cluster.sh starts in namespaces of their own."""

import os
import shutil
import subprocess
import sys

import pytest

import shardwise
from benchmarks import harness
from benchmarks.common import ROOT

needs_slurm = pytest.mark.skipif(
    not harness.slurm_is_available() and "SHARDWISE_REQUIRE_SLURM" not in os.environ,
    reason="needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2",
)
LIST_JOBS = "squeue -h -t all -o '%T %N %P %C %m %k' > jobs.txt"


@pytest.mark.parametrize("phase", ["--isolated", "--daemons"])
def test_the_daemons_refuse_to_start_outside_their_namespaces(phase, tmp_path):
    script = ROOT / "tests/slurm/cluster.sh"
    result = subprocess.run([script, phase, tmp_path, "true"], capture_output=True, text=True)
    assert result.returncode == 70
    assert "refusing" in result.stderr


@needs_slurm
def test_the_example_runs_by_the_literal_command_and_finds_the_truth(tmp_path):
    for name in ("workflow", "profiles", "config"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("Snakefile", "slurm"):
        shutil.copy(ROOT / name, tmp_path, follow_symlinks=False)
    status, output = harness.on_slurm(tmp_path, f"snakemake --profile slurm; {LIST_JOBS}")
    assert status == 0, output

    result = shardwise.load(tmp_path / "results/example")
    assert result.trusted
    for name, truth in result.summary["truth"].items():
        assert 0.001 < (result.posterior[name] < truth).mean() < 0.999, name
    jobs = [line.split() for line in (tmp_path / "jobs.txt").read_text().splitlines()]
    assert {job[0] for job in jobs} == {"COMPLETED"}
    # There are two waits in the queue: for the shards' jobs, and for the one that refines.
    assert sorted(job[-1].partition("_wildcards")[0] for job in jobs) == [
        "rule_refine",
        *["rule_sample"] * 2,
    ]
    logs = tmp_path / "results/example/logs"
    assert {path.stem for path in logs.iterdir()} == {
        *("shard", "sample-0", "sample-1", "refine", "results")
    }


@needs_slurm
def test_a_cancelled_job_is_retried_with_more_memory_and_gives_the_same_draws(tmp_path, reference):
    folder = tmp_path / 'it\'s a "folder" $(touch pwned) {x}'
    harness.write_regression(folder, cluster={"partition": "other", "memory_mb": 1000})
    script = f"""
        cd it*
        shardwise run config.yaml --profile slurm & run=$!
        until job=$(squeue -h -t running -o %i | head -n 1) && [ -n "$job" ]; do
            kill -0 $run; sleep 0.2
        done
        sleep 2; scancel $job; wait $run; {LIST_JOBS}
    """
    status, output = harness.on_slurm(tmp_path, script)
    assert status == 0, output
    assert harness.same_result(folder / "out", reference / "out")
    jobs = [line.split() for line in (folder / "jobs.txt").read_text().splitlines()]
    assert [job[0] for job in jobs].count("CANCELLED") == 1
    assert {job[2] for job in jobs} == {"other"}
    assert [job[4] for job in jobs].count("2000M") == 1
    assert not list(tmp_path.rglob("pwned"))


@needs_slurm
def test_dask_workers_started_by_slurm_give_the_same_draws(tmp_path, reference):
    harness.copy_samples(reference, tmp_path)
    (tmp_path / "driver.py").write_text(
        """
import shardwise
from dask_jobqueue import SLURMCluster

options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
with SLURMCluster(
    cores=1, memory="2GB", scheduler_options=options, worker_extra_args=["--host", "127.0.0.1"]
) as cluster:
    cluster.scale(jobs=2)
    shardwise.run("config.yaml", client=cluster)
"""
    )
    status, output = harness.on_slurm(tmp_path, f"'{sys.executable}' driver.py; {LIST_JOBS}")
    assert status == 0, output
    assert len((tmp_path / "jobs.txt").read_text().splitlines()) == 2
    assert harness.same_result(tmp_path / "out", reference / "out")


@needs_slurm
def test_refinement_runs_as_one_job_across_two_nodes(tmp_path, reference):
    harness.copy_samples(reference, tmp_path)
    cluster = {"tasks": 2, "cores": 1, "memory_mb": 5000}  # which one node cannot hold twice
    harness.write_regression(tmp_path, cluster=cluster)
    status, output = harness.on_slurm(
        tmp_path, f"shardwise run config.yaml --profile slurm; {LIST_JOBS}"
    )
    assert status == 0, output
    assert (tmp_path / "jobs.txt").read_text().split()[:2] == ["COMPLETED", "node[1-2]"]
    assert harness.same_result(tmp_path / "out", reference / "out")
