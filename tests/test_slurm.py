"""Against real Slurm daemons, which tests/slurm/cluster.sh starts in namespaces of their own."""

import os
import shutil
import sys
from itertools import pairwise

import pytest

import shardwise
from benchmarks import harness
from benchmarks.common import ROOT, moment_errors
from shardwise.models.outcome import scalar_columns

needs_slurm = pytest.mark.skipif(
    not harness.slurm_is_available() and "SHARDWISE_REQUIRE_SLURM" not in os.environ,
    reason="needs root, and Debian's slurmctld, slurmd, slurm-client, munge and iproute2",
)
LIST_JOBS = """
    while [ -n "$(squeue -h)" ]; do sleep 0.2; done
    squeue -h -r -S V -t all -o '%T %N %P %C %m %i %k' > jobs.txt
"""
FILL_THE_CLUSTER = "sbatch -p urgent -N 2 -n 8 --mem 100 -o /dev/null --wrap 'sleep 600'"


def jobs_in(folder):
    jobs = [line.split() for line in (folder / "jobs.txt").read_text().splitlines()]
    return [job for job in jobs if job[2] != "urgent"]


@needs_slurm
def test_the_example_runs_by_the_literal_command_and_finds_the_truth(tmp_path):
    for name in ("workflow", "profiles", "config"):
        shutil.copytree(ROOT / name, tmp_path / name)
    for name in ("Snakefile", "slurm"):
        shutil.copy(ROOT / name, tmp_path, follow_symlinks=False)
    script = f"""
        mkdir counting
        echo 'date +%s >> asked.txt; exec' $(command -v squeue) '"$@"' > counting/squeue
        sed -i '1i #!/bin/sh' counting/squeue; chmod +x counting/squeue; touch asked.txt
        PATH=$PWD/counting:$PATH snakemake --profile slurm; {LIST_JOBS}
    """
    status, output = harness.on_slurm(tmp_path, script)
    assert status == 0, output
    asked = list(map(int, (tmp_path / "asked.txt").read_text().split()))
    assert all(later - earlier >= 29 for earlier, later in pairwise(asked))

    result = shardwise.load(tmp_path / "results/example")
    assert result.trusted
    for name, truth in result.summary["truth"].items():
        assert 0.001 < (result.posterior[name] < truth).mean() < 0.999, name
    jobs = jobs_in(tmp_path)
    assert {job[0] for job in jobs} == {"COMPLETED"}
    # There are two waits in the queue: for the shards' array, and for the job that refines.
    assert sorted(job[-1] for job in jobs) == ["rule_refine", "rule_sample", "rule_sample"]
    assert {job[-2] for job in jobs if job[-1] == "rule_sample"} == {"1_0", "1_1"}
    logs = tmp_path / "results/example/logs"
    assert {path.stem for path in logs.iterdir()} == {
        *("shard", "sample-0", "sample-1", "refine", "results", "products")
    }


@needs_slurm
def test_a_cancelled_job_is_retried_with_the_memory_that_was_set_and_gives_the_same_draws(
    tmp_path, reference
):
    folder = tmp_path / 'it\'s a "folder" $(touch pwned) {x}'
    harness.write_regression(folder, cluster={"partition": "other", "memory_mb": 1000})
    script = f"""
        cd it*
        start --profile slurm
        await 'job=$(squeue -h -t running -o %i | head -n 1) && [ -n "$job" ]'
        scancel $job
        told "Slurm job cancelled" "was stopped (Slurm says CANCELLED), and is tried again"
        finish; {LIST_JOBS} exit $status
    """
    status, output = harness.on_slurm(tmp_path, script)
    assert status == 0, output
    assert harness.same_result(folder / "out", reference / "out")
    jobs = jobs_in(folder)
    assert [job[0] for job in jobs].count("CANCELLED") == 1
    assert {job[2] for job in jobs} == {"other"}
    assert {job[4] for job in jobs} == {"1000M"}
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
def test_a_job_that_is_preempted_or_out_of_time_goes_on_without_using_a_retry(tmp_path, reference):
    harness.copy_samples(reference, tmp_path)
    script = f"""
        {FILL_THE_CLUSTER}
        start --profile slurm --retries 0
        await '[ -n "$(squeue -h -p main)" ]'
        told "Slurm job pending" "refine is waiting in the queue: "
        shardwise status config.yaml > status.txt
        scancel -p urgent; freeze
        {FILL_THE_CLUSTER}
        told "Slurm job pre-empted" "(Slurm says PREEMPTED), and goes on from its checkpoint"
        scancel -p urgent; freeze
        scontrol update JobId=$(squeue -h -p main -t running -o %i) EndTime=now+1
        await '[ -n "$(squeue -h -t timeout)" ]'
        told "Slurm job out of time" "(Slurm says TIMEOUT), and goes on from its checkpoint"
        finish; {LIST_JOBS} exit $status
    """
    status, output = harness.on_slurm(tmp_path, script)
    assert status == 0, output
    assert harness.same_result(tmp_path / "out", reference / "out")
    jobs = jobs_in(tmp_path)
    assert [job[0] for job in jobs] == ["PREEMPTED", "TIMEOUT", "COMPLETED"]
    assert len({job[4] for job in jobs}) == 1
    shown = (tmp_path / "status.txt").read_text()
    assert "1 job(s) waiting in the queue: " in shown
    assert "No SLURM account given" in shown  # a warning of the plugin
    assert "No SLURM account given" in output


@needs_slurm
def test_a_job_that_vanishes_is_tried_again_and_then_named(tmp_path, reference):
    """The cluster has no accounting, so for the second job a script stands in for `sacct`."""
    harness.copy_samples(reference, tmp_path)
    script = """
        vanish() {
            await '[ -n "$(squeue -h -t running)" ]'
            kill -STOP $run; scancel --me
            await '[ -z "$(squeue -h -t all)" ]'
            kill -CONT $run
        }
        mkdir stand-in; PATH=$PWD/stand-in:$PATH
        start --profile slurm --retries 1 --precommand 'sleep 600'
        vanish
        told "Slurm job gone from squeue" "without finishing), and is tried again"
        printf '#!/bin/sh\necho "2|NODE_FAIL|None"' > stand-in/sacct; chmod +x stand-in/sacct
        vanish; finish; exit $status
    """
    status, output = harness.on_slurm(tmp_path, script, MIN_JOB_AGE="2")
    assert status == 1, output
    assert "refine was stopped (Slurm says NODE_FAIL). If it ran out" in output.splitlines()[-2]


@needs_slurm
def test_a_job_that_slurm_will_never_start_ends_the_run(tmp_path, reference):
    harness.copy_samples(reference, tmp_path)
    harness.write_regression(tmp_path, cluster={"partition": "brief"})
    script = f"""
        start --profile slurm
        await '[ -n "$(squeue -h -t all)" ]'
        told "Slurm job above its partition's limit" "Lower \\`cluster.minutes\\`"
        finish; {LIST_JOBS}
        sed -i s/brief/mistyped/ config.yaml
        shardwise run config.yaml --profile slurm &> refused.txt || exit $status
    """
    status, output = harness.on_slurm(tmp_path, script)
    assert status == 1, output
    assert "Slurm will never start it (Partition" in output  # it has two names for this reason
    assert [job[0] for job in jobs_in(tmp_path)] == ["CANCELLED"]
    assert (tmp_path / "refused.txt").read_text().count("invalid partition specified") == 1


def assert_on_two_nodes(output):
    places = [{"node": "node1", "shards": [0]}, {"node": "node2", "shards": [1]}]
    assert shardwise.load(output).summary["tasks"] == places


@needs_slurm
def test_rounds_run_on_two_nodes_and_outlast_a_lost_task(tmp_path, reference):
    harness.copy_samples(reference, tmp_path)
    harness.write_regression(tmp_path, cluster=harness.TWO_NODES)
    script = """
        start --profile slurm --retries 0
        freeze node2; ss -Hltnp > listening.txt; kill -KILL $(refiners node2)
        told "task of a two-node job lost" "and goes on from its checkpoint"
        finish; exit $status
    """
    status, output = harness.on_slurm(tmp_path, script)
    assert status == 0, output
    assert_on_two_nodes(tmp_path / "out")
    assert harness.same_result(tmp_path / "out", reference / "out")
    sockets = [line.split() for line in (tmp_path / "listening.txt").read_text().splitlines()]
    ours = [one[3] for one in sockets if "python" in one[-1]]
    assert len(ours) >= 3  # the coordinator, and each task's collectives
    assert all("127.0.0." in address for address in ours), ours


@needs_slurm
def test_chains_run_on_two_nodes(tmp_path, reference):
    harness.copy_samples(reference, tmp_path)
    harness.write_regression(tmp_path, cluster=harness.TWO_NODES, refinement={"method": "hmc"})
    status, output = harness.on_slurm(tmp_path, "start --profile slurm; finish; exit $status")
    assert status == 0, output
    assert_on_two_nodes(tmp_path / "out")
    found, expected = (shardwise.load(folder / "out") for folder in (tmp_path, reference))
    assert found.summary["method"] == "hmc"
    assert max(moment_errors(*(scalar_columns(one.posterior) for one in (found, expected)))) < 0.15


@needs_slurm
def test_an_allocation_that_cannot_hold_the_tasks_is_an_error(tmp_path, reference):
    harness.copy_samples(reference, tmp_path)
    harness.write_regression(tmp_path, cluster=harness.TWO_NODES)
    job = f"'{sys.executable}' -m shardwise.workflow.job out refine --on slurm"
    script = f"""
        shardwise run config.yaml --until shard
        sbatch -n 1 --mem 100 -o few.txt --wrap "{job}"
        sbatch -n 2 --mem 100 -o small.txt --wrap "{job} --cores 3"; {LIST_JOBS}
    """
    status, output = harness.on_slurm(tmp_path, script)
    assert status == 0, output
    assert [job[0] for job in jobs_in(tmp_path)] == ["FAILED"] * 2
    assert "needs 2 tasks, and its Slurm allocation has 1" in (tmp_path / "few.txt").read_text()
    assert "Slurm cannot start 2 tasks of 3 core(s)" in (tmp_path / "small.txt").read_text()
