"""`gw.population`: whole populations as NumPyro functions, with extra columns and a cosmology."""

import gw_parts
import jax
import numpy as np
import pytest
import release_files as files
from astropy.cosmology import FlatwCDM, Planck15
from popsummary.popresult import PopulationResult
from scipy import special, stats

import shardwise
from benchmarks import gwtc3
from benchmarks.common import moment_errors
from shardwise import InputError, runtime
from shardwise.io.config.loading import parse_config
from shardwise.models.gw.likelihood import trial
from shardwise.models.gw.model import GWModel
from shardwise.models.gw.review.distributions import Distributions
from shardwise.models.gw.simulation.simulate import TRUTH
from shardwise.models.outcome import scalar_columns
from shardwise.program.staging import rewrites
from shardwise.workflow.check import make_plan
from shardwise.workflow.loglike import log_likelihood

EVENTS, FOUND, GENERATED = files.simulated(events=12, samples=200, injections=6000)
rng = np.random.default_rng(0)
EVENTS = {name: one.assign(eccentricity=rng.beta(2, 5, 200) / 2) for name, one in EVENTS.items()}
FOUND = FOUND.assign(eccentricity=rng.uniform(0, 0.6, len(FOUND)))
GRID = np.linspace(0, 2.3, 4000)
VOLUME = 4 * np.pi * Planck15.differential_comoving_volume(GRID).to_value("Gpc3 / sr") / (1 + GRID)

OWN = """
import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from shardwise import populations

def plain(dataset, constant=0.0):
    alpha = numpyro.sample("alpha", dist.Uniform(0, 8))
    m, q = dataset["mass_1"], dataset["mass_ratio"]
    inside = (dataset["mass_2"] > 4) & (m < 100)
    return jnp.where(inside, constant - alpha * jnp.log(m) + jnp.log(q), -jnp.inf)

def of_built_ins(dataset):
    alpha = numpyro.sample("alpha", dist.Uniform(0, 8))
    masses = populations.power_law_peak(dataset, alpha, 1.5, 5, 80, 0.05, 34, 4, 4)
    spins = populations.beta_magnitudes(dataset, 0.3, 0.03)
    spins += populations.tilt_mixture(dataset, 0.6, 1.2)
    return masses + spins + populations.power_law_redshift(dataset, 2.5)

def eccentric(dataset):
    return plain(dataset) - numpyro.sample("fall", dist.Uniform(0, 9)) * dataset["eccentricity"]

def priors(dataset):
    scale = numpyro.sample("scale", dist.HalfNormal(2))
    with numpyro.plate("nodes", 3):
        heights = numpyro.sample("heights", dist.Normal(30, scale))
    shares = numpyro.sample("shares", dist.Dirichlet(jnp.array([1.0, 2, 3])))
    size = numpyro.sample("size", dist.Gamma(100, 0.1))
    width = numpyro.sample("width", dist.LogUniform(1, 100))
    numpyro.factor("ordered", jnp.where(heights[0] < heights[1], 0, -jnp.inf))
    numpyro.deterministic("twice", 2 * size)
    numpyro.deterministic("of_each", size * dataset["a_1"])
    return plain(dataset) + 0 * (heights @ shares + width) * dataset["redshift"]

def two_kinds(dataset):
    share = numpyro.sample("share", dist.Uniform(0, 1))
    slope = numpyro.sample("slope", dist.Normal(0, 0.1))
    numpyro.deterministic("variance", slope**2)
    m, q, z = dataset["mass_1"], dataset["mass_ratio"], dataset["redshift"]
    light = populations.power_law(m, -2.5, 4, 100) + populations.chi_eff(dataset, slope * q, 0.2)
    heavy = populations.truncated_normal(m, 35, 8, 4, 100) + populations.chi_eff(dataset, 0.1, 0.3)
    both = populations.mixture(
        light=jnp.log1p(-share) + light + 2 * jnp.log1p(z), heavy=jnp.log(share) + heavy
    )
    return both + populations.power_law(q, 1.0, 0, 1) + 7

def nested(dataset):
    share = numpyro.sample("share", dist.Uniform(0, 1))

    @jax.jit
    def peaks(m):
        low, high = (populations.truncated_normal(m, at, 3, 4, 100) for at in (15, 35))
        return populations.mixture(low=jnp.log(0.25) + low, high=jnp.log(0.75) + high)

    m = dataset["mass_1"]
    smooth = populations.power_law(m, -2.5, 4, 100)
    both = populations.mixture(peaks=jnp.log(share) + peaks(m), smooth=jnp.log1p(-share) + smooth)
    return both + populations.power_law(dataset["mass_ratio"], 1.0, 0, 1)

def tiny(dataset):
    b = numpyro.sample("b", dist.Uniform(0, 1))
    return plain(dataset) + jnp.log(1e-60 * dataset["a_1"] ** b + 1e-61)

def unstageable(dataset):
    b = numpyro.sample("b", dist.Uniform(0, 1))
    return plain(dataset) + b * (dataset["a_1"] - 0.5) ** jnp.round(2 + b / 10)

def powered(dataset):
    power = numpyro.sample("alpha", dist.Uniform(0, 8))
    m = dataset["mass_1"]
    return jnp.log(m**-power * (dataset["mass_2"] > 4) * (m < 100))

def mixing(dataset):
    found = plain(dataset)
    return found - jax.nn.logsumexp(found)

def by_sample(dataset):
    return plain(dataset) + numpyro.sample("each", dist.Normal(0, 1).expand(dataset["a_1"].shape))

def prior_of_data(dataset):
    return plain(dataset) * numpyro.sample("own", dist.Normal(dataset["a_1"].mean(), 1))

def discrete(dataset):
    return plain(dataset) * numpyro.sample("switch", dist.Bernoulli(0.5))

def both_spins(dataset):
    return plain(dataset) + dataset["a_1"] * dataset["chi_eff"]

def with_rate(dataset):
    return plain(dataset) + numpyro.sample("log_rate", dist.Normal(0, 1))

def measured(dataset, offset=0.0, seen=0.0):
    alpha = numpyro.sample("alpha", dist.Uniform(0, 8))
    bias = numpyro.sample("bias", dist.Normal(0, 0.3))
    numpyro.sample("slope", dist.Normal(alpha + bias, 0.4), obs=3.5)
    numpyro.sample("y", dist.Normal(offset, 1), obs=seen)
    m, q = dataset["mass_1"], dataset["mass_ratio"]
    inside = (dataset["mass_2"] > 4) & (m < 100)
    return jnp.where(inside, jnp.log(q) - alpha * jnp.log(m), -jnp.inf)

def silent(dataset):
    plain(dataset)
"""


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("populations")
    (folder / "own.py").write_text(OWN)
    (folder / "events").mkdir()
    for name, event in EVENTS.items():
        event.to_csv(folder / f"events/{name}.csv", index=False)
    FOUND.to_csv(folder / "injections.csv", index=False)
    return folder


def content_of(folder, name, gw=(), **settings):
    given = {"events": str(folder / "events/*.csv"), "injections": str(folder / "injections.csv")}
    given |= {"total_generated": GENERATED, "analysis_time": 2, "max_variance": 50}
    given |= {"population": f"{folder}/own.py:{name}"} if name else {}
    content = {"output": str(folder / f"out-{name}"), "shards": 2, "products": False}
    return content | {"gw": given | dict(gw)} | settings


def plan_of(folder, *given, **settings):
    return make_plan(parse_config(content_of(folder, *given, **settings), folder, "config"))


def loglike(plan, **points):
    return log_likelihood(plan, {name: np.array(one, float) for name, one in points.items()})[
        "log_likelihood"
    ]


def plain_weights(samples, alpha):
    m, q, z = samples.mass_1, samples.mass_ratio, samples.redshift
    rate = m**-alpha * q * (m * q > 4) * (m < 100)
    return np.array(rate * np.interp(z, GRID, VOLUME, right=0) / 4 / samples.prior)


def by_hand(weigh, weigh_injections=None):
    selection = (weigh_injections or weigh)(FOUND).sum() / GENERATED
    return sum(np.log(weigh(event).mean() / selection) for event in EVENTS.values())


@pytest.mark.parametrize("constant", [0, 2000, -2000])
def test_the_likelihood_is_that_of_the_rate_whatever_its_constant(folder, constant):
    plan = plan_of(folder, "plain", {"arguments": {"population": {"constant": constant}}})
    expected = [by_hand(lambda samples, a=alpha: plain_weights(samples, a)) for alpha in (1, 3.5)]
    np.testing.assert_allclose(loglike(plan, alpha=[1, 3.5]), expected, atol=1e-3)
    assert plan.description.facts["precision"] == "float32"


def test_the_built_in_models_called_from_it_give_what_they_do_by_name(folder):
    named = plan_of(folder, "", priors={n: one for n, one in TRUTH.items() if n != "alpha"})
    called = plan_of(folder, "of_built_ins")
    np.testing.assert_allclose(*(loglike(one, alpha=[2, 4]) for one in (called, named)), atol=2e-3)


def test_an_extra_column_is_weighed_by_its_stated_prior_and_selection(folder):
    def weigh(samples, drawn=1.0):
        return plain_weights(samples, 3) * np.exp(-4 * samples.eccentricity.values) / drawn

    def of_events(samples):
        return weigh(samples, stats.truncnorm.pdf(samples.eccentricity, 0, 2.5, 0, 0.2))

    def found(selection):
        stated = {"sampling_prior": {"truncated_normal": [0, 0.2, 0, 0.5]}, "selection": selection}
        plan = plan_of(folder, "eccentric", {"columns": {"eccentricity": stated}})
        return loglike(plan, alpha=[3], fall=[4])[0]

    drawn = by_hand(of_events, lambda samples: weigh(samples, 1 / 0.6))
    assert found({"uniform": [0, 0.6]}) == pytest.approx(drawn, abs=1e-3)
    # The injections are given values at random, which costs about 0.1.
    ignored = by_hand(of_events, lambda samples: plain_weights(samples, 3) * (1 - np.exp(-2)) / 4)
    assert found("ignored") == pytest.approx(ignored, abs=0.3)
    assert abs(drawn - ignored) > 0.4


UNIFORM = {"uniform": [0, 1]}


def stated(**keys):
    return {
        "gw": {
            "columns": {"eccentricity": {"sampling_prior": UNIFORM, "selection": "ignored"} | keys}
        }
    }


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("eccentric", {}, r"own.py, line \d+.*no column 'eccentricity'.*`gw.columns`"),
        ("eccentric", stated(selection=None), r"eccentricity.selection.* required"),
        ("eccentric", stated(sampling_prior={"uniform": [0, 0.1]}), "outside the range 0 to 0.1"),
        ("eccentric", stated(sampling_prior="included"), "give a rising `range`"),
        (
            "plain",
            {"gw": {"columns": {"tides": stated()["gw"]["columns"]["eccentricity"]}}},
            "`tides` is missing",
        ),
        ("plain", {"gw": {"mass": "multi_peak"}}, "`population` takes the place of `mass`"),
        ("plain", {"priors": {"alhpa": 2}}, "Did you mean 'alpha'"),
        ("plain", {"priors": {"Xi0": {"uniform": [0.5, 2]}}}, "needs the exponent `n`"),
        ("plain", {"priors": {"Om0": {"uniform": [0, 2]}}}, "keep it between 0 and 1"),
        ("priors", {"priors": {"heights": 2}}, "this is an array"),
        ("mixing", {}, "changes with the other samples"),
        ("by_sample", {}, "'each' depends on the samples"),
        ("prior_of_data", {}, "'own' depends on the samples"),
        ("discrete", {}, "'switch' is discrete"),
        ("both_spins", {}, "either the magnitudes and tilts, or `chi_eff`"),
        ("silent", {}, "returns nothing"),
        ("", {"gw": {"population": "gwtc9"}}, "no model 'gwtc9'"),
        ("", {"gw": {"mass": "binned_field", "arguments": {"mass": {"bins": 3}}}}, "takes `cells`"),
        ("", {"gw": {"mass": "b_splines", "spin": "chi_eff_q_copula"}}, "needs a parametric"),
    ],
)
def test_what_cannot_be_right_is_refused(folder, name, settings, message):
    with pytest.raises(InputError, match=message):
        plan_of(folder, name, **settings)


def test_a_site_that_only_scales_the_rate_gets_a_warning(folder):
    (warning,) = plan_of(folder, "with_rate").description.warnings
    assert "does not depend on `log_rate`" in warning


@pytest.mark.parametrize(
    ("name", "how"), [("tiny", "in float64"), ("unstageable", "as it is written")]
)
def test_a_function_whose_fast_form_differs_runs_in_a_slower_one_with_a_note(folder, name, how):
    plan = plan_of(folder, name)
    assert any(note.startswith(f"The population runs {how}") for note in plan.description.notes)

    def weigh(samples):
        own = samples.a_1**0.5 + 0.1
        if name == "unstageable":
            own = np.exp(0.5 * (samples.a_1 - 0.5) ** 2)
        return plain_weights(samples, 3) * own

    assert loglike(plan, alpha=[3], b=[0.5])[0] == pytest.approx(by_hand(weigh), abs=1e-3)


def test_a_wrong_kernel_that_passes_the_check_is_caught_at_the_posterior(folder, monkeypatch):
    monkeypatch.setattr(trial, "_AGREEMENT", np.inf)
    monkeypatch.setattr(rewrites, "_log", lambda x: 1.05 * jax.numpy.log(x))
    (reason,) = shardwise.run(content_of(folder, "powered"), progress=False).reasons
    assert "differs from that of your code as written" in reason


def test_any_prior_is_kept_and_normalised_so_that_the_evidence_is_right(folder):
    """The likelihood sees `alpha` alone, so all else keeps its prior."""
    result = shardwise.run(
        content_of(folder, "priors", priors={"alpha": {"normal": [3, 1]}}), progress=False
    )
    assert result.trusted, result.reasons
    draws, alphas = scalar_columns(result.posterior), np.linspace(0, 6, 121)
    logs = [by_hand(lambda samples, a=alpha: plain_weights(samples, a)) for alpha in alphas]
    logs += stats.norm.logpdf(alphas, 3, 1) + np.log(0.05)
    assert result.summary["log_evidence"] == pytest.approx(special.logsumexp(logs), abs=0.08)
    mean = special.softmax(logs) @ alphas
    expected = {
        "alpha": stats.norm(mean, (special.softmax(logs) @ (alphas - mean) ** 2) ** 0.5),
        "scale": stats.halfnorm(0, 2),
        "heights[2]": stats.norm(30, 2),
        "shares[2]": stats.beta(3, 3),
        "twice": stats.gamma(100, scale=20),
        "width": stats.loguniform(1, 100),
    }
    assert max(moment_errors(draws, expected)) < 0.12
    assert (draws["heights[0]"] < draws["heights[1]"]).all()
    assert "of_each" not in result.posterior


def test_an_observed_site_is_data_in_the_likelihood_the_posterior_and_the_evidence(folder):
    gw = {"arguments": {"population": {"offset": 5}}}
    alphas = np.linspace(0, 8, 161)
    logs = [by_hand(lambda samples, a=alpha: plain_weights(samples, a)) for alpha in alphas]
    logs += stats.norm.logpdf(5)
    plan = plan_of(folder, "measured", gw)
    assert plan.description.warnings == []
    right = logs[60] + stats.norm.logpdf(3.5, 3.2, 0.4)
    assert loglike(plan, alpha=[3], bias=[0.2])[0] == pytest.approx(right, abs=1e-3)

    result = shardwise.run(content_of(folder, "measured", gw), progress=False)
    assert result.trusted, result.reasons
    logs += stats.norm.logpdf(3.5, alphas, 0.5) + np.log(0.05 / 8)
    assert result.summary["log_evidence"] == pytest.approx(special.logsumexp(logs), abs=0.08)
    mean = special.softmax(logs) @ alphas
    assert float(result.posterior["alpha"].mean()) == pytest.approx(mean, abs=0.03)

    def against(**arguments):
        other = plan_of(folder, "measured", {"arguments": {"population": arguments}}).description
        return GWModel.other_data(result.summary["data_identity"], other.summary["data_identity"])

    assert against(offset=0) == ""
    assert "observed sites differ" in against(seen=1.0)


def test_a_model_that_couples_everything_has_its_distributions_sub_populations_and_rate(folder):
    result = shardwise.run(content_of(folder, "two_kinds", products=True), progress=False)
    assert result.trusted, result.reasons
    shapes, joint, parts = (result.draws[n] for n in ("distributions", "joint", "subpopulations"))
    at = result.posterior.isel(chain=0, draw=shapes["catalogue"].values)
    share, slope = (at[name].values[:, None] for name in ("share", "slope"))
    light = (1 - share) * 1.2**2 / (total := (1 - share) * 1.2**2 + share)
    np.testing.assert_allclose(parts["share"].sel(subpopulation="light"), light[:, 0], atol=0.005)

    m = shapes["mass_1"].values
    inside = (m > 4.1) & (m < 98)
    assert inside.sum() > 350
    heavy = (1 - light) * stats.norm.pdf(m, 35, 8)
    expected = light * stats.truncpareto.pdf(m, 1.5, 25, scale=4) + heavy
    np.testing.assert_allclose(shapes["p_mass_1"][:, inside], expected[:, inside], rtol=0.03)
    own = parts["p_mass_1"].sel(subpopulation="heavy")
    np.testing.assert_allclose(own[:, inside], heavy[:, inside], rtol=0.03, atol=1e-5)
    m = joint["mass_1"].values[10:50]
    first = light * stats.truncpareto.pdf(m, 1.5, 25, scale=4)
    first /= first + (1 - light) * stats.norm.pdf(m, 35, 8)
    means = first * slope * 2 / 3 + (1 - first) * 0.0989  # the truncated normal's
    np.testing.assert_allclose(joint["mean_chi_eff_given_mass_1"][:, 10:50], means, atol=0.012)

    # The expected number of detections, from the rate and the function's own scale, is Gamma(N).
    rates, selection = result.draws["rates"], result.draws["sample_stats"]["selection"][0]
    counts = rates["rate"][0] * 2 * selection / np.exp(7)
    assert stats.kstest(counts[::4], stats.gamma(12).cdf).pvalue > 0.001
    growth = (rates["reference_rate"] / rates["rate"])[0, shapes["catalogue"].values]
    np.testing.assert_allclose(growth, total[:, 0], rtol=0.005)
    assert not any("integra" in warning for warning in result.summary["warnings"])
    assert "Pairs of columns" in (result.folder / "report.html").read_text()

    published = PopulationResult(str(result.folder / "popsummary.h5"))
    own, ours = published.get_hyperparameter_samples(
        hyperparameters=["variance", "shardwise_variance"]
    ).T
    np.testing.assert_allclose(own, result.posterior["slope"][0] ** 2)
    np.testing.assert_allclose(ours, result.draws["sample_stats"]["variance"][0])


def test_the_parts_of_a_mixture_within_another_have_their_own_shares(folder):
    likelihood = GWModel(plan_of(folder, "nested")).likelihood
    with runtime.double_precision():
        found = Distributions(likelihood, special.ndtri([[0.2], [0.6]])).subpopulations
    share = np.array([0.2, 0.6])
    expected = {"low": share / 4, "high": 3 * share / 4, "peaks": share, "smooth": 1 - share}
    assert found.keys() == expected.keys()
    for name, own in found.items():
        np.testing.assert_allclose(own["mass_1"].masses.sum(axis=1), expected[name], atol=0.003)
    low = found["low"]["mass_1"]
    curve = np.outer(share / 4, stats.norm.pdf(low.centres, 15, 3)) * (low.centres > 4)
    np.testing.assert_allclose(low.density, curve, rtol=0.03, atol=1e-4)


def detector_frame(samples):
    z = samples.redshift.to_numpy()
    distance = [Planck15.luminosity_distance(z * f).value for f in (0.9999, 1, 1.0001)]
    slope = (distance[2] - distance[0]) / (0.0002 * z)
    return (
        samples.mass_1.to_numpy() * (1 + z),
        distance[1],
        samples.prior.to_numpy() / (1 + z) / slope,
    )


def test_a_cosmology_with_modified_propagation_is_that_of_astropy(folder):
    ranges = {"H0": [20, 140], "Om0": [0.1, 0.9], "w0": [-2, -0.4], "Xi0": [0.5, 3], "n": [0.5, 3]}
    plan = plan_of(folder, "plain", priors={n: {"uniform": one} for n, one in ranges.items()})
    points = {
        "H0": [45, 110],
        "Om0": [0.2, 0.6],
        "w0": [-1.4, -0.7],
        "Xi0": [1.8, 0.8],
        "n": [2, 1],
    }
    expected = []
    for hubble, matter, w0, xi, n in zip(*points.values(), strict=True):
        universe, z = FlatwCDM(hubble, matter, w0=w0), np.geomspace(1e-4, 2.3, 3000)
        distance = universe.luminosity_distance(z).value * (xi + (1 - xi) / (1 + z) ** n)
        volume = (
            universe.differential_comoving_volume(z).value / (1 + z) ** 2 / np.gradient(distance, z)
        )

        def weigh(samples, z=z, distance=distance, volume=volume):
            (mass, own, prior), q = detector_frame(samples), samples.mass_ratio.to_numpy()
            m = mass / (1 + np.interp(own, distance, z))
            return (
                m**-3.0
                * q
                * (m * q > 4)
                * (m < 100)
                * np.interp(own, distance, volume, right=0)
                / prior
            )

        expected.append(by_hand(weigh))
    np.testing.assert_allclose(loglike(plan, alpha=[3, 3], **points), expected, atol=0.01)


def test_a_fit_of_the_hubble_constant_gives_each_draw_its_own_source_frame(folder):
    fixed = {n: one for n, one in TRUTH.items() if "chi" not in n and "spin" not in n}
    priors = fixed | {"H0": {"uniform": [20, 140]}}
    result = shardwise.run(content_of(folder, "", {"spin": "none"}, priors=priors), progress=False)
    assert result.trusted, result.reasons
    events, name = result.draws["events"], next(iter(EVENTS))
    hubble = result.posterior["H0"][0, events["catalogue"].values].values
    mass, z = (events[column].sel(event=name).values for column in ("mass_1", "redshift"))
    distance = FlatwCDM(1, 0.3075).luminosity_distance(z).value / hubble
    masses, distances, _ = detector_frame(EVENTS[name])
    nearest = np.abs(np.log(mass * (1 + z) / masses[:, None])) + np.abs(
        np.log(distance / distances[:, None])
    )
    assert hubble.std() > 3
    assert nearest.min(axis=0).max() < 1e-3
    assert "set by H0, with Om0 = 0.3075, w0 = -1" in " ".join(result.summary["notes"])


def field(**cells):
    return {"mass": "binned_field", "spin": "none", "arguments": {"mass": {"cells": cells}}}


@pytest.mark.parametrize(
    ("gw", "in_ratio"),
    [
        (dict.fromkeys(["mass", "spin", "redshift"], "b_splines"), 1),
        (field(mass_1=9), (1 - 3 / 10) / (1 - 3 / 40)),
        (field(mass_1=5, mass_2=4, chi_eff=3), 2),
    ],
)
def test_the_flexible_models_are_level_in_the_logarithms_of_the_masses_at_zero(
    folder, gw, in_ratio
):
    with runtime.double_precision():
        population, _ = gw_parts.population_of(parse_config(content_of(folder, "", gw), folder, ""))
        point = {name: np.zeros((1, *shape)) for name, shape in population.prior.shapes.items()}
        samples = dict.fromkeys(population.conversion.columns, np.full(4, 0.5))
        samples |= {
            "mass_1": np.array([10.0, 40, 5, 200]),
            "mass_ratio": np.array([0.8, 0.4, 0.5, 0.5]),
        }
        found = gw_parts.density(population.staged, point, samples)[:, 0]
    np.testing.assert_allclose(found / found[0], [1, in_ratio / 4, 0, 0], rtol=1e-5)


def test_a_binned_field_has_the_posterior_of_its_prior_weighted_by_hand(folder):
    content = content_of(folder, "", field(mass_1=20, mass_ratio=16), target_ess=200, max_rounds=2)
    content |= {"output": str(folder / "field"), "priors": {"mass_field_scale": 0.3, "lamb": 2.5}}
    result = shardwise.run(content, progress=False)
    assert result.trusted, result.reasons

    def in_bins(samples):
        m, q = samples.mass_1, samples.mass_ratio
        weights = (
            np.interp(samples.redshift, GRID, VOLUME * (1 + GRID) ** 2.5, right=0) / samples.prior
        )
        edges = np.geomspace(3, 100, 21), np.linspace(0, 1, 17)
        return np.histogram2d(m, q, edges, weights=weights / m * (m * q >= 3))[0].ravel()

    places = np.indices((20, 16)).reshape(2, -1).T
    neighbours = np.abs(places[:, None] - places).sum(axis=2) == 1
    covariance = 0.09 * np.linalg.pinv(np.diag(neighbours.sum(axis=1)) - neighbours, hermitian=True)
    fields = np.random.default_rng(0).multivariate_normal(np.zeros(320), covariance, 20_000)
    logs = np.log(np.exp(fields) @ np.transpose([*map(in_bins, (*EVENTS.values(), FOUND))]))
    expected = (special.softmax(logs[:, :-1].sum(axis=1) - 12 * logs[:, -1]) @ fields).reshape(
        20, 16
    )
    found = result.posterior["mass_field"].mean(["chain", "draw"]).values
    assert np.std(found - expected) < 0.02 < expected.std() / 3


@pytest.mark.parametrize(
    ("gw", "free"),
    [
        ({"mass": "fullpop", "spin": "none"}, "alpha_2"),
        ({"spin": "chi_eff_q_copula"}, "mu_chi_eff"),
        (
            {"spin": "none", "redshift": "b_splines"}
            | {"arguments": {"redshift": {"cells": {"redshift": 2}}}},
            "redshift_slope",
        ),
    ],
)
def test_a_named_model_gives_its_prior_weighted_by_its_likelihood(tmp_path, gw, free):
    """The other scalars are held at their true values, or else within their priors."""

    sizes = {"events": 12, "samples": 500, "injections": 60_000}
    content = {"output": str(tmp_path), "gw": gw | {"simulate": sizes, "max_variance": 50}}

    def prior_of(content):
        return gw_parts.population_of(parse_config(content, tmp_path, ""))[0].prior

    with runtime.double_precision():
        whole = prior_of(content)
        middle = whole.from_normal(np.full(len(whole.axes), 0.3))
        held = {n: TRUTH.get(n, float(middle[n])) for n in whole.scalars.free if n != free}
        prior = prior_of(content := content | {"priors": held, "shards": 2, "products": False})
        normal = np.random.default_rng(0).normal(size=(4000, len(prior.axes)))
        points = jax.tree.map(np.array, jax.vmap(prior.compiled.constrain)(normal))
    weights = special.softmax(loglike(make_plan(parse_config(content, tmp_path, "")), **points))
    mean = weights @ points[free]
    expected = stats.norm(mean, (weights @ (points[free] - mean) ** 2) ** 0.5)
    assert expected.std() < 0.9 * points[free].std()

    result = shardwise.run(content, progress=False)
    assert result.trusted, result.reasons
    assert max(moment_errors(scalar_columns(result.posterior), {free: expected})) < 0.15
    assert not any("integra" in warning for warning in result.summary["warnings"])


def test_many_parameters_go_through_chains_and_match_their_reference(real_data, tmp_path):
    gw = {"population": f"{real_data}/gw/curves.py:population"}
    result = gwtc3.in_process(tmp_path, gw, target_ess=1000, products=False)
    assert result.trusted, result.reasons
    assert result.summary["method"] == "hmc"
    assert result.draws["sample_stats"]["variance"].max() <= 2
    median, width = gwtc3.curve_errors(result.posterior)
    assert median < 0.2
    assert width < 0.15
