"""A sampled rate, the stochastic background and a bright siren, against NumPy and Astropy."""

import re

import jax
import numpy as np
import pandas as pd
import pytest
import toy_survey as survey
from astropy import constants, units
from astropy.cosmology import FlatLambdaCDM, Planck15
from gw_parts import population_of
from numpyro import handlers
from scipy import integrate, special, stats

import shardwise
from benchmarks.common import ROOT
from shardwise import InputError, runtime
from shardwise import populations as pop
from shardwise.io.config.loading import parse_config
from shardwise.models.gw.review import further
from shardwise.workflow.check import make_plan
from shardwise.workflow.loglike import log_likelihood

MODEL = """
import jax.numpy as jnp, numpyro, numpyro.distributions as dist
from shardwise import populations as pop

def population(dataset, nodes=24):
    rate = numpyro.sample("rate", dist.LogUniform(1, 100))
    lamb = numpyro.sample("lamb", dist.Uniform(-2, 5))

    def log_rate(d):
        masses = pop.mixture(all=pop.truncated_power_law(d, 2.5, 1, 5, 80))
        return jnp.log(rate) + masses + pop.power_law_redshift(d, lamb)

    given = {"mass_1": (5, 80), "redshift": (0, 4), "nodes": {"redshift": nodes}}
    omega = numpyro.deterministic("omega", pop.stochastic_background(log_rate, 25, **given))
    numpyro.sample("background", dist.Normal(omega, 2e-11), obs=1e-11)
    return log_rate(dataset)
"""
RATES, SLOPES = np.geomspace(1, 100, 200)[:, None], np.linspace(-2, 5, 141)
DRAWN, YEARS = 400_000, 0.4


def energy(mass_1, mass_2, f):
    """dE/df in J/Hz, from the amplitude of Ajith et al. (2008)."""
    total, eta = (mass_1 + mass_2) * constants.M_sun.value, mass_1 * mass_2 / (mass_1 + mass_2) ** 2
    unit = constants.c.value**3 / (np.pi * constants.G.value * total)
    merger = (0.29740 * eta**2 + 0.044810 * eta + 0.095560) * unit
    ring = (0.59411 * eta**2 + 0.089794 * eta + 0.19111) * unit
    width = (0.50801 * eta**2 + 0.077515 * eta + 0.022369) * unit
    amplitude = np.where(f < merger, (f / merger) ** (-7 / 6), (f / merger) ** (-2 / 3))
    lorentzian = (ring / merger) ** (-2 / 3) * width**2 / (width**2 + 4 * (f - ring) ** 2)
    amplitude = np.where(f < ring, amplitude, lorentzian)
    amplitude *= f < (0.84845 * eta**2 + 0.12848 * eta + 0.27299) * unit
    scale = (np.pi * constants.G.value) ** (2 / 3) * eta * total ** (5 / 3) / 3
    return scale * f**2 * amplitude**2 * merger ** (-7 / 3)


def background(f, slopes):
    """For a rate of 1: the flux of every merger, summed over the volume."""
    z, some = np.linspace(0.01, 3.99, 200), survey.sources(np.random.default_rng(0), 20_000)
    mass = some.mass_1.to_numpy()[:, None]
    fluence = energy(mass, mass * some.mass_ratio.to_numpy()[:, None], f * (1 + z)).mean(axis=0)
    fluence = fluence * units.J * (1 + z) ** 2 / (4 * np.pi * Planck15.luminosity_distance(z) ** 2)
    volume = 4 * np.pi * units.sr * Planck15.differential_comoving_volume(z) / (1 + z) * 0.02
    flux = f * fluence * volume / units.Gpc**3 / units.yr
    each = (flux / Planck15.critical_density0 / constants.c**3).to_value("")
    return (1 + z) ** np.reshape(slopes, (-1, 1)) @ each


@pytest.fixture(scope="module")
def catalogue(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("further"), np.random.default_rng(0)
    events = survey.events(rng, 20, lamb=2.0, samples=256)
    found = survey.injections(rng, DRAWN // 40).query("snr > 10").drop(columns="snr")
    survey.write(folder, events, found=found)
    (folder / "model.py").write_text(MODEL)
    gw = {"events": "e*.csv", "injections": "found.csv", "population": "model.py:population"}
    gw |= {"z_max": 1, "total_generated": DRAWN // 40, "analysis_time": YEARS, "all_found": True}
    return folder, events, found, gw


def configured(catalogue, output, **changed):
    folder, *_, gw = catalogue
    content = {"output": output, "shards": 1, "products": False, "target_ess": 1000}
    return parse_config(content | {"gw": gw | changed}, folder, "")


def fitted(catalogue, output, **changed):
    config = configured(catalogue, output, absolute_rate=True, **changed)
    return shardwise.run(config.model_dump(exclude_unset=True), progress=False)


def weights(samples):
    """By (slope, sample), for a rate of 1."""
    z = samples.redshift.to_numpy()
    volume = np.trapezoid(survey._volume(), np.linspace(0, 1, 2001))
    flat = survey.density(samples) * volume * (z < 1) / samples.prior.to_numpy()
    return flat * (1 + z) ** SLOPES[:, None]


def test_the_rate_the_background_and_the_evidence_are_those_of_a_grid(catalogue):
    _, events, found, _ = catalogue
    of_events = sum(np.log(weights(one).mean(axis=1)) for one in events)
    limit = stats.norm.logpdf(1e-11, RATES * background(25, SLOPES), 2e-11)

    def posterior(counts, limit=limit):
        expected = YEARS * RATES * (weights(found) @ counts) / (DRAWN // 40)
        poisson = 20 * np.log(RATES * YEARS) - expected - special.gammaln(21)
        heights = of_events + poisson + limit
        shares = special.softmax(heights)
        means = np.array([np.sum(shares * one) for one in (RATES, SLOPES)])
        squares = np.array([np.sum(shares * one**2) for one in (RATES, SLOPES)])
        return means, np.sqrt(squares - means**2), special.logsumexp(heights) - np.log(heights.size)

    means, widths, evidence = posterior(np.ones(len(found)))
    assert posterior(np.ones(len(found)), 0)[0][1] - means[1] > 0.5 * widths[1], "the limit matters"
    result = fitted(catalogue, "out")
    assert result.trusted, result.reasons
    draws = result.posterior.to_dataframe()
    np.testing.assert_allclose((draws[["rate", "lamb"]].mean() - means) / widths, 0, atol=0.1)
    np.testing.assert_allclose(draws[["rate", "lamb"]].std(), widths, rtol=0.08)
    assert result.summary["log_evidence"] == pytest.approx(evidence, abs=0.1)
    np.testing.assert_allclose(draws.omega, draws.rate * background(25, draws.lamb), rtol=0.03)
    np.testing.assert_allclose(result.draws["rates"]["rate"][0], draws.rate, rtol=0.01)
    assert not result.draws["events"]["holds_an_edge"].any()

    rng, errors = np.random.default_rng(0), result.summary["monte_carlo"]
    scatter = np.std([posterior(rng.poisson(size=len(found)))[0] for _ in range(60)], axis=0)
    stated = [errors["from_injections"][name] for name in ("rate", "lamb")]
    np.testing.assert_allclose(stated, scatter / widths, rtol=0.3)
    assert max(errors["from_integrals"].values()) < 0.03


def test_the_spectrum_is_right_through_merger_and_ringdown():
    def log_rate(dataset):
        return pop.truncated_power_law(dataset, 2.5, 1, 5, 80)

    def spectrum():
        return pop.stochastic_background(log_rate, [10, 200, 700], mass_1=(5, 80), redshift=(0, 4))

    with runtime.double_precision():
        found = jax.jit(spectrum)()
    np.testing.assert_allclose(found, [background(f, 0)[0] for f in (10, 200, 700)], rtol=0.03)


def test_a_rate_that_the_events_would_not_measure_is_refused(catalogue):
    with pytest.raises(InputError, match=r"`rate` scales all samples alike.*absolute_rate: true"):
        make_plan(configured(catalogue, "refused"))


def test_a_coarse_integral_or_a_sparse_siren_has_its_error_measured(catalogue):
    (catalogue[0] / "siren.py").write_text(SPARSE)
    points = np.random.default_rng(0).normal(0, 0.5, (64, 2))

    def error(**changed):
        with runtime.double_precision():
            population, _ = population_of(configured(catalogue, "unused", **changed))
            return further.errors(population, points, points / 0.5)[0].max()

    assert error(arguments={"population": {"nodes": 1}}) > 0.1  # with 24 it is under 0.03, above
    # The draws span about 50 of its samples, and so many fix a mean to 1 / √50.
    assert error(population="siren.py:sparse") == pytest.approx(50**-0.5, rel=0.5)


SPARSE = """
import numpy as np, numpyro, numpyro.distributions as dist
from shardwise import populations as pop
DISTANCES = np.random.default_rng(0).normal(1000, 200, 100)
SAMPLES = {"luminosity_distance": DISTANCES, "prior": np.ones(100)}

def sparse(dataset):
    H0, lamb = (numpyro.sample(name, dist.Uniform(50, 90)) for name in ("H0", "lamb"))
    numpyro.sample("host", pop.host_redshift(lambda d: 0.0, SAMPLES, 3e-4, H0=H0), obs=0.2)
    return pop.truncated_power_law(dataset, 2.5, 1, 5, 80) + pop.power_law_redshift(dataset, lamb)
"""


@pytest.mark.parametrize("hubble", [50.0, 70.0, 100.0])
def test_a_hosts_redshift_has_the_density_of_a_quadrature_in_the_source_frame(hubble):
    """The signal gives a distance of 2,000 ± 400 Mpc and a mass of 40 ± 3 at the detector."""
    rng, universe = np.random.default_rng(0), FlatLambdaCDM(hubble, 0.3)
    distance = rng.normal(2000, 400, 200_000).clip(1)
    samples = pd.DataFrame({"luminosity_distance": distance, "prior": 1.0})
    samples["mass_1_detector"] = rng.normal(40, 3, len(samples))
    z, mass = np.linspace(0.01, 1.2, 600), np.linspace(10, 60, 200)[:, None]
    signal = stats.norm.pdf(universe.luminosity_distance(z).value, 2000, 400)
    signal = signal * stats.norm.pdf(mass * (1 + z), 40, 3) * stats.norm.pdf(mass, 30, 4)
    rate = signal.sum(axis=0) * universe.differential_comoving_volume(z).value * (1 + z) ** 2
    exact = [rate @ stats.norm.pdf(one, z, 0.01) / rate.sum() for one in (0.35, 0.42)]

    def log_rate(dataset):
        return -(((dataset["mass_1"] - 30) / 4) ** 2) / 2 + pop.power_law_redshift(dataset, 3)

    def density(redshifts):
        return pop.host_redshift(log_rate, samples, 0.01, H0=hubble, Om0=0.3).log_prob(redshifts)

    with runtime.double_precision():
        np.testing.assert_allclose(
            np.exp(jax.jit(density)(np.array([0.35, 0.42]))), exact, rtol=0.05
        )


def test_nearby_sirens_give_the_usual_likelihood_with_its_selection_term():
    """That is ∫ p(signal | d) N(ẑ; H₀ d / c) z² dz, over a detected share that grows as H₀³."""
    distance = np.random.default_rng(0).normal(40, 6, 50_000)
    samples, hubble = {"luminosity_distance": distance, "prior": distance**0}, [55.0, 70.0, 90.0]

    def usual(h):
        def integrand(z):
            distance = 299792 * z * (1 + 0.77 * z) / h
            return stats.norm.pdf(distance, 40, 6) * stats.norm.pdf(0.01, z, 5e-4) * z**2

        return integrate.quad(integrand, 0.005, 0.015)[0] / h**3

    def ours(h):
        return pop.host_redshift(lambda _: 0.0, samples, 5e-4, H0=h).log_prob(0.01)

    with runtime.double_precision():
        found = jax.jit(jax.vmap(ours))(np.array(hubble))
    np.testing.assert_allclose(np.diff(found), np.diff(np.log([*map(usual, hubble)])), atol=0.05)


def test_a_mock_is_watched_for_as_long_as_its_rate_needs(catalogue):
    simulate = {"events": 400, "samples": 16, "truth": {"rate": 20, "lamb": 1}}
    changed = {"events": None, "analysis_time": None, "simulate": simulate, "absolute_rate": True}
    years = make_plan(configured(catalogue, "mock", **changed)).description.facts["years"]
    per_year = 20 * weights(catalogue[2])[60].sum() / (DRAWN // 40)
    assert years * per_year == pytest.approx(400, rel=0.15)


def test_the_manuals_two_examples_run_and_the_siren_is_a_term_of_the_likelihood(
    catalogue, monkeypatch
):
    monkeypatch.chdir(folder := catalogue[0])
    blocks = re.findall(
        r"```python\n(import.*?)```", (ROOT / "docs/gw-further.md").read_text(), re.S
    )
    distance = np.random.default_rng(0).normal(40, 6, 2000)
    pd.DataFrame({"luminosity_distance": distance}).to_csv("siren.csv")
    exec(blocks[0], names := {})

    some = {name: np.array(one[:3]) for name, one in catalogue[2].items()}

    def omega(values):
        model = handlers.substitute(names["population"], values)
        return handlers.trace(model).get_trace(some)["omega"]["value"]

    with runtime.double_precision():
        found = float(jax.jit(omega)({"rate": 17.0, "gamma": 2.7, "z_peak": 1.9}))
    assert 3e-10 < found < 1.5e-9

    hubble, each = np.array([60.0, 70.0, 85.0]), []
    for name, text in (
        ("with", blocks[1]),
        ("without", re.sub(".*host_redshift.*", "", blocks[1])),
    ):
        (folder / f"{name}.py").write_text(text)
        plan = make_plan(configured(catalogue, name, population=f"{name}.py:population"))
        each.append(log_likelihood(plan, {"H0": hubble, "lamb": np.ones(3)})["log_likelihood"])
    z = hubble[:, None] * distance / 299792
    host = np.log(stats.norm.pdf(0.01, z / (1 + 0.77 * z), 5e-4).mean(axis=1))
    np.testing.assert_allclose(each[0] - each[1], host, atol=0.05)
