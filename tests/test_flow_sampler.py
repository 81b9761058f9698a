"""The flow sampler on densities with known answers, and in the pipeline."""

import os
import re
import signal

import arviz as az
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import shardwise
from benchmarks import densities, harness, truths
from benchmarks.common import moment_errors
from shardwise.models.outcome import scalar_columns


def test_mode_weights_from_a_scattered_start_where_nuts_fails():
    start = np.random.default_rng(0).normal(0, 5, (64, 10))
    found = shardwise.sample(densities.mixture, start, progress=False)
    assert found.trusted
    assert densities.mixture_shares(found.draws) == pytest.approx(densities.SHARES, abs=0.03)
    assert abs(found.summary["log_evidence"]) < 4 * found.summary["log_evidence_error"]

    nuts = shardwise.sample(
        densities.mixture, start, sampler="nuts", warmup=100, draws=50, progress=False
    )
    assert np.abs(densities.mixture_shares(nuts.draws) - densities.SHARES).max() > 0.1
    assert "R-hat" in nuts.reasons[0]
    draws = np.concatenate([found.draws, found.log_density[..., None]], axis=2)
    theirs = az.from_dict({"posterior": {"x": draws}})
    assert found.summary["r_hat"] == pytest.approx(az.rhat(theirs)["x"].max().item())
    for method in ("bulk", "tail"):
        least = az.ess(theirs, method=method, prob=(0.05, 0.95) if method == "tail" else None)
        assert found.summary[f"{method}_ess"] == pytest.approx(least["x"][:-1].min().item())


def test_mala_finds_the_main_mode_from_inside_a_minor_one_and_resumes(
    tmp_path, monkeypatch, capsys
):
    def two_modes(x):
        return jnp.logaddexp(
            np.log(0.8) - jnp.sum((x + 4) ** 2) / 2, np.log(0.2) - jnp.sum((x - 4) ** 2) / 2
        )

    monkeypatch.setenv("SHARDWISE_CHECKPOINT_SECONDS", "0")
    options = {"local": "mala", "chains": 30, "draws": 510, "checkpoint": tmp_path / "saved"}
    found = shardwise.sample(two_modes, np.full(10, 4.0), **options)
    assert found.draws.shape == (30, 510, 10)
    assert np.mean(found.draws[..., 0] < 0) == pytest.approx(0.8, abs=0.03)
    assert "chain 29 sampling 1510/1510, 0 divergent" in capsys.readouterr().err
    np.testing.assert_array_equal(
        shardwise.sample(two_modes, np.full(10, 4.0), **options).draws, found.draws
    )
    assert "resuming" in capsys.readouterr().err


def test_a_funnel():
    found = shardwise.sample(densities.funnel, np.ones(10), draws=3000, progress=False)
    scale, error = found.draws[..., 0].ravel(), found.summary["ess"] ** -0.5
    assert found.summary["ess"] > 1000
    assert stats.kstest(scale, stats.norm(0, 3).cdf).statistic < 2 * error
    assert scale.std() == pytest.approx(3, rel=4 * error)
    assert (found.draws[..., 1] / np.exp(found.draws[..., 0] / 2)).std() == pytest.approx(
        1, rel=4 * error
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sampler": "flowmc"}, "Did you mean 'flow'"),
        ({"chains": 1}, "`chains` must be a whole number, at least 2"),
        ({"start": [-1.0]}, "nan at the start of chain 0"),
        ({"log_density": jnp.log, "start": [1.0, 2.0]}, "must return one number"),
        ({"data": np.ones(3)}, "both `data` and `log_likelihood`"),
        ({"data": np.ones(3), "log_likelihood": lambda x, rows: rows.sum()}, "one value per row"),
    ],
)
def test_bad_arguments(options, message):
    with pytest.raises(shardwise.InputError, match=message):
        shardwise.sample(**{"log_density": lambda x: jnp.log(x[0]), "start": [1.0]} | options)


def assert_matches_the_regression(folder):
    result = shardwise.load(folder)
    marginals, log_evidence = truths.conjugate_answer(**harness.regression_data())
    summary = result.summary
    assert result.trusted, result.reasons
    assert result.posterior.sizes["chain"] == summary["config"]["refinement"]["chains"]
    assert (
        max(moment_errors(scalar_columns(result.posterior), marginals)) < 4 / summary["ess"] ** 0.5
    )
    assert abs(summary["log_evidence"] - log_evidence) < 4 * summary["log_evidence_error"] < 0.1


def test_both_stages_by_the_flow_sampler_and_a_lost_process(tmp_path):
    settings = {"sampler": "flow", "sampling": {"chains": 9, "warmup": 100}, "shards": 3}
    settings |= {
        "refinement": {"method": "flow", "chains": 15, "warmup": 200},
        "cluster": {"tasks": 2},
    }
    config, out = harness.write_regression(tmp_path, **settings), tmp_path / "out"
    run = harness.start(
        "run", config, "--retries", 0, cwd=tmp_path, SHARDWISE_CHECKPOINT_SECONDS="0"
    )
    harness.wait_for(
        lambda: run.poll() is not None or list(out.glob("work/rounds-*/chains.checkpoint"))
    )
    *_, last = re.findall(r"process (\d+)", (out / "logs/refine.log").read_text())
    assert os.getsid(int(last)) == run.pid
    os.kill(int(last), signal.SIGKILL)
    status, output = harness.finish(run)
    assert status == 1
    assert "one of the job's 2 processes was lost" in output
    assert re.search(
        r"refine chain 14 warm-up  \[.{20}\] \d+/\d+",
        harness.command("status", config, cwd=tmp_path)[1],
    )

    status, output = harness.command("run", config, cwd=tmp_path)
    assert status == 0, output
    assert "resuming at iteration" in (out / "logs/refine.log").read_text()
    assert "chain 8 sampling 200/200" in (out / "logs/sample-0to2.log").read_text()
    assert_matches_the_regression(out)
