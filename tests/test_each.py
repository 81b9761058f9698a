"""Independent fits, and the population stage over them."""

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import yaml
from numpyro import sample
from scipy import special, stats
from test_compiled import compilations

import shardwise
from benchmarks import harness

MODEL = """
import numpyro, numpyro.distributions as dist

def model(count):
    numpyro.sample("count", dist.Poisson(numpyro.sample("rate", dist.Gamma(2, 1))), obs=count)
"""


def test_ragged_files_match_their_closed_forms_and_one_failure_costs_no_other(tmp_path):
    rng = np.random.default_rng(0)
    sizes = {"a": 1, "b2": 7, "b10": 400, "=cmd()": 12, "<script>": 30, "impossible": 5}
    counts = {name: rng.poisson(3, size) for name, size in sizes.items()}
    counts["impossible"][2] = -1
    (tmp_path / "data").mkdir()
    for name, values in counts.items():
        pd.DataFrame({"Count": values}).to_csv(tmp_path / f"data/{name}.csv", index=False)
    (tmp_path / "model.py").write_text(MODEL)
    config = {"output": "out", "model": "model.py:model", "data": "data/*.csv", "mode": "each"}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config | {"shards": 2}))
    status, output = harness.command("run", "config.yaml", cwd=tmp_path)
    assert status == 3, output

    result = shardwise.load(tmp_path / "out")
    assert len(result.reasons) == 1
    assert "In impossible, site 'count' is zero or NaN" in result.reasons[0]
    draws = result.posterior["rate"]
    assert draws.dims == ("chain", "draw", "dataset")
    assert draws.sel(dataset="impossible").isnull().all()
    for name in sizes.keys() - {"impossible"}:
        exact = stats.gamma(2 + counts[name].sum(), scale=1 / (1 + sizes[name]))
        assert draws.sel(dataset=name).mean() == pytest.approx(exact.mean(), abs=0.12 * exact.std())
        assert draws.sel(dataset=name).std() == pytest.approx(exact.std(), rel=0.1)
    table = pd.read_csv(tmp_path / "out/diagnostics.csv", index_col="dataset")
    assert table.status.value_counts().to_dict() == {"ok": 5, "failed": 1}
    assert table.rows["'=cmd()"] == 12
    assert "<script>" not in (tmp_path / "out/report.html").read_text()


def test_a_dataset_may_link_its_own_rows():
    def model(y):
        sample("y", dist.Normal(sample("rho", dist.Normal()) * y[:-1]), obs=y[1:])

    group = np.repeat([0, 1, 2], [20, 20, 31])
    y = np.random.default_rng(1).normal(size=len(group))
    data = {"y": y, "series": group}
    result = shardwise.fit(model, data, mode="each", group_by="series", shards=1, progress=False)
    assert result.trusted
    for index in range(3):
        own = y[group == index]
        precision = 1 + own[:-1] @ own[:-1]
        found = result.posterior["rho"].sel(dataset=str(index)).mean()
        assert found == pytest.approx(own[:-1] @ own[1:] / precision, abs=0.12 / precision**0.5)


@pytest.mark.usefixtures("programs_stay")
def test_a_second_fit_of_other_values_and_priors_compiles_nothing():
    def spread_after(scale, y):
        def model(y):
            sample("y", dist.Normal(sample("mu", dist.Normal(0.0, scale))), obs=y)

        data = {"y": y, "lab": np.repeat([0, 1], 8)}
        result = shardwise.fit(model, data, mode="each", group_by="lab", shards=1, progress=False)
        return result.posterior["mu"].std(["chain", "draw"])

    first, second = np.random.default_rng(3).normal(size=(2, 16))
    spread_after(2.0, first)
    with compilations() as names:
        found = spread_after(0.25, second)
    np.testing.assert_allclose(found, (8 + 16) ** -0.5, rtol=0.1)
    assert names == []


def school(y):
    sample("y", dist.Normal(sample("effect", dist.Normal(0, 2))), obs=y)


def schools():
    sample("effect", dist.Normal(sample("mu", dist.Normal(0, 2)), sample("tau", dist.HalfNormal())))


def school_data():
    rng = np.random.default_rng(2)
    group = np.repeat(np.arange(40), rng.integers(2, 9, 40))
    return pd.DataFrame({"school": group, "y": rng.normal(rng.normal(0.5, 1, 40)[group])})


def fit_schools(**settings):
    defaults = {"mode": "each", "group_by": "school", "population": schools, "progress": False}
    return shardwise.fit(school, school_data(), **defaults | settings)


def test_the_population_matches_quadrature():
    result = fit_schools(shards=3)
    assert result.trusted
    groups = school_data().groupby("school").y
    means, noise = groups.mean().to_numpy(), 1 / groups.size().to_numpy()
    mu, tau = np.meshgrid(np.linspace(-1, 2, 300), np.linspace(0.005, 2.5, 300))
    likelihood = stats.norm.logpdf(means, mu[..., None], np.sqrt(tau[..., None] ** 2 + noise))
    log_joint = likelihood.sum(-1) + stats.norm.logpdf(mu, 0, 2) + stats.halfnorm.logpdf(tau)
    mass = special.softmax(log_joint)
    for name, grid in (("mu", mu), ("tau", tau)):
        mean = np.sum(mass * grid)
        spread = np.sqrt(np.sum(mass * (grid - mean) ** 2))
        assert result.posterior[name].mean() == pytest.approx(mean, abs=0.1 * spread)
        assert result.posterior[name].std() == pytest.approx(spread, rel=0.1)
    independent = stats.norm.logpdf(means, 0, np.sqrt(4 + noise)).sum()
    cell = (mu[0, 1] - mu[0, 0]) * (tau[1, 0] - tau[0, 0])
    bayes_factor = special.logsumexp(log_joint) + np.log(cell) - independent
    assert result.summary["log_evidence"] == pytest.approx(bayes_factor, abs=0.2)
    assert result.draws["fits"]["effect"].sizes["dataset"] == 40


def test_a_population_over_starved_fits_is_not_trusted():
    def narrow():
        """Few of a fit's twelve draws can lie inside it."""
        sample("effect", dist.Normal(sample("mu", dist.Normal(0, 2)), 0.2))

    result = fit_schools(shards=1, sampling={"chains": 1, "draws": 12}, population=narrow)
    assert any("too few draws for this population" in reason for reason in result.reasons)


def test_a_population_must_share_a_site_with_the_fits():
    with pytest.raises(shardwise.InputError, match=r"\(effect\) under the same name"):
        fit_schools(population=lambda: sample("other", dist.Normal()))
