"""Leave-one-out, predictions, names and comparisons of NumPyro models."""

import warnings

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpyro.infer import Predictive, log_likelihood
from scipy import stats

import shardwise
from benchmarks import harness, truths
from shardwise import cli, runtime
from shardwise.io.config.loading import parse_config
from shardwise.models.table.predictions import pointwise
from shardwise.numerics.loo import psis_loo
from shardwise.workflow.check import make_plan

COUNTIES = ["Anoka", "Hennepin", "Ramsey", "St Louis $1$"]
QUICK = {"shards": 2, "target_ess": 1000, "progress": False}


def hierarchical(county, X, y=None):
    beta = numpyro.sample("beta", dist.Normal().expand([4]))  # as many as there are counties
    scale = numpyro.sample("group/scale", dist.LogNormal(0, 0.3))
    with numpyro.plate("counties", 4):
        effect = numpyro.sample("effect", dist.Normal(0, scale))
    mean = numpyro.deterministic("mean", effect[county] + X @ beta)
    numpyro.sample("y", dist.Normal(mean, 1), obs=y)


def homes(size=150):
    rng = np.random.default_rng(5)
    county, X = rng.integers(4, size=size), rng.normal(size=(size, 4))
    return county, X, rng.normal(np.array([-1, 0, 1, 2])[county] + X @ [1, 0, 0.5, 0])


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    county, X, y = homes()
    data = {"county": np.array(COUNTIES)[county], "X": X, "y": y}
    names = {"dims": {"beta": "term"}, "coords": {"term": list("abcd")}}
    return shardwise.fit(
        hierarchical, data, output=tmp_path_factory.mktemp("fit"), **names, **QUICK
    )


def plan_of(model, folder, columns, **settings):
    pd.DataFrame(columns).to_csv(folder / "rows.csv", index=False)
    content = {"output": "out", "model": "<python>", "data": "rows.csv"} | settings
    return make_plan(parse_config(content, folder, ""), {"model": model})


@given(st.integers(0, 10**6), st.sampled_from([100, 400, 2000]), st.floats(0.1, 2.5))
def test_the_smoothing_is_arvizs(seed, draws, spread):
    values = -(np.random.default_rng(seed).normal(0.5, spread, (3, draws)) ** 2) / 2
    tree = az.from_dict({"posterior": {"x": values[:1]}, "log_likelihood": {"y": values.T[None]}})
    with warnings.catch_warnings(action="ignore"):  # of a high k
        theirs, ours = az.loo(tree, pointwise=True), psis_loo(values)
    np.testing.assert_allclose(ours["elpd"], theirs.elpd_i, atol=1e-8)
    np.testing.assert_allclose(ours["pareto_k"], theirs.pareto_k, atol=1e-8)


def test_leave_one_out_matches_the_closed_form(reference):
    """Of the conjugate regression, whose other rows give each a normal or t prediction."""
    data = harness.regression_data()
    whole = truths.conjugate_answer(**data)[1]
    without = [
        truths.conjugate_answer(**{name: np.delete(one, at, 0) for name, one in data.items()})[1]
        for at in range(len(data["y"]))
    ]
    exact, result = whole - np.array(without), shardwise.load(reference / "out")
    np.testing.assert_allclose(result.draws["loo"]["elpd"], exact, atol=0.05)
    assert result.summary["loo"]["elpd"] == pytest.approx(exact.sum(), abs=0.3)
    theirs = az.loo(az.from_netcdf(reference / "out/posterior.nc"))
    assert (theirs.n_data_points, theirs.elpd) == (601, pytest.approx(exact.sum(), abs=0.3))
    assert theirs.se == pytest.approx(result.summary["loo"]["error"], rel=1e-3)


def test_a_hierarchical_model_has_arvizs_values_on_the_whole_table(fitted):
    with runtime.double_precision():
        whole = np.asarray(log_likelihood(hierarchical, fitted.get_samples(), *homes())["y"])
    np.testing.assert_allclose(fitted.draws["log_likelihood"]["y"][0], whole, rtol=1e-6)
    tree = az.from_dict({"posterior": {"x": whole[None]}, "log_likelihood": {"y": whole[None]}})
    theirs = az.loo(tree, pointwise=True)
    np.testing.assert_allclose(fitted.draws["loo"]["elpd"], theirs.elpd_i, atol=1e-6)
    np.testing.assert_allclose(fitted.draws["loo"]["pareto_k"], theirs.pareto_k, atol=1e-4)
    assert fitted.summary["loo"]["p_loo"] == pytest.approx(theirs.p, abs=1e-4)


def test_the_stored_replicates_and_priors_are_the_models(fitted):
    (county, X, y), tree, draws = homes(), fitted.draws, fitted.get_samples()
    np.testing.assert_array_equal(tree["observed_data"]["y"], y)
    means = draws["effect"][:, county] + draws["beta"] @ X.T
    noise = tree["posterior_predictive"]["y"].values[0] - means
    assert stats.kstest(noise.ravel(), "norm").pvalue > 1e-3
    expected = {
        "beta": stats.norm.logpdf(draws["beta"]).sum(axis=1),
        "group.scale": stats.lognorm(0.3).logpdf(draws["group/scale"]),
        "effect": stats.norm(0, draws["group/scale"][:, None]).logpdf(draws["effect"]).sum(axis=1),
    }
    assert list(tree["log_prior"]) == list(expected)
    for name, values in expected.items():
        np.testing.assert_allclose(tree["log_prior"][name][0], values, atol=1e-9)


def test_arvizs_predictive_and_sensitivity_functions_take_the_result(fitted):
    (county, X, y), tree, draws = homes(), fitted.draws, fitted.get_samples()
    given = stats.norm(draws["effect"][:, county] + draws["beta"] @ X.T)
    pit = np.average(given.cdf(y), weights=1 / given.pdf(y), axis=0)
    np.testing.assert_allclose(az.loo_pit(tree)["y"], pit, atol=0.08)
    # The data set the coefficients, and the prior sets the scale of four effects.
    found = az.psense_summary(tree, var_names=["beta", "group.scale"])
    assert found["prior"].idxmax() == "group.scale"
    assert found["likelihood"].idxmin() == "group.scale"
    for plot in (az.plot_ppc_dist, az.plot_ppc_tstat, az.plot_loo_pit):
        assert "y" in plot(tree, backend="none").viz["plot"]


def test_several_sites_keep_their_types_and_are_left_out_together():
    def model(count, pair):
        rate = numpyro.sample("rate", dist.LogNormal())
        numpyro.sample("row", dist.Poisson(rate), obs=count)
        numpyro.sample("pair", dist.Normal(rate + 1e9), obs=pair.T)

    rng = np.random.default_rng(4)
    data = {"count": rng.poisson(1.5, 40), "pair": rng.normal(1e9 + 1.5, size=(40, 2))}
    tree = shardwise.fit(model, data, refinement={"method": "hmc"}, **QUICK).draws
    assert az.loo(tree).n_data_points == 40
    assert tree["sample_stats"]["diverging"].dtype == bool
    assert az.bfmi(tree)["energy"].min() > 0.3
    assert az.plot_energy(tree, backend="none").viz
    np.testing.assert_array_equal(tree["observed_data"]["pair"], data["pair"])
    new, rate = tree["posterior_predictive"], tree["posterior"]["rate"]
    assert stats.kstest((new["pair"] - 1e9 - rate).values.ravel(), "norm").pvalue > 1e-3
    (counts,) = (one for name, one in new.items() if name != "pair")
    assert counts.dtype.kind == "i"
    assert counts.mean() == pytest.approx(rate.mean().item(), rel=0.01)


def test_predictions_are_those_of_numpyros_predictive(fitted):
    X = np.random.default_rng(1).normal(size=(5, 4))
    county = np.array([3, 1, 3, 3, 2])  # the first level is absent, so codes made anew would differ
    ours = fitted.predict({"county": np.array(COUNTIES)[county], "X": X})
    with runtime.double_precision():
        theirs = Predictive(hierarchical, fitted.get_samples())(jax.random.key(0), county, X)
    np.testing.assert_allclose(ours["mean"], theirs["mean"], atol=1e-12)
    assert (
        stats.ks_2samp(*(np.ravel(one["y"] - one["mean"]) for one in (ours, theirs))).pvalue > 1e-3
    )
    assert ours["y"].dims == ("draw", "row")


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"county": ["Anoka", "Hennepn"]}, "no level 'Hennepn'.*Did you mean 'Hennepin'"),
        ({"county": None}, "site 'y' depends on column 'county'"),
        (
            {"X": np.full((2, 4), np.nan)},
            r"depends on column 'X\[0\]', which has a missing cell in row 1",
        ),
    ],
)
def test_rows_that_the_fit_cannot_predict_get_a_message(fitted, change, told):
    with pytest.raises(shardwise.InputError, match=told):
        fitted.predict({"county": ["Anoka", "Ramsey"], "X": np.ones((2, 4))} | change, draws=4)


def test_the_command_predicts_in_pieces(reference, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("shardwise.models.table.predictions.predictor._VALUES_AT_ONCE", 1)
    monkeypatch.setattr(runtime, "claim", lambda cores: None)
    words = ["predict", str(reference / "config.yaml"), str(reference / "rows.csv")]
    for name in ("new.csv", "new.nc", "new.csv", "new.nc"):
        assert cli.main([*words, str(tmp_path / name), "--draws", "400"]) == 0
    table, draws = pd.read_csv(tmp_path / "new.csv"), xr.load_dataset(tmp_path / "new.nc")["y"]
    np.testing.assert_allclose(table["y_mean"], draws.mean("draw"))
    samples = shardwise.load(reference / "out").get_samples()
    expected = harness.regression_data()["X"] @ samples["beta"].mean(axis=0)
    scores = (table["y_mean"] - expected) / table["y_sd"] * 20
    assert scores.std() == pytest.approx(1, abs=0.1)  # so the observed column was not copied
    assert abs(np.corrcoef(scores[:256], scores[64:320])[0, 1]) < 0.25  # each piece has its own key
    (tmp_path / "mine.csv").write_text("a,b\n")
    assert cli.main([*words, str(tmp_path / "mine.csv")]) == 2
    assert "did not write it" in capsys.readouterr().err


def test_axes_are_named_by_plates_and_labelled_by_what_indexes_them(fitted):
    assert fitted.posterior["effect"].dims == ("chain", "draw", "counties")
    assert fitted.posterior["effect"].sel(counties="St Louis $1$").mean() == pytest.approx(
        2, abs=0.5
    )
    listed = az.summary(az.from_netcdf(fitted.folder / "posterior.nc"), kind="stats").index
    assert {"effect[Hennepin]", "beta[c]"} <= set(listed) & set(fitted.summary["parameters"])
    assert "effect[Hennepin]" in (fitted.folder / "report.html").read_text()


def test_an_axis_of_the_right_size_is_not_enough(tmp_path):
    def model(county, x, y):
        beta = numpyro.sample("beta", dist.Normal().expand([4]))
        raw = numpyro.sample("raw", dist.Normal().expand([2, 4]))
        effect = numpyro.deterministic("effect", 2 * raw[0])
        mean = effect[county] + raw[1, county] * x + jnp.polyval(beta, x)
        numpyro.sample("y", dist.Normal(mean), obs=y)

    county, X, y = homes()
    columns = {"county": np.array(COUNTIES)[county], "x": X[:, 0], "y": y}
    found = plan_of(model, tmp_path, columns).description.dimensions
    assert found.dims == {"raw": [None, "county"], "effect": ["county"]}
    with pytest.raises(shardwise.InputError, match="'term' has 2 entries, but 4 in site 'beta'"):
        plan_of(model, tmp_path, columns, dims={"beta": "term"}, coords={"term": ["a", "b"]})


def test_a_name_that_would_have_two_sizes_is_dropped_and_not_refused(tmp_path):
    def model(county, y):
        effect = numpyro.sample("effect", dist.Normal().expand([4]))
        with numpyro.plate("county", 2):
            shift = numpyro.sample("shift", dist.Normal())
        numpyro.sample("y", dist.Normal(effect[county] + shift.sum()), obs=y)

    county, _, y = homes()
    columns = {"county": np.array(COUNTIES)[county], "y": y}
    assert plan_of(model, tmp_path, columns).description.dimensions.dims == {}


def line(x, y):
    slope = numpyro.sample("slope", dist.Normal())
    numpyro.sample("y", dist.Normal(slope * x), obs=y)


def level(y):
    numpyro.sample("y", dist.Normal(numpyro.sample("mu", dist.Normal())), obs=y)


def scaled(y):
    level(5 * y)


def test_analyses_are_compared_by_evidence_and_by_leave_one_out(tmp_path):
    rng = np.random.default_rng(2)
    x = rng.normal(size=80)
    y = rng.normal(0.5 * x)
    analyses = {"level": {"model": level}, "line": {}, "scaled": {"model": scaled}}
    shardwise.fit(
        line, {"x": x, "y": y}, analyses=analyses, output=tmp_path, products=False, **QUICK
    )

    def evidence(column, kept=slice(None)):
        own = column[kept]
        return stats.multivariate_normal(cov=np.eye(len(own)) + np.outer(own, own)).logpdf(y[kept])

    gains = [
        sum(s * (evidence(c) - evidence(c, np.arange(80) != at)) for s, c in ((1, x), (-1, x**0)))
        for at in range(80)
    ]
    same, *others = pd.read_csv(tmp_path / "comparison.csv").itertuples()
    assert abs(same.log_bayes_factor - evidence(x) + evidence(x**0)) < 4 * same.error
    assert same.elpd_difference == pytest.approx(np.sum(gains), abs=0.25)
    assert same.elpd_error == pytest.approx(np.std(gains) * 80**0.5, rel=0.05)
    assert all("observe different values" in one.note and one.loo_note for one in others)
    checks = {name: shardwise.load(tmp_path / name).summary for name in ("line", "scaled")}
    assert (
        checks["scaled"]["predictive_p_values"]["y"]
        < 0.01
        < checks["line"]["predictive_p_values"]["y"]
    )
    assert "unlike what the fitted model predicts" in checks["scaled"]["warnings"][0]


def test_scalars_group_arrays_and_masked_cells_arrive_as_numpyro_has_them(monkeypatch):
    def model(group, y, rows, noise, offsets):
        mu = numpyro.sample("mu", dist.Normal())
        with numpyro.plate("rows", rows), numpyro.handlers.mask(mask=~jnp.isnan(y)):
            numpyro.sample("y", dist.Normal(mu + offsets[group], noise), obs=y)

    monkeypatch.setattr(pointwise, "MOST_STORED", 1000)
    rng, offsets = np.random.default_rng(3), np.array([0.0, 5.0, -5.0])
    group, is_seen = rng.integers(3, size=120), np.arange(120) % 6 > 0
    y = np.where(is_seen, rng.normal(1 + offsets[group], 2), np.nan)
    data = {"group": group, "y": y, "rows": 120, "noise": 2.0, "offsets": offsets}
    result = shardwise.fit(model, data, **QUICK)
    assert result.trusted, result.reasons
    assert result.posterior["mu"].mean() == pytest.approx(
        np.nansum(y - offsets[group]) / 104, abs=0.02
    )
    assert result.posterior["mu"].std() == pytest.approx(26**-0.5, rel=0.08)
    np.testing.assert_array_equal(result.draws["loo"]["row"], np.flatnonzero(is_seen))
    assert result.summary["prediction"]["style"] == "padded"  # one program serves every shard
    seen, new = (result.draws[name]["y"] for name in ("observed_data", "posterior_predictive"))
    np.testing.assert_array_equal(seen, y[seen["row"]])
    assert new.sizes["row"] < is_seen.sum()
    noise = new - result.posterior["mu"] - offsets[group[new["row"]]]
    assert stats.kstest(noise.values.ravel() / 2, "norm").pvalue > 1e-3
    with pytest.raises(TypeError, match="did not store pointwise values"):
        az.loo(result.draws)
    found = result.predict({"group": [1, 2]})["y"].mean("draw")
    np.testing.assert_allclose(found, result.posterior["mu"].mean().item() + offsets[1:], atol=0.25)
    with pytest.raises(shardwise.InputError, match="The fit had no such level"):
        result.predict({"group": [1, 3]})


@pytest.mark.parametrize(
    ("term", "told"),
    [
        (lambda x, slope: slope * x, "this one fails: .* zero or NaN"),
        (lambda x, slope: jnp.where(x > 0, slope, 0), "takes NaN in 'x' for a number"),
        (lambda x, slope: jnp.where(jnp.isnan(x), 0.3, slope * x), "gradient NaN"),
    ],
)
def test_missing_cells_that_the_model_does_not_mask_are_refused(term, told, tmp_path):
    def model(x, y):
        numpyro.sample("y", dist.Normal(term(x, numpyro.sample("slope", dist.Normal()))), obs=y)

    columns = {"x": [1.5, np.nan, *np.linspace(-1, 1, 28)], "y": np.linspace(0, 1, 30)}
    with pytest.raises(shardwise.InputError, match=f"line 3, column 'x': .*{told}"):
        plan_of(model, tmp_path, columns)


def test_a_function_can_take_the_data_frame():
    def model(df):
        effect = numpyro.sample("effect", dist.Normal().expand([df["county"].nunique()]))
        shift = 3 * (df.county == "Ramsey").to_numpy()
        mean = effect[df["county"].cat.codes.to_numpy()] + shift
        numpyro.sample("y", dist.Normal(mean), obs=df["y"].values)

    county, _, y = homes()
    unused = np.where(county > 0, 1.0, np.nan)
    frame = pd.DataFrame({"county": np.array(COUNTIES)[county], "y": y, "age": unused})
    result = shardwise.fit(model, frame, **QUICK)
    assert result.trusted, result.reasons
    rest, counts = y - 3 * (county == 2), np.bincount(county)
    means = np.bincount(county, rest) / (counts + 1)
    found = result.posterior["effect"].sel(county=COUNTIES).mean(["chain", "draw"])
    np.testing.assert_allclose(found, means, atol=0.02)
    others = (means[county] * (counts[county] + 1) - rest) / counts[county]
    exact = stats.norm(others, np.sqrt(1 + 1 / counts[county])).logpdf(rest)
    np.testing.assert_allclose(result.draws["loo"]["elpd"], exact, atol=0.1)
    new = result.predict(pd.DataFrame({"county": ["Ramsey"]}))["y"]
    assert new.mean() == pytest.approx(means[2] + 3, abs=0.12)
