"""The real commands: in one process, and with Snakemake running every stage as a job."""

import json
import os
import re
import signal
import subprocess
from dataclasses import replace

import arviz as az
import numpy as np
import pytest
import xarray as xr

import shardwise
from benchmarks import harness, truths
from benchmarks.common import ROOT, moment_errors
from benchmarks.harness import edit
from shardwise import cli
from shardwise.io import storage
from shardwise.models.description import Cost
from shardwise.models.outcome import scalar_columns
from shardwise.pools.worker import LocalPool
from shardwise.workflow import resources
from shardwise.workflow.batch import Batch
from shardwise.workflow.drivers.local import is_small
from shardwise.workflow.folder import lock
from shardwise.workflow.plan import Plan
from shardwise.workflow.status import preview


def work_times(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("out/work/**/*.npz")}


def test_the_regression_matches_its_closed_form(reference):
    result = shardwise.load(reference / "out")
    marginals, log_evidence = truths.conjugate_answer(**harness.regression_data())
    summary = result.summary
    assert result.trusted
    assert 2000 <= min(summary["ess"], summary["least_ess"]) < 4000
    assert summary["pareto_k"] < 0.7
    assert (
        max(moment_errors(scalar_columns(result.posterior), marginals)) < 4 / summary["ess"] ** 0.5
    )
    assert abs(summary["log_evidence"] - log_evidence) < 4 * summary["log_evidence_error"] < 0.05


def test_the_results_have_the_promised_form(reference):
    summary = json.loads((reference / "out/summary.json").read_text())
    assert summary["format_version"] == 1
    assert summary["cpu_seconds"] > 0
    assert summary["likelihood_evaluations"] > summary["ess"]
    assert summary["devices"] == ["cpu"]
    assert summary["config"]["seed"] == summary["seed"] == 1
    assert set(summary["input_hashes"]) == {
        str(reference / n) for n in ("rows.csv", "regression.py")
    }
    with xr.open_datatree(reference / "out/posterior.nc") as tree:
        assert tree.attrs["format_version"] == 1
        assert tree["posterior"]["beta"].dims == ("chain", "draw", "beta_dim_0")
        assert set(tree["consensus"].data_vars) == {"beta", "variance"}
        weights = tree["weighted_stats"]["weight"].values
    assert 1 / np.sum(weights**2) == pytest.approx(summary["ess"])
    reported = az.ess(az.from_netcdf(reference / "out/posterior.nc"))
    assert max(reported["beta"].max(), reported["variance"]) <= summary["ess"]
    report = (reference / "out/report.html").read_text()
    assert "This result can be trusted" in report
    assert report.count("data:image/png") == 4
    assert "://" not in report


def test_the_terminal_shows_stages_and_a_short_summary(reference):
    lines = (reference / "terminal.txt").read_text().splitlines()
    assert len(lines) < 15
    words = [line.split()[0] for line in lines[1:8]]
    assert words == ["X:", "y:", "shard", "sample", "round", "round", "refine"]
    assert lines[-2].startswith("Trusted: ESS")


def processes(out):
    return {log.read_text().split()[1] for log in out.glob("logs/*.log")}


def test_a_small_analysis_takes_one_process_and_no_snakemake(reference):
    logs = {path.stem: path.read_text() for path in reference.glob("out/logs/*")}
    assert set(logs) == {"shard", "sample-0to1", "refine", "results", "products"}
    assert logs["sample-0to1"].count("chain 15 sampling 250/250") == 2
    assert len(processes(reference / "out")) == 1
    assert not (reference / ".snakemake").exists()


def test_killed_runs_of_either_kind_resume_each_other_and_give_the_same_draws(reference, tmp_path):
    folder = tmp_path / 'it\'s a "folder" $(touch pwned) {x}'
    config, out = harness.write_regression(folder, products=True), folder / "out"
    options = {"cwd": folder, "SHARDWISE_CHECKPOINT_SECONDS": "0"}
    options["XDG_CACHE_HOME"] = str(tmp_path / "cache")

    def kill_the_job(saved, *flags):
        run = harness.start("run", config, *flags, **options)
        harness.wait_for(lambda: list(out.glob(saved)))
        os.kill(harness.running_jobs(run, out)[0], signal.SIGKILL)
        status, output = harness.finish(run)
        assert (status, "was stopped from outside" in output) == (1, True), output

    kill_the_job("work/samples-*/*.checkpoint", "--cores", 1, "--retries", 0)
    assert "sample-" in harness.command("status", config, cwd=folder)[1]

    kill_the_job("work/rounds-*/round-1/query.npz")
    assert any("resuming at iteration" in log.read_text() for log in out.glob("logs/sample-*"))

    [asked], [found] = (out.glob(f"work/rounds-*/round-0/{n}.npz") for n in ("query", "evaluated"))
    written = asked.stat().st_mtime_ns
    os.truncate(found, found.stat().st_size // 2)
    status, output = harness.command("run", config, "--cores", 1, **options)
    assert status == 0, output
    assert harness.same_result(out, reference / "out")
    assert asked.stat().st_mtime_ns == written
    assert (out / "report.html").exists()
    assert not list(tmp_path.rglob("pwned"))


def test_a_second_run_of_a_folder_in_use_is_refused(finished):
    with lock(finished / "out"):
        status, output = harness.command("run", "config.yaml", cwd=finished)
    assert (status, "another run is using this folder" in output) == (2, True)


def test_a_long_or_large_analysis_is_left_to_snakemake(reference):
    plan = Plan.load(reference / "out")

    def with_cost(size, seconds):
        described = replace(plan.description, cost=Cost(size / 8, size, seconds))
        return Batch(plan.output, [replace(plan, description=described)])

    assert is_small(with_cost(1e6, 1e-4))
    assert not is_small(with_cost(1e6, 1.0))
    assert not is_small(with_cost(1e9, 1e-4))


@pytest.mark.parametrize("cluster", [{"rounds": "queued"}, {"tasks": 2}], ids=str)
def test_queued_rounds_and_several_tasks_give_the_same_draws(cluster, reference, tmp_path):
    harness.copy_samples(reference, tmp_path)
    config = harness.write_regression(tmp_path, cluster=cluster)
    # The model notes each program that loads it. Snakemake must not have it checked again.
    status, output = harness.command("run", config, cwd=tmp_path, LOADED=str(tmp_path / "loaded"))
    assert status == 0, output
    assert harness.same_result(tmp_path / "out", reference / "out")
    assert len(processes(tmp_path / "out")) > 1
    loaders = set((tmp_path / "loaded").read_text().split())
    assert loaders == {"local.py", "job.py"}
    logs = {path.stem: path.read_text() for path in tmp_path.glob("out/logs/*")}
    if "tasks" in cluster:  # the one that starts them, and the two
        assert len(set(re.findall(r"process (\d+)", logs["refine"]))) == 3
    else:
        waves = range(shardwise.load(tmp_path / "out").summary["rounds"])
        assert {f"evaluate-{wave}-0to1" for wave in waves} < set(logs)
        assert "refine" not in logs


def test_shards_that_do_not_fit_are_read_again_and_give_the_same_draws(
    reference, tmp_path, monkeypatch
):
    reads, load = [], storage.load
    monkeypatch.setattr(storage, "load", lambda path: reads.append(path.name) or load(path))
    monkeypatch.setattr(resources, "shards_kept", lambda _: 1)
    harness.copy_samples(reference, tmp_path)
    requests, ask = [], LocalPool.map
    monkeypatch.setattr(LocalPool, "map", lambda *given: requests.append(1) or ask(*given))
    rounds = shardwise.run(tmp_path / "config.yaml", progress=False).summary["rounds"]
    assert len(requests) > rounds
    # The checks of the finished fit read both again.
    assert reads.count("shard-0.npz") < len(requests) <= reads.count("shard-1.npz")
    assert harness.same_result(tmp_path / "out", reference / "out")


def test_check_shows_one_node_or_as_many_tasks_as_the_data_and_their_cost_need(reference):
    plan = Plan.load(reference / "out")

    def shown(shards, size, seconds):
        described = replace(plan.description, shards=shards, cost=Cost(size / 8, size, seconds))
        text = preview(Batch(plan.output, [replace(plan, description=described)]))
        return next(line for line in text.splitlines() if line.startswith("  refine"))

    assert 1e-10 < plan.description.cost.seconds / 300 < 1e-4
    assert "1 job on one node, asking for 2 core(s)" in shown(4, 1e6, 1e-4)
    assert "1 job on one node, asking for 8 core(s)" in shown(4, 1e6, 0.1)
    assert "1 job of 3 tasks" in shown(200, 1e8, 1e-4)
    assert "1 job of 14 tasks" in shown(200, 1e6, 0.5)


def test_a_finished_run_repeats_nothing_and_a_higher_target_adds_rounds(finished):
    before, config = work_times(finished), finished / "config.yaml"
    old = shardwise.load(finished / "out").summary
    status, output = harness.command("run", config, cwd=finished)
    assert (status, work_times(finished)) == (0, before)
    assert "Trusted" in output

    edit(config, target_ess=int(old["ess"]) + 3000, products=False)
    assert shardwise.run(config, progress=False).trusted
    assert before.items() < work_times(finished).items()
    assert shardwise.load(finished / "out").summary["rounds"] > old["rounds"]
    assert shardwise.load(finished / "out/previous/1").summary == old
    assert [path.parent.name for path in finished.glob("out/**/report.html")] == ["1"]


def test_a_run_at_its_round_limit_keeps_its_results_and_says_why(finished):
    edit(finished / "config.yaml", max_rounds=1, target_ess=50_000)
    status, output = harness.command("run", "config.yaml", cwd=finished)
    assert status == 3
    assert "NOT TRUSTED" in output
    assert "docs/untrusted.md" in output
    result = shardwise.load(finished / "out")
    assert not result.trusted
    assert any("target_ess" in reason and "max_rounds" in reason for reason in result.reasons)
    assert result.posterior.sizes["draw"] > 100
    assert "cannot be trusted" in (finished / "out/report.html").read_text()


@pytest.mark.parametrize(
    "way", [["shardwise", "run"], ["snakemake", "--cores", "1", "--configfile"]]
)
def test_bad_input_gets_one_line_and_leaves_nothing(way, tmp_path):
    config = harness.write_regression(tmp_path)
    with (tmp_path / "rows.csv").open("a") as file:
        file.write("1,NaN,2\n")
    result = subprocess.run(
        [*way, config], cwd=ROOT, env=harness.ENVIRONMENT, capture_output=True, text=True
    )
    assert result.returncode == 2
    assert "Traceback" not in result.stderr
    assert result.stderr.splitlines()[-1].startswith(
        f"error: {tmp_path}/rows.csv, line 603, column"
    )
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("profile", ["slurm", "profiles/pbs"])
def test_a_dry_run_plans_every_stage(profile, tmp_path):
    words = ["snakemake", "--profile", profile, "--dry-run"]
    words += ["--configfile", harness.write_regression(tmp_path, products=True)]
    result = subprocess.run(
        words, cwd=ROOT, env=harness.ENVIRONMENT, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    for rule in ("shard", "sample", "refine", "results", "products"):
        assert f"rule {rule}:" in result.stdout
    assert result.stdout.count("rule sample:") == 2
    assert not (tmp_path / "out").exists()


def test_a_dry_run_of_a_finished_analysis_plans_what_a_change_needs(finished):
    def planned():
        status, output = harness.command("run", "config.yaml", "--dry-run", cwd=finished)
        assert status == 0, output
        return set(re.findall(r"rule (\w+):", output))

    assert planned() == {"all"}
    edit(finished / "config.yaml", target_ess=5000)
    assert planned() == {"refine", "results", "products", "all"}
    assert (finished / "out/posterior.nc").exists()


def test_another_workflow_can_import_ours_as_a_module_and_repair_a_run(finished):
    for path in finished.glob("out/**/posterior.nc"):
        path.unlink()
    weights = next(finished.glob("out/work/rounds-*/round-1/evaluated.npz"))
    with weights.open("r+b") as file:  # damage that leaves the file's length and index whole
        file.seek(weights.stat().st_size // 2)
        file.write(b"\xff" * 8)
    (finished / "Snakefile").write_text(
        """
import shardwise, yaml

module fit:
    snakefile: shardwise.snakefile()
    config: yaml.safe_load(open("config.yaml"))

use rule * from fit as fit_*

rule copy:
    default_target: True
    input: rules.fit_results.output
    output: "copy.json"
    shell: "cp {input[1]} {output}"
"""
    )
    words = ["snakemake", "--cores", "2"]
    result = subprocess.run(words, cwd=finished, env=harness.ENVIRONMENT, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    assert json.loads((finished / "copy.json").read_text())["trusted"]
    again = subprocess.run(words, cwd=finished, env=harness.ENVIRONMENT, capture_output=True)
    assert b"Nothing to be done" in again.stdout + again.stderr


def test_init_writes_an_analysis_that_checks_and_overwrites_nothing(tmp_path):
    assert cli.main(["init", str(tmp_path)]) == 0
    status, output = harness.command("check", "config.yaml", cwd=tmp_path)
    assert status == 0
    assert "2,000 rows; 3 parameters; 4 shard(s)" in output
    assert cli.main(["init", str(tmp_path)]) == 2
