"""Against real HTCondor daemons, which tests/htcondor/pool.sh starts in namespaces of their own."""

import os
import subprocess

import pytest

from benchmarks import harness
from benchmarks.common import ROOT

needs_pool = pytest.mark.skipif(
    "SHARDWISE_HTCONDOR" not in os.environ,
    reason="needs root, and SHARDWISE_HTCONDOR set to a folder from tests/htcondor/install.sh",
)
ACCOUNT = {"account": "ligo.dev.test"}


@pytest.mark.parametrize("script", ["slurm/cluster.sh", "htcondor/pool.sh"])
@pytest.mark.parametrize("phase", ["--isolated", "--named", "--node", "--daemons"])
def test_the_daemons_refuse_to_start_outside_their_namespaces(script, phase, tmp_path):
    words = [ROOT / "tests" / script, phase, tmp_path, "true"]
    result = subprocess.run(words, capture_output=True, text=True)
    assert result.returncode == 70
    assert "refusing" in result.stderr


@needs_pool
def test_a_job_held_for_memory_gets_more_and_the_draws_are_the_local_ones(tmp_path, reference):
    folder = tmp_path / "a folder"
    harness.write_regression(folder, cluster=ACCOUNT | {"memory_mb": 250})
    script = """
        cd a*
        start --profile htcondor
        await '[ -n "$(condor_q -hold -af ClusterId; condor_history -af ClusterId)" ]'
        told "HTCondor job held for memory" "holds it: Job has gone over its memory limit"
        finish
        timeout 30 sh -c 'while condor_q -af ClusterId | grep -q .; do sleep 0.2; done'
        condor_history -af AccountingGroup > groups.txt
        exit $status
    """
    status, output = harness.on_htcondor(tmp_path, script)
    assert status == 0, output
    assert harness.same_result(folder / "out", reference / "out")
    assert set((folder / "groups.txt").read_text().split()) == {"ligo.dev.test.astronomer"}
    for job in ("sample-0", "sample-1", "refine"):  # the pool would rather use node2
        assert " on node1," in (folder / f"out/logs/{job}.log").read_text()


@needs_pool
def test_a_job_held_after_its_last_file_leaves_the_queue(tmp_path, reference):
    harness.copy_samples(reference, tmp_path)
    harness.write_regression(tmp_path, cluster=ACCOUNT)
    script = """
        start --profile htcondor --precommand "trap 'sleep 600' EXIT"
        finish
        condor_q -af JobStatus > left.txt
        condor_hold -all
        timeout 30 sh -c 'while condor_q -af ClusterId | grep -q .; do sleep 0.2; done'
        exit $status
    """
    status, output = harness.on_htcondor(tmp_path, script)
    assert status == 0, output
    assert (tmp_path / "left.txt").read_text() == "2\n"  # it was still running


@needs_pool
def test_a_job_that_is_refused_or_matches_nothing_says_so(tmp_path, reference):
    harness.copy_samples(reference, tmp_path)
    harness.write_regression(tmp_path, cluster=ACCOUNT | {"memory_mb": 9000})
    script = """
        start --profile htcondor --retries 0
        await '[ -n "$(condor_q -af ClusterId)" ]'
        told "HTCondor job that matches no node" "refine is waiting in the queue: no match found"
        shardwise status config.yaml > status.txt
        condor_rm -all
        told "HTCondor job removed" "refine was stopped (it left the queue without finishing)"
        finish
        sed -i s/ligo.dev.test/mistyped/ config.yaml
        shardwise run config.yaml --profile htcondor &> refused.txt || exit $status
    """
    status, output = harness.on_htcondor(tmp_path, script)
    assert status == 1, output
    assert "1 job(s) waiting in the queue: no match found" in (tmp_path / "status.txt").read_text()
    refused = (tmp_path / "refused.txt").read_text()
    assert refused.count("Invalid accounting group") == 1, refused
    assert "Traceback" not in refused + output
