"""`gw.simulate` draws from the model that it says, and a population's side files are noticed."""

import json
import re

import numpy as np
import pytest
import toy_survey as toy
from scipy import stats

from shardwise import InputError
from shardwise.io.config.loading import parse_config
from shardwise.models.gw import components
from shardwise.models.gw.likelihood import trial
from shardwise.models.gw.prior import prior_choice
from shardwise.models.gw.reading import store
from shardwise.models.kinds import model_of
from shardwise.workflow.check import make_plan
from shardwise.workflow.loglike import log_likelihood

OWN = """
import json, pathlib
import jax.numpy as jnp, numpyro, numpyro.distributions as dist
from shardwise import populations as pop

def population(dataset):
    alpha = numpyro.sample("alpha", dist.Uniform(0, 6))
    spin = numpyro.sample("spin", dist.Uniform(jnp.array([-0.5, 0.02]), 0.5))
    m, q = dataset["mass_1"], dataset["mass_ratio"]
    masses = pop.power_law(m, -alpha, 5, 80) + pop.power_law(q, 1.0, 5 / m, 1)
    return masses + pop.chi_eff(dataset, *spin)

def eccentric(dataset):
    alpha = numpyro.sample("alpha", dist.Uniform(0, 6))
    slope = numpyro.sample("slope", dist.Uniform(-1, 4))
    m, q = dataset["mass_1"], dataset["mass_ratio"]
    masses = pop.power_law(m, -alpha, 5, 80) + pop.power_law(q, 1.0, 5 / m, 1)
    return masses + pop.power_law(dataset["e"], slope, 1, 9)

def with_side_file(dataset):
    side = json.loads((pathlib.Path(__file__).parent / "side.json").read_text())
    alpha = numpyro.sample("alpha", dist.Normal(side["mean"], 1))
    m = dataset["mass_1"]
    bumps = jnp.interp(m, jnp.linspace(0, 100, 50), jnp.array(side["table"]))
    inside = (m < side["edge"]) & (dataset["mass_2"] > 3)
    return jnp.where(inside, bumps - alpha * jnp.log(m), -jnp.inf)
"""
SMALL = {"events": 3, "samples": 50, "injections": 500}


@pytest.fixture
def config_of(tmp_path, monkeypatch):
    monkeypatch.setattr(trial, "check", lambda density, *_: trial.Findings(density))
    (tmp_path / "own.py").write_text(OWN)

    def config_of(simulate=(), gw=(), **settings):
        own = {"simulate": SMALL | dict(simulate), "z_max": 1} | dict(gw)
        return parse_config({"output": "out", "shards": 1, "gw": own} | settings, tmp_path, "")

    return config_of


def test_the_events_are_those_of_the_population_at_its_true_values(config_of):
    """Against sources that are drawn directly, measured with the same noise, and kept if loud."""
    sizes = {"events": 600, "samples": 10, "truth": {"alpha": 1.5, "spin": [0.3, 0.05]}}
    plan = make_plan(config_of(sizes, {"population": "own.py:population"}))
    assert plan.description.summary["truth"] == {"alpha": 1.5, "spin[0]": 0.3, "spin[1]": 0.05}
    ours = [store.load(event["path"]) for event in plan.description.facts["events"]]

    rng = np.random.default_rng(0)
    true = toy.sources(rng, 200_000, alpha=1.5)
    noise = rng.normal(0, [[0.08], [0.15], [0.2]], (3, len(true)))
    mass, z = true.mass_1 * np.exp(noise[0]), true.redshift * np.exp(noise[2])
    ratio = np.clip(true.mass_ratio + noise[1], 0.05, 1)
    is_loud = (mass * ratio**0.6 / (1 + ratio) ** 0.2 / 30) ** (5 / 6) > z
    for name, seen in {"mass_1": mass[is_loud], "redshift": z[is_loud]}.items():
        centres = [np.exp(np.log(one[name]).mean()) for one in ours]
        assert stats.ks_2samp(centres, seen).pvalue > 0.001
    # A sample is drawn towards its prior, whose mean is 0.
    assert 0.15 < np.mean([one["a_1"] * one["cos_tilt_1"] for one in ours]) < 0.4


def moments(plan, name, grid, **others):
    """Of the likelihood along one parameter."""
    points = {name: grid} | {n: np.full(len(grid), one, float) for n, one in others.items()}
    values = log_likelihood(plan, points)["log_likelihood"]
    mean = np.average(grid, weights=(shares := np.exp(values - values.max())))
    return mean, np.sqrt(np.average((grid - mean) ** 2, weights=shares))


def test_real_injections_decide_what_is_detected_and_the_likelihood_holds(config_of, tmp_path):
    """The errors are wide. Samples without the chance of detection would bias the slope."""
    rng = np.random.default_rng(0)
    every = toy.injections(rng, 300_000, reach=0.3)
    every[every.snr > 10].drop(columns="snr").to_csv(tmp_path / "found.csv", index=False)
    sizes = {"events": 300, "samples": 400, "injections": None, "errors": {"mass_1": 0.5}}
    gw = {"injections": "found.csv", "total_generated": len(every), "spin": "none"}
    priors = {"beta": 1, "mmin": 5, "mmax": 80, "lamb": 0}
    gw["mass"], sizes["truth"] = "truncated_power_law", {"alpha": 2.5}
    plan = make_plan(config_of(sizes, gw, priors=priors))
    mean, spread = moments(plan, "alpha", np.linspace(1, 4, 96))
    assert abs(mean - 2.5) < 3 * spread < 0.5

    true = toy.sources(rng, 400_000)
    true = true[toy.snr(toy.measured(rng, true, 0.15), 0.3) > 10]
    ours = [store.load(event["path"])["redshift"][0] for event in plan.description.facts["events"]]
    assert stats.ks_2samp(ours, true.redshift).pvalue > 0.001


@pytest.mark.parametrize("selection", ["ignored", {"log_uniform": [1, 9]}])
def test_a_mock_has_the_further_columns_and_the_cut_of_its_fit(selection, config_of):
    sizes = {"events": 300, "samples": 300, "injections": 30_000}
    column = {"sampling_prior": {"power_law": [2, 1, 9]}, "selection": selection}
    gw = {"population": "own.py:eccentric", "columns": {"e": column}, "min_mass": 12}
    plan = make_plan(config_of(sizes | {"truth": {"alpha": 3, "slope": 0.5}}, gw))
    for name, true, other in (("slope", 0.5, {"alpha": 3}), ("alpha", 3, {"slope": 0.5})):
        mean, spread = moments(plan, name, true + np.linspace(-1.2, 1.2, 64), **other)
        assert abs(mean - true) < 3 * spread < 0.7
    events = [store.load(event["path"]) for event in plan.description.facts["events"]]
    assert min(np.max(one["mass_1"] * one["mass_ratio"]) for one in events) > 12


def test_the_likelihood_of_a_simulated_hubble_constant_peaks_at_its_true_value(config_of):
    sizes = {"events": 200, "samples": 300, "injections": 30_000, "truth": {"H0": 100}}
    fixed = {"alpha": 0.5, "beta": 1, "mmin": 10, "mmax": 40, "lamb": 0}
    gw = {"mass": "truncated_power_law", "spin": "none", "z_max": 2}
    plan = make_plan(config_of(sizes, gw, priors=fixed | {"H0": {"uniform": [30, 200]}}))
    mean, spread = moments(plan, "H0", np.linspace(50, 160, 111))
    assert abs(mean - 100) < 3 * spread < 100 - 68


@pytest.mark.parametrize(
    ("gw", "priors", "said"),
    [
        ({}, {}, None),
        ({"mass": "truncated_power_law"}, {}, "another model .* has truncated_power_law"),
        ({}, {"mmax": 60}, "another model .* excludes mmax = 80"),
        ({"population": "gwtc4"}, {}, "own model.* takes alpha_1 = "),
    ],
)
def test_the_check_says_which_model_is_drawn_from(gw, priors, said, config_of):
    notes = make_plan(config_of(gw=gw, priors=priors)).description.notes
    assert len(own := [note for note in notes if "`gw.simulate`" in note]) == bool(said)
    assert not said or re.search(said, own[0])


def test_populations_of_one_batch_share_their_catalogue(config_of):
    members = config_of(analyses={"a": {}, "b": {"gw": {"population": "gwtc4"}}}).members()
    assert [one.gw.simulate.draw_from for one in members.values()] == ["default"] * 2


@pytest.mark.parametrize(
    ("truth", "message"),
    [({"alhpa": 1}, "Did you mean 'alpha'"), ({"spin": [1, 2, 3]}, r"in the shape \(2,\)")],
)
def test_true_values_that_the_model_lacks_are_refused(truth, message, config_of):
    with pytest.raises(InputError, match=message):
        make_plan(config_of({"truth": truth}, {"population": "own.py:population"}))


def test_a_preset_has_the_redshifts_and_cosmology_of_its_source(tmp_path):
    def settings(**gw):
        own = parse_config({"output": "out", "gw": {"simulate": {}} | gw}, tmp_path, "").gw
        return own.z_max, own.cosmology

    assert settings(population="gwtc4") == settings(population="gwtc5") == (1.9, "Planck15_LAL")
    assert settings(population="gwtc4", z_max=2.3) == (2.3, "Planck15_LAL")
    assert settings(population="gwtc3") == (2.3, "Planck15")


def test_the_default_priors_hold_the_values_of_their_sources(config_of):
    """FullPop's fit to GWTC-4.0, and the ends of pixelpop's priors."""
    published = {"A": 0.091, "A2": 0.83, "BHmax": 152, "BHmin": 7.76, "NSmax": 4.09, "NSmin": 1.18}
    published |= {"UPPERmax": 66.6, "UPPERmin": 38.3, "alpha_1": -4.51, "alpha_2": -0.9, "n5": 10}
    published |= {"alpha_dip": -1.68, "mix1": 735, "mix2": 212, "mu1": 37.8, "mu2": 8.9}
    published |= {"sig1": 17.1, "sig2": 1.04, "beta_pair_1": 0.96, "beta_pair_2": 2.16}
    config = config_of(gw={"mass": "fullpop", "spin": "two_gaussian_magnitudes"})
    bounds = prior_choice.resolve(components.chosen(config.gw), config)[0].bounds
    assert [n for n, one in published.items() if not bounds[n][0] < one < bounds[n][1]] == []
    ends = [bounds[name] for name in ("mu_1_chi", "mu_2_chi", "lamb_chi_1", "lamb_chi_2")]
    assert ends == [(0, 0.25), (0.25, 1), (0, 1), (0, 1)]


def test_whatever_a_population_reads_from_a_file_names_its_stored_work(config_of, tmp_path):
    def plan_with(**changes):
        side = {"mean": 2, "edge": 900, "table": [0] * 50} | changes
        (tmp_path / "side.json").write_text(json.dumps(side))
        gw = {"population": "own.py:with_side_file"}
        return make_plan(config_of({"draw_from": "default"}, gw))

    first = plan_with()
    assert (running := model_of(first)).is_as_checked()
    changed = [{"mean": 2.001}, {"edge": 950}, {"table": [0] * 49 + [1e-3]}, {}]
    keys = [plan_with(**one).keys["samples"] for one in changed]
    assert len(set(keys)) == 4
    assert keys[-1] == first.keys["samples"]
    plan_with(edge=901)
    assert not running.is_as_checked()


def test_injections_that_follow_the_truth_give_the_same_detected_share(config_of):
    points = {"alpha": np.array([1.5, 2.5]), "spin": np.array([[0.3, 0.05], [0.25, 0.1]])}
    found = {}
    for kind, count in (("broad", 60_000), ("truth", 6000)):
        own = {"injections": count, "injections_follow": kind}
        own["truth"] = {"alpha": 1.5, "spin": [0.3, 0.05]}
        plan = make_plan(config_of(own, {"population": "own.py:population"}))
        assert plan.description.facts["found"] == count
        found[kind] = log_likelihood(plan, points)["selection"]
        pieces = [store.load(path) for path in plan.description.facts["injections"]]
        assert min(piece["mass_1"].min() for piece in pieces) < 5, "some are still broad"
    np.testing.assert_allclose(found["truth"], found["broad"], rtol=0.1)
