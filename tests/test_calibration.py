"""`shardwise calibrate`: its test of the ranks, its simulated tables, and a sabotage."""

import json

import numpy as np
import pandas as pd
import pytest
import yaml
from scipy import stats

from benchmarks import harness
from shardwise import InputError, runtime
from shardwise.io.config.loading import parse_config
from shardwise.models.gw.likelihood import detections
from shardwise.models.kinds import mocks_of
from shardwise.numerics import uniformity
from shardwise.workflow import graph
from shardwise.workflow.calibration import fits, verdict
from shardwise.workflow.calibration.study import Study

MODELS = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist
from numpyro import handlers

def _growth(dose, site, size):
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    level = numpyro.sample("level", dist.Normal(1, 1).expand([2]))
    noise = numpyro.sample("noise", dist.HalfNormal(1))
    numpyro.sample("size", dist.Normal(level[site] + slope * dose, noise), obs=jnp.log(size))

growth = handlers.condition(_growth, {"noise": 0.5})

def residual(dose, size):
    slope = numpyro.sample("slope", dist.Normal(0, 1))
    numpyro.sample("left", dist.Normal(0, 1), obs=size - slope * dose)

def by_factor(dose, size):
    numpyro.factor("fit", -((size - numpyro.sample("slope", dist.Normal(0, 1)) * dose) ** 2))

def flat(dose, size):
    slope = numpyro.sample("slope", dist.ImproperUniform(dist.constraints.real, (), ()))
    numpyro.sample("size", dist.Normal(slope * dose, 1), obs=size)
"""


def table_config(folder, model="growth"):
    rng = np.random.default_rng(0)
    rows = {"dose": rng.normal(size=30), "site": ["Ash", "Oak"] * 15, "size": 1 + rng.random(30)}
    pd.DataFrame(rows).to_csv(folder / "rows.csv", index=False)
    (folder / "models.py").write_text(MODELS)
    return {"output": "out", "model": f"models.py:{model}", "data": "rows.csv"}


def test_a_p_value_is_the_chance_of_ranks_so_uneven_and_the_band_agrees():
    every = np.random.default_rng(0).random((1000, 30))
    chances = np.array([uniformity.p_value(one) for one in every])
    for level in (0.02, 0.1, 0.5):
        assert stats.binomtest(np.sum(chances <= level), 1000, level).pvalue > 0.001
    low, high = uniformity.band(30, 0.1)
    counts = np.array([uniformity.below(one) for one in every])
    leaves = np.any((counts < low) | (counts > high), axis=1)
    assert np.mean(leaves == (chances <= 0.1)) > 0.98
    too_narrow = stats.norm.cdf(1.6 * stats.norm.ppf((np.arange(100) + 0.5) / 100))
    assert uniformity.p_value(too_narrow) < verdict.FALSE_ALARMS


def test_a_tables_ranks_are_the_closed_forms_and_more_fits_add_to_the_earlier(tmp_path):
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(content := table_config(tmp_path)))
    study = Study.begin(parse_config(content, tmp_path, ""), 10)
    fits.run(study.plan, graph.Job("calibrate", shards=range(9)))
    kept = study.plan.calibration_file(0).stat().st_mtime_ns
    status, output = harness.command("calibrate", "config.yaml", "--fits", 10, cwd=tmp_path)
    assert status == 0, output
    assert "Calibrated: 10 fits are trusted" in output
    assert study.plan.calibration_file(0).stat().st_mtime_ns == kept
    assert (tmp_path / "out/calibration.pdf").stat().st_size > 5000

    ranks, names = (
        pd.read_csv(tmp_path / "out/calibration.csv"),
        ["slope", "level[Ash]", "level[Oak]"],
    )
    assert set(ranks) == {"fit", *names, "trusted", "reasons", "format_version"}
    truths, errors = json.loads((tmp_path / "out/calibration.json").read_text())["truths"], []
    with runtime.double_precision():
        mocks = mocks_of(study.plan)
        drawn = [mocks.draw(study.plan.rng("calibrate", at), tmp_path) for at in range(10)]
    for mock, truth, found in zip(drawn, truths, ranks[names].values, strict=True):
        rows, true = pd.read_parquet(mock.config.data[0]), [truth[name] for name in names]
        design, y = np.column_stack([rows.dose, pd.get_dummies(rows.site)]), rows.iloc[:, -1]
        covariance = np.linalg.inv(np.eye(3) + 4 * design.T @ design)
        mean = covariance @ ([0, 1, 1] + 4 * design.T @ y)
        exact = stats.norm.cdf(true, mean, np.diag(covariance) ** 0.5)
        np.testing.assert_allclose(found, exact, atol=0.08)
        errors += list(y - design @ true)
    assert stats.kstest(errors, stats.norm(0, 0.5).cdf).pvalue > 0.001


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("residual", "'left' observes what depends on the parameters"),
        ("by_factor", "'fit' is a factor"),
        ("flat", "prior of slope, which is improper"),
    ],
)
def test_a_model_that_cannot_be_run_forward_is_refused(model, message, tmp_path):
    with pytest.raises(InputError, match=message):
        Study.begin(parse_config(table_config(tmp_path, model), tmp_path, ""), 10)


def test_a_likelihood_with_a_sabotaged_selection_term_fails(tmp_path, monkeypatch):
    """It counts half of the events. The second tutorial's test calibrates a sound one."""
    totals = detections.totals

    def sabotaged(summed):
        found, xp = totals(summed), summed["events"].__array_namespace__()
        half = summed["events"] / 2 * xp.log(found["selection"])
        return found | {"log_likelihood": found["log_likelihood"] + half}

    monkeypatch.setattr(detections, "totals", sabotaged)
    sizes = {"events": 20, "samples": 128, "injections": 3000}
    gw = {"mass": "truncated_power_law", "spin": "none", "simulate": sizes}
    priors = {"alpha": {"uniform": [0, 4]}, "beta": 1, "mmin": 5, "mmax": 60, "lamb": 0}
    study = Study.begin(
        parse_config({"output": "out", "gw": gw, "priors": priors}, tmp_path, ""), 10
    )
    fits.run(study.plan, graph.Job("calibrate", shards=range(10)))
    status, text = verdict.conclude(study)
    assert status == 3
    assert "The ranks of alpha are not uniform" in text


def test_untrusted_and_failed_fits_are_counted_and_shown():
    def fit(rank, *reasons):
        ranks = {} if rank is None else {"a": rank}
        return {"ranks": ranks, "trusted": not reasons, "reasons": reasons, "cpu_seconds": 1}

    even = [fit(rank) for rank in (np.arange(20) + 0.5) / 20]
    every = [*even, *[fit(0.0, "Too few injections.")] * 8, fit(None, "It overflowed.")]
    text = "\n".join(verdict._lines(verdict._judged(every), every))
    assert "NOT CALIBRATED: 20 fits are trusted, 8 are not, and 1 failed" in text
    assert "Among the trusted fits alone they are.\n  8 like fit 20: Too few injections." in text
    assert len(verdict._table(every, ["a"])) == 1 + 29
    assert verdict._judged([*even, every[-1]])["calibrated"]
    assert not verdict._judged([*even, *every[-1:] * 3])["calibrated"]
