"""Variants by reweighting, membership and reweighted samples, against a posterior on a grid."""

import h5py
import numpy as np
import pandas as pd
import pytest
import release_files as files
import toy_survey as survey
from scipy import special, stats

import shardwise
from shardwise import cli
from shardwise.io.config import GravitationalWaves
from shardwise.io.config.loading import parse_config
from shardwise.models.gw.likelihood import trial
from shardwise.models.gw.reading import event_formats
from shardwise.models.gw.reading.events import ROW, convert
from shardwise.workflow.check import make_plans

MODEL = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist
from shardwise import populations as pop

def population(d):
    share = numpyro.sample("share", dist.Beta(2, 2))
    lamb = numpyro.sample("lamb", dist.Uniform(-2, 1.5))
    light, heavy = (pop.truncated_power_law(d, alpha, 1, 5, 80) for alpha in (4.0, 1.5))
    both = pop.mixture(light=jnp.log1p(-share) + light, heavy=jnp.log(share) + heavy)
    return both + pop.power_law_redshift(d, lamb)
"""
SHARES, SLOPES = np.arange(0.004, 1, 0.008)[:, None], np.arange(-1.975, 4, 0.05)
PRIOR = stats.beta.logpdf(SHARES, 2, 2) + stats.uniform.logpdf(SLOPES, -2, 3.5)
VARIANTS = {
    "wider": {"priors": {"lamb": {"uniform": [-1, 4]}, "share": {"log_uniform": [0.008, 1]}}},
    "cut": {"gw": {"max_variance": 1.25}},
    "fewer": {"gw": {"exclude": ["e000", "e001", "e002"]}},
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("variants"), np.random.default_rng(0)
    parts = [survey.sources(rng, n, alpha, lamb=1.0) for n, alpha in ((18_000, 4.0), (2000, 1.5))]
    true = pd.concat(parts, keys=[0, 1]).sample(frac=1, random_state=rng)
    seen = survey.measured(rng, true, 0.15)
    seen, events = seen[survey.snr(seen) > 10][:80], []
    for row in seen.itertuples(index=False):
        own = survey.measured(rng, pd.DataFrame([row] * 256), 0.15)
        own = own.assign(prior=1 / (own.mass_1 * own.redshift), ra=rng.random(256))
        events.append(own.assign(waveform="XPHM"))
    found = survey.injections(rng, 80_000).query("snr > 10").drop(columns="snr")
    survey.write(folder, events, found=found)
    (folder / "model.py").write_text(MODEL)
    return folder, events, found, seen.index.get_level_values(0).to_numpy()


def config(folder, **settings):
    gw = {"events": f"{folder}/e*.csv", "injections": f"{folder}/found.csv", "z_max": 1}
    gw |= {"population": f"{folder}/model.py:population", "total_generated": 80_000}
    return {"output": f"{folder}/out", "shards": 1, "gw": gw | {"correct_bias": False}} | settings


@pytest.fixture(scope="module")
def batch(data):
    own = config(data[0], analyses={"base": {}} | VARIANTS, target_ess=1000, products=False)
    shardwise.run(own, progress=False)
    return {name: shardwise.load(data[0] / "out" / name) for name in own["analyses"]}


def parts_of(samples):
    """The weights without their shares, by (part, slope, sample)."""
    flat = [survey.density(samples, alpha) / samples.prior.to_numpy() for alpha in (4.0, 1.5)]
    z = samples.redshift.to_numpy()
    return np.array(flat)[:, None] * (z < 1) * (1 + z) ** SLOPES[:, None]


def sums(samples):
    """Σw and its relative variance, on the grid."""
    light, heavy = parts_of(samples)
    first = (1 - SHARES) * light.sum(axis=1) + SHARES * heavy.sum(axis=1)
    second = (1 - SHARES) ** 2 * np.vecdot(light, light) + SHARES**2 * np.vecdot(heavy, heavy)
    return first, (second + 2 * SHARES * (1 - SHARES) * np.vecdot(light, heavy)) / first**2


def heights(events, found, cut=np.inf):
    each, (detected, noise) = np.array([sums(one) for one in events]), sums(found)
    variance = np.sum(each[:, 1] - 1 / 256, axis=0) + len(events) ** 2 * (noise - 1 / 80_000)
    found = np.log(each[:, 0] / 256).sum(axis=0) - len(events) * np.log(detected / 80_000)
    return np.where(variance > cut, -np.inf, found)


def moments(log_posterior):
    shares = special.softmax(log_posterior)
    means, squares = (np.array([np.sum(shares * x**k) for x in (SHARES, SLOPES)]) for k in (1, 2))
    return means, np.sqrt(squares - means**2)


@pytest.fixture(scope="module")
def exact(data):
    _, events, found, _ = data
    whole = heights(events, found)
    wider = stats.loguniform.logpdf(SHARES, 0.008, 1) + stats.uniform.logpdf(SLOPES, -1, 5)
    return {
        "base": whole + PRIOR,
        "wider": whole + wider,
        "cut": heights(events, found, VARIANTS["cut"]["gw"]["max_variance"]) + PRIOR,
        "fewer": heights(events[3:], found) + PRIOR,
    }


@pytest.mark.parametrize("name", VARIANTS)
def test_a_variant_has_the_posterior_and_the_evidence_of_a_fit_of_its_own(name, batch, exact):
    result, (means, widths) = batch[name], moments(exact[name])
    assert result.trusted, result.reasons
    assert result.summary["variant"]["of"] == "base"
    draws = result.posterior.to_dataframe()[["share", "lamb"]]
    np.testing.assert_allclose((draws.mean() - means) / widths, 0, atol=0.12)
    np.testing.assert_allclose(draws.std(), widths, rtol=0.1)
    evidence = special.logsumexp(exact[name]) + np.log(0.008 * 0.05)
    assert result.summary["log_evidence"] == pytest.approx(evidence, abs=0.1)


def test_the_variants_differ_and_reuse_what_they_can(batch, exact):
    assert special.softmax(exact["wider"])[:, SLOPES > 1.5].sum() > 0.05
    assert 0.1 < special.softmax(exact["base"])[np.isinf(exact["cut"])].sum() < 0.8
    first = {name: one.summary["round_history"][0]["proposal"] for name, one in batch.items()}
    assert first["cut"] == {"reused": 1, "beyond": 0}
    assert first["wider"]["beyond"] > 0
    assert "evaluated again" in first["fewer"]
    assert batch["cut"].summary["rounds"] == batch["base"].summary["rounds"]
    costs = {name: one.summary["cpu_seconds_by_stage"] for name, one in batch.items()}
    assert [name for name in costs if "sample" in costs[name]] == ["base", "wider"]


def test_the_sensitivity_table_gives_each_shift(batch, exact, data, monkeypatch):
    monkeypatch.setattr("shardwise.products.writing.names", lambda _: ["events.csv"])
    assert cli.main(["report", str(data[0] / "out")]) == 0
    table = pd.read_csv(data[0] / "out/sensitivity.csv", index_col=["analysis", "parameter"])
    means, widths = moments(exact["base"])
    for name in VARIANTS:
        own = table.loc[name].loc[["share", "lamb"]]
        np.testing.assert_allclose(
            own["shift"], (moments(exact[name])[0] - means) / widths, atol=0.15
        )
    assert table.loc[("cut", "lamb"), "changes"] == "`gw.max_variance`"
    assert "Sensitivity" in (data[0] / "out/report.html").read_text()
    assert "probability_heavy" in pd.read_csv(data[0] / "out/base/events.csv")


def test_only_a_small_change_makes_a_variant_and_only_a_wider_prior_samples_again(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(trial, "check", lambda density, *_: trial.Findings(density))
    analyses = {
        "base": {},
        "normal": {"priors": {"alpha": {"normal": [3, 2]}}},
        "wide": {"priors": {"mpp": {"uniform": [5, 50]}}},
        "fixed": {"priors": {"alpha": 3}},
        "other": {"gw": {"redshift": "madau_dickinson"}},
        "half": {"gw": {"exclude": ["sim0000[0-4]"]}},
        "apart": {"priors": {"alpha": {"normal": [3, 2]}}, "reweight": False},
    }
    gw = {"simulate": {"events": 10, "samples": 20, "injections": 500}}
    content = {"output": "out", "gw": gw, "analyses": analyses}
    plans = make_plans(parse_config(content, tmp_path, ""), {})
    assert {p.output.name: p.has_samples for p in plans if p.base} == {
        "normal": False,
        "wide": True,
    }
    assert plans[1].keys["results"] != plans[-1].keys["results"]


def shares_of(samples, posterior):
    """(part, sample): its share of the event's weight, averaged over the posterior."""
    parts, over = parts_of(samples), posterior / sums(samples)[0]
    return np.einsum(
        "pl,pls->ps", [np.sum(over * one, axis=0) for one in (1 - SHARES, SHARES)], parts
    )


def test_membership_is_that_of_the_grid_and_is_calibrated(batch, exact, data):
    _, events, _, is_heavy = data
    found = batch["base"].draws["events"]["membership"]
    np.testing.assert_allclose(found.sum("subpopulation"), 1, atol=1e-4)
    chances, posterior = found.sel(subpopulation="heavy").values, special.softmax(exact["base"])
    np.testing.assert_allclose(
        chances, [shares_of(e, posterior)[1].sum() for e in events], atol=0.02
    )
    for own in np.array_split(np.argsort(chances), 4):
        scatter = np.sqrt(np.sum(chances[own] * (1 - chances[own])))
        assert abs(np.sum(is_heavy[own] - chances[own])) < 3 * scatter
    assert np.mean((chances - is_heavy) ** 2) < 0.7 * is_heavy.var()


def test_reweighted_samples_have_every_column_and_their_chances(batch, exact, data, capsys):
    folder, events, *_ = data
    words = ["reweight", folder / "out/base", out := folder / "samples.h5", "--samples", 50_000]
    for _ in range(2):  # it may replace its own file
        assert cli.main([*map(str, words), "--events", "e00[12]"]) == 0
    with h5py.File(out) as file:
        assert list(file) == ["e001", "e002"]
        table = pd.DataFrame(file["e001"][()])
    assert list(table) == list(events[1])
    assert set(table.waveform) == {b"XPHM"}
    rows = np.abs(table.ra.to_numpy()[:, None] - events[1].ra.to_numpy()).argmin(axis=1)
    np.testing.assert_allclose(table.mass_1, events[1].mass_1[rows])
    chances = shares_of(events[1], special.softmax(exact["base"])).sum(axis=0)
    np.testing.assert_allclose(np.bincount(rows, minlength=256) / 50_000, chances, 0.03, 4e-5)
    assert cli.main([*map(str, words), "--events", "e100"]) == 2
    assert cli.main(["reweight", str(folder / "out"), str(out)]) == 2
    assert "is a batch" in capsys.readouterr().err


def test_each_converted_sample_knows_its_row_of_a_file_with_two_analyses(tmp_path):
    (event,) = files.simulated(events=1, samples=50, injections=100)[0].values()
    path, labels = tmp_path / "GW150914.h5", ["A", "B"]
    files.write_release(path, event, dict.fromkeys(labels))
    with h5py.File(path, "a") as file:
        file["B/posterior_samples"]["a_1"] = event.a_1.to_numpy()[::-1]
    settings = GravitationalWaves(events="x", injections="y", sampling_prior="euclidean")
    for release in event_formats.read(path, ["A + B"], []):
        whole = np.concatenate([one.whole()["a_1"] for one in (release, *release.mixed_with)])
        samples = convert(release, "GW150914", path, settings)[0]
    assert len(whole) == 100
    np.testing.assert_array_equal(whole[samples[ROW]], samples["a_1"])
