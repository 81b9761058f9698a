"""Against real HTCondor daemons, which tests/htcondor/pool.sh starts in namespaces of their own."""

import os
import re
import shutil
import subprocess
import sys
import zipfile

import numpy as np
import pytest
import yaml

import shardwise
from benchmarks import harness
from benchmarks.common import ROOT
from shardwise.io import storage
from shardwise.io.config import Cluster
from shardwise.workflow.graph import Job
from shardwise.workflow.plan import Plan
from shardwise.workflow.transfer import environment, inputs, names, parcel

needs_pool = pytest.mark.skipif(
    "SHARDWISE_HTCONDOR" not in os.environ,
    reason="needs root, and SHARDWISE_HTCONDOR set to a folder from tests/htcondor/install.sh",
)
ACCOUNT = {"account": "ligo.dev.test"}
DRAIN = "timeout 120 sh -c 'while condor_q -af ClusterId | grep -q .; do sleep 0.2; done'"
# For a job's log: how much of the submit folder it sees, and the files that it was sent.
LOOK_AROUND = r"echo SEES \$(ls -A '$PWD' | wc -l); find sent -type f -printf 'SENT %f\n'"


def sent_to(folder, job):
    log = (folder / f"out/logs/{job}.log").read_text()
    assert " on node2," in log
    assert set(re.findall(r"SEES (\d+)", log)) == {"0"}
    return set(re.findall(r"SENT (.*)", log))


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
    harness.copy_samples(reference, folder)
    harness.write_regression(folder, cluster=ACCOUNT | {"accounting_user": "vera.rubin"})
    (folder / "greedy.py").write_text("import time; held = b'x' * 2**31; time.sleep(600)")
    script = f"""
        cd a*
        start --profile htcondor --precommand '[ -e once ] || (touch once; python greedy.py)'
        await '[ -n "$(condor_q -hold -af ClusterId; condor_history -af ClusterId)" ]'
        told "HTCondor job held for memory" "holds it: Job has gone over its memory limit"
        finish; {DRAIN}
        condor_history -forwards -af AccountingGroup RequestMemory LastRemoteHost > jobs.txt
        exit $status
    """
    status, output = harness.on_htcondor(tmp_path, script)
    assert status == 0, output
    assert harness.same_result(folder / "out", reference / "out")
    groups, memory, nodes = np.loadtxt(folder / "jobs.txt", str).T
    assert list(groups) == ["ligo.dev.test.vera.rubin"] * 2
    assert int(memory[1]) == 2 * int(memory[0])
    assert all(node.endswith("@node1") for node in nodes)  # the pool would rather use node2


@needs_pool
def test_a_node_without_the_disk_is_avoided_and_a_job_held_at_its_end_leaves(tmp_path, reference):
    harness.copy_samples(reference, tmp_path)
    harness.write_regression(tmp_path, cluster=ACCOUNT)
    script = f"""
        start --profile htcondor --precommand "trap 'sleep 600' EXIT"
        await '[ -n "$(condor_q -hold -af ClusterId; condor_history -af ClusterId)" ]'
        told "HTCondor node without the disk" "If the nodes cannot see your files, set"
        finish
        condor_q -af JobStatus > left.txt
        condor_hold -all; {DRAIN}
        exit $status
    """
    status, output = harness.on_htcondor(tmp_path, script, NODE2_EPNFS="True")
    assert status == 0, output
    assert (tmp_path / "left.txt").read_text() == "2\n"  # it was still running


@needs_pool
def test_a_table_is_fitted_by_file_transfer_and_goes_on_when_evicted(tmp_path, reference):
    folder = tmp_path / "a, folder"
    harness.write_regression(folder, cluster=ACCOUNT | {"environment": sys.prefix})
    script = f"""
        cd a*
        start --profile htcondor --retries 0 --precommand "{LOOK_AROUND}" --envvars PYTHONPATH
        scratch=$STATE/run/node2/execute
        await '[ -n "$(find $scratch -path "*/round-0/evaluated.npz" 2>/dev/null)" ]'
        kill -STOP $(awk '/^process [0-9]+ on / {{ print $2 }}' $scratch/*/job.log)
        condor_vacate_job -all
        finish; {DRAIN}
        condor_history -af NumJobStarts > starts.txt
        exit $status
    """
    status, output = harness.on_htcondor(tmp_path, script, PYTHONPATH=str(ROOT / "src"))
    assert status == 0, output
    assert harness.same_result(folder / "out", reference / "out")
    assert sorted((folder / "starts.txt").read_text().split()) == ["1", "1", "2"]
    assert sent_to(folder, "sample-1") == {"plan.json", "regression.py", "shard-1.npz"}
    assert sent_to(folder, "refine") == {"plan.json", "regression.py", "rows.csv"} | {
        f"{kind}-{shard}.npz" for kind in ("shard", "samples") for shard in (0, 1)
    }
    log = (folder / "out/logs/refine.log").read_text()
    assert int(re.search(r"going on from (\d+) file", log)[1]) >= 3  # the merge and a round
    summary = shardwise.load(folder / "out").summary
    assert summary["audit"]["read_again"]
    assert summary["config"]["output"] == str(folder / "out")
    assert set(summary["input_hashes"]) == {str(folder / n) for n in ("rows.csv", "regression.py")}


POPULATION = """
import os, sys
from pathlib import Path
import numpyro, numpyro.distributions as dist
from shardwise import populations

print("RUNS", sys.executable, os.__file__, numpyro.__file__, populations.__file__)
HEAVIEST = float(Path(__file__).with_name("heaviest.txt").read_text())

def population(dataset):
    alpha = numpyro.sample("alpha", dist.Uniform(1, 4))
    mass = populations.power_law(dataset["mass_1"], -alpha, 10, HEAVIEST)
    return mass + populations.power_law(dataset["mass_ratio"], 1, 0.3, 1)
"""


@needs_pool
def test_a_population_is_fitted_in_a_packed_environment_with_its_side_file(tmp_path):
    (tmp_path / "mine.py").write_text(POPULATION)
    (tmp_path / "heaviest.txt").write_text("80")
    gw = {"population": "mine.py:population", "simulate": {"events": 12, "injections": 5000}}
    cluster = ACCOUNT | {"environment": "env.tar", "files": ["heaviest.txt"]}
    config = {"output": "out", "shards": 1, "products": False, "gw": gw, "cluster": cluster}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    script = f"""
        shardwise pack env.tar
        start --profile htcondor --retries 0 --precommand "{LOOK_AROUND}"
        finish; rm env.tar; exit $status
    """
    status, output = harness.on_htcondor(tmp_path, script)
    assert status == 0, output
    result = shardwise.load(tmp_path / "out")
    alpha = result.posterior["alpha"]
    assert alpha.std() < 0.6  # the prior's is 0.87
    assert abs(alpha.mean() - result.summary["truth"]["alpha"]) < 4 * alpha.std()
    assert sent_to(tmp_path, "sample-0") == {"plan.json", "mine.py", "heaviest.txt", "shard-0.npz"}
    assert "samples-0.npz" in sent_to(tmp_path, "refine")
    used = re.search("RUNS (.*)", (tmp_path / "out/logs/refine.log").read_text())[1].split()
    assert [bool(re.search(r"/node2/execute/.*/environment/", one)) for one in used] == [True] * 4


def test_a_job_gets_what_shards_share_and_only_refinement_gets_a_variants_base(finished):
    base = Plan.load(finished / "out")
    plan = Plan.load(shutil.copytree(base.output, finished / "variant"))
    plan.description.summary["variant"] = {"of": "out", "is_wider": True}
    kept = [plan.samples_file(shard).with_suffix(".checkpoint") for shard in (0, 1)]
    for path in [plan.folder("shards") / "common.npz", plan.request_file(3), *kept]:
        storage.write_text(path, "")

    def sent(job):
        return {path.name for path in inputs.of_work(plan, Job.parse(job))} - {"plan.json"}

    own = {"shard-1.npz", "common.npz"}
    assert sent("sample-1") == own | {"samples-1.npz", "samples-1.checkpoint"}
    assert sent("evaluate-3-1") == own | {"request.npz"}
    of_base = {*base.result_files, base.work / "plan.json", base.round_folder(0) / "query.npz"}
    assert of_base < set(inputs.of_work(plan, Job("refine")))


@pytest.mark.parametrize(
    ("name", "told"),
    [
        ("none.tar.gz", "Make it with `shardwise pack none.tar.gz`"),
        ("image.sif", "Name an image as `cluster.container`"),
        ("old.tar", "has jax 0.1, and the run was started with"),
    ],
)
def test_an_environment_that_cannot_work_is_refused(name, told, tmp_path, monkeypatch):
    (tmp_path / "image.sif").write_text("an image")
    with monkeypatch.context() as patch:
        older = environment.versions() | {"jax": "0.1"}
        patch.setattr(environment, "versions", lambda: older)
        patch.setattr(environment, "_files", list)
        environment.pack(tmp_path / "old.tar")
    with pytest.raises(shardwise.InputError, match=told):
        environment.require_usable(Cluster(environment=str(tmp_path / name)))


@pytest.mark.parametrize("name", ["../model.py", "plan.json", "rounds-0123456789ab/../../model.py"])
def test_a_job_can_return_only_the_files_of_a_stage(name, tmp_path):
    with zipfile.ZipFile(tmp_path / "saved.zip", "w") as archive:
        archive.writestr(names.REMOVED, "")
        archive.writestr(name, "")
    with pytest.raises(zipfile.BadZipFile, match="no file of a stage"):
        parcel.unpack(tmp_path / "saved.zip", tmp_path / "work")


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
